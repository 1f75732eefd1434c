"""Grade bundles on the events that came after their data ends."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.console import track
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import NO_ITEMS, rows_at_once
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.loading import DatasetSource, is_table, load_data, merge_keys
from recsys_plugins.data.protocols import Protocol, load_protocol
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitting.making import make_split
from recsys_plugins.data.stage import Stage
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.metrics import mean_metrics, per_user
from recsys_plugins.evaluation.revenue import require_prices, user_weights
from recsys_plugins.evaluation.statistics import Difference, Interval, bootstrap_interval, differences_from
from recsys_plugins.pipeline.mixers.context import Statistics
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.requests import RequestReader
from recsys_plugins.pipeline.rules import Rules
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.data_checks import time_text
from recsys_plugins.retrieval.settings import MAX_K
from recsys_plugins.workflows.comparing import choose_metric
from recsys_plugins.workflows.refreshing import applicable_keys, dataset_keys

# The settings of a bundle's protocol that decide which events are targets, and those that choose the metric.
_TARGET_KEYS = ("repeats", "min_rating", "exclude_self", "target_events")
_OTHER_KEYS = ("ties", "topk", "valid_metric")
# The size of a test set is rounded up, so these fractions put every row in it.
_ALL_FOR_TEST = {"test_fraction": 1 - 1e-12, "valid_fraction": 1e-13}


@dataclass(frozen=True)
class Grade:
    """The figures of one bundle, or of popularity, on the later events.

    Attributes:
        model: The model's name, or the bundle's path if two bundles hold models of the same name.
        bundle: The bundle's path, or None for popularity.
        test: All metrics at the cut-off, such as "ndcg@10".
        ci: The bootstrap confidence interval of the compared metric.
        difference: The difference from the baseline, or None for the baseline itself.
    """

    model: str
    bundle: str | None
    test: dict[str, float]
    ci: Interval
    difference: Difference | None

    def to_json(self) -> dict[str, Any]:
        """Return this entry of the `results` of `recsys evaluate --json`."""
        difference = self.difference
        return asdict(self) | {
            "p_value": difference and difference.p_value,
            "difference": difference and asdict(difference) | {"significant": difference.significant},
        }


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        dataset: The name of the later data.
        after: The time at which the newest bundle's data ends. Only later events were graded.
        until: The time of the latest event.
        users: The number of users who have a target. Every metric is a mean over them. Under next-click, it is the
            number of sessions, and the metrics are means over their clicks.
        targets: The number of their targets.
        by_session: Whether the bundles were made under next-click.
        metric: The metric that was compared, such as "ndcg@10".
        baseline: The `model` from which the differences are taken.
        results: The figures of each bundle in the order given, and then those of popularity.
        notes: Sentences that a reader needs in order to interpret the figures.
    """

    dataset: str
    after: str
    until: str
    users: int
    targets: int
    by_session: bool
    metric: str
    baseline: str
    results: list[Grade]
    notes: list[str]

    def describe(self) -> str:
        """Return one line that says what was graded."""
        return f"{self.dataset}: {self.targets:,} targets after {self.after}, until {self.until}."

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each result, with its metrics, its interval and its difference from the baseline."""
        return pd.DataFrame(
            {"model": grade.model, **grade.test, "ci_low": grade.ci[0], "ci_high": grade.ci[1]}
            | {"difference": grade.difference and grade.difference.mean}
            | {"p_value": grade.difference and grade.difference.p_value}
            for grade in self.results
        )

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys evaluate --json` prints."""
        return asdict(self) | {"results": [grade.to_json() for grade in self.results]}


def evaluate(
    bundles: Path | str | Sequence[Path | str],
    dataset: DatasetSource,
    settings: Mapping[str, Any] | None = None,
    baseline: Path | str | None = None,
    metric: str | None = None,
    k: int | None = None,
) -> Evaluation:
    """Grade bundles beside popularity on the events after their data ends, as `recsys evaluate` does.

    All bundles are graded on the same events: those after the end of the newest bundle's data.

    Args:
        bundles: The folder of a bundle, or several.
        dataset: Data with the later events, in any form that `run` takes. It may hold the earlier events too.
        settings: `dataset.*` keys for reading it. A plain table is read as the first bundle's data was.
        baseline: The path or the model's name of the bundle from which differences are taken. By default, popularity.
        metric: The metric to compare, such as "recall@20". By default, the lead metric of the first bundle's protocol.
        k: The cut-off.

    Returns:
        The figures of each bundle and of popularity.

    Raises:
        UserError: If a bundle or the data has no times, or if the data has no later event that can be graded.
    """
    paths = [bundles] if isinstance(bundles, Path | str) else bundles
    loaded = {str(Path(path)): Bundle(path) for path in paths}
    if not loaded:
        raise UserError("Name at least one bundle to evaluate.")
    newest = _newest(loaded)
    protocol, notes = _shared_protocol(loaded)
    metric, k = choose_metric(protocol, metric, k)
    names = _names(loaded)
    popularity = "Popularity" if "Pop" in names.values() else "Pop"
    base = popularity if baseline is None else names.get(str(Path(baseline)), str(baseline))
    if base not in (*names.values(), popularity):
        raise unknown("baseline", base, [*names.values(), popularity])

    inherited = applicable_keys(next(iter(loaded.values())).manifest.reading, dataset) if is_table(dataset) else {}
    split = _later_split(dataset, merge_keys(inherited, dataset_keys(settings or {})), newest.snapshot, protocol)
    require_prices(split, metric)
    stage = _without_hidden_targets(split, [bundle.pipeline.snapshot for bundle in loaded.values()])
    pipelines = {names[path]: bundle.pipeline for path, bundle in loaded.items()} | {popularity: _popularity(newest)}
    lists = {name: _lists(pipeline, split, stage, k) for name, pipeline in pipelines.items()}
    values = {name: per_user(lists[name], stage, [k])[metric] for name in lists}
    weights = user_weights(stage, metric)
    differences = differences_from(
        values[base], {name: values[name] for name in values if name != base}, stage.clusters, weights
    )
    path_of = {name: path for path, name in names.items()}
    return Evaluation(
        dataset=split.info.dataset,
        after=time_text(_end(newest.snapshot)),
        until=time_text(_end(DataSnapshot.of(split))),
        users=stage.count_users(stage.evaluated),
        targets=stage.targets.nnz,
        by_session=split.grades_clicks,
        metric=metric,
        baseline=base,
        results=[
            Grade(
                name,
                path_of.get(name),
                mean_metrics(lists[name], stage, [k]),
                bootstrap_interval(values[name], stage.clusters, weights),
                differences.get(name),
            )
            for name in lists
        ],
        notes=notes + [note for name in path_of for note in _notes(name, pipelines[name], newest, split, stage)],
    )


def _end(snapshot: DataSnapshot) -> Any:
    return snapshot.last_time


def _newest(bundles: Mapping[str, Bundle]) -> Pipeline:
    """Return the pipeline of the bundle whose data ends last."""
    for path, bundle in bundles.items():
        if bundle.manifest.last_event is None:
            raise UserError(
                f"{path} does not record when its data ends, so nobody can tell which events are later. Export it "
                "again, from data with times."
            )
    pipelines = [bundle.pipeline for bundle in bundles.values()]
    if len({isinstance(_end(pipeline.snapshot), np.datetime64) for pipeline in pipelines}) > 1:
        raise UserError("Some of these bundles have dates as times, and others plain numbers. Evaluate them apart.")
    return max(pipelines, key=lambda pipeline: _end(pipeline.snapshot))


def _shared_protocol(bundles: Mapping[str, Bundle]) -> tuple[Protocol, list[str]]:
    """Return time or next-click with the first bundle's rule for targets, and notes on bundles with another rule."""
    recorded = {path: bundle.manifest.protocol for path, bundle in bundles.items()}
    first = next(iter(recorded.values()))
    settings = {key: first[key] for key in (*_TARGET_KEYS, *_OTHER_KEYS) if key in first}
    # A bundle without repeats can never list one, so repeats are graded only if all bundles allow them.
    settings["repeats"] = all(protocol["repeats"] for protocol in recorded.values())
    if len(for_sessions := {bundle.pipeline.snapshot.sessions for bundle in bundles.values()}) > 1:
        raise UserError("Some of these bundles predict a session's next click, and others do not. Evaluate them apart.")
    protocol = load_protocol(
        "next-click" if for_sessions.pop() else "time", settings | _ALL_FOR_TEST | {"depth": MAX_K}
    )
    used = protocol.model_dump(mode="json")
    notes = [
        f"{path} was made with protocol.{key}={other[key]}, but is graded like the others, with {used[key]}."
        for path, other in recorded.items()
        for key in _TARGET_KEYS
        if other.get(key, used[key]) != used[key]
    ]
    return protocol, notes


def _names(bundles: Mapping[str, Bundle]) -> dict[str, str]:
    """Map each bundle's path to its model's name or, if two bundles have the same model, to the path itself."""
    models = {path: bundle.manifest.model for path, bundle in bundles.items()}
    counts = Counter(models.values())
    return {path: model if counts[model] == 1 else path for path, model in models.items()}


def _later_split(dataset: DatasetSource, keys: Mapping[str, Any], known: DataSnapshot, protocol: Protocol) -> Split:
    """Read the dataset, and return a split whose test set is all that happened after the end of `known`."""
    data, end = load_data(dataset, keys, protocol), _end(known)
    if "timestamp" not in data.events or data.times_are_positions:
        raise UserError(
            f"{data.name} has no times, so nobody can tell which events are later than the bundle's. Name their "
            "column with --set dataset.columns.time=NAME."
        )
    dates = as_dates(data.events["timestamp"])
    times = (data.events["timestamp"] if dates is None else dates).to_numpy()
    if (dates is not None) != isinstance(end, np.datetime64):
        raise UserError(
            f"The bundle's data ends at {time_text(end)}, and {data.name} has another kind of time, such as "
            f"{time_text(times.max())}. Give the times in the form that the bundle's data had."
        )
    if not (later := times > end).any():
        raise UserError(
            f"{data.name} has no event after {time_text(end)}, where the bundle's data ends. Its latest is at "
            f"{time_text(times.max())}. A bundle is never graded on events that it was trained on, so give later data."
        )
    events = data.events[later].drop(columns="part", errors="ignore")
    retractions = None if data.retractions is None else data.retractions.drop(columns="part", errors="ignore")
    split = make_split(replace(data, events=events, retractions=retractions, candidates=None), protocol)
    if not _numbers_in(known.item_ids, split.item_ids).any():
        raise UserError(
            f"The bundle knows none of the later items of {data.name}, such as '{split.item_ids.index.min()}'. Its own "
            f"ids look like '{known.item_ids.index.min()}'. Check the data with 'recsys data'."
        )
    return split


def _numbers_in(target: Ids, source: Ids) -> np.ndarray:
    """Map each number of `source` to the number of the same id in `target`, or to 0."""
    return np.append(0, target.numbers(source.index.tolist()))


def _without_hidden_targets(split: Split, snapshots: Sequence[DataSnapshot]) -> Stage:
    """Return the test stage. Unless repeats are graded, it lacks the targets that their users had in any bundle."""
    stage = split.stage("test")
    targets = stage.targets
    for snapshot in [] if split.protocol.repeats else snapshots:
        query = snapshot.query(_numbers_in(snapshot.user_ids, split.user_ids))
        hidden = snapshot.hidden(query, new_only=not split.protocol.keeps_every_event)
        items = _numbers_in(split.item_ids, snapshot.item_ids)[hidden.indices]
        had = sparse.csr_matrix((np.ones(len(items), bool), items, hidden.indptr), targets.shape)
        targets = targets > had
    if not targets.nnz:
        raise UserError(
            f"None of the later events of {split.info.dataset} can be graded: each is of an item that its user had "
            "before, starts a session, or is of a kind that is not graded. Give data that goes on for longer."
        )
    return replace(stage, targets=targets)


def _popularity(pipeline: Pipeline) -> Pipeline:
    """Return a pipeline that lists the items with the most events in the same data, as the model Pop does."""
    snapshot = pipeline.snapshot
    counts = Statistics(snapshot).counts[: snapshot.item_ids.size - snapshot.n_unsold]
    popular = Popularity(counts.astype(np.float32))
    return Pipeline("Pop", snapshot, [replace(pipeline.members[0], scorer=popular, fallback=popular)], None, MAX_K)


def _lists(pipeline: Pipeline, split: Split, stage: Stage, k: int) -> Lists:
    """Ask for each evaluated user's list as a client would, and return the lists in the split's item numbers."""
    snapshot, reader = pipeline.snapshot, RequestReader(pipeline.snapshot)
    users, items = _numbers_in(snapshot.user_ids, split.user_ids), _numbers_in(split.item_ids, snapshot.item_ids)
    rules = Rules() if split.protocol.keeps_every_event else Rules(only="new")
    filters, lists = reader.eligible(NO_ITEMS, rules, pipeline.available), Lists.empty(stage.targets.shape[0], k)
    step, bundle_items = rows_at_once(max(k, pipeline.depth)), _numbers_in(snapshot.item_ids, split.item_ids)
    for start in track(range(0, len(stage.evaluated), step), pipeline.name):
        rows = stage.evaluated[start : start + step]
        query = snapshot.query(users[stage.user_numbers(rows)])
        if split.grades_clicks:
            history = stage.history.take(rows)
            history = replace(history, items=bundle_items[history.items])
            kept = np.flatnonzero(history.items)
            query = replace(query, history=history.regrouped(np.searchsorted(kept, history.offsets), kept), stored=None)
        eligible = reader.for_users(filters, query, split.list_ids("test").text(rows), rules)
        listed = pipeline.lists(query, pipeline.length(k), eligible, {}).items
        # An item that nobody chose later has no number in the split. It becomes 0, and keeps its slot as a miss.
        lists.items[rows, : listed.shape[1]] = items[listed]
    return lists


def _notes(name: str, pipeline: Pipeline, newest: Pipeline, split: Split, stage: Stage) -> list[str]:
    """Return sentences on what a bundle could not know about the later events."""
    snapshot, notes = pipeline.snapshot, []
    if _end(snapshot) < _end(newest.snapshot):
        notes.append(f"{name}: its data ends earlier, at {time_text(_end(snapshot))}.")
    users = _numbers_in(snapshot.user_ids, split.user_ids)
    if not split.grades_clicks and (new_users := np.count_nonzero(users[stage.evaluated] == 0)):
        check = " Check that their ids are written as before." if new_users == len(stage.evaluated) else ""
        notes.append(f"{name}: {new_users:,} of the {len(stage.evaluated):,} users are new to it.{check}")
    if new_items := np.count_nonzero(_numbers_in(snapshot.item_ids, split.item_ids)[stage.targets.indices] == 0):
        notes.append(f"{name}: {new_items:,} of the targets are items that it does not know, and count as misses.")
    return notes
