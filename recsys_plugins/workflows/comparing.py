"""Compare saved runs on test. Reads lists and trains nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recsys_plugins.data.protocols import Protocol
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.beyond_accuracy import Catalogue
from recsys_plugins.evaluation.breakdowns import Group, by_activity, by_popularity, by_repetition
from recsys_plugins.evaluation.metrics import METRICS, mean_metrics, per_user
from recsys_plugins.evaluation.statistics import Difference, Interval, bootstrap_interval, differences_from
from recsys_plugins.store.experiment import Experiment, Run


@dataclass(frozen=True, eq=False)
class Standing:
    """One run in a comparison. Its metrics are those it saved, and all at the compared cut-off."""

    name: str  # the model's, or the folder's where two runs share a model
    run: Run
    valid: dict[str, float]  # empty for lists that were imported without validation lists
    test: dict[str, float]
    ci: Interval
    difference: Difference | None  # None for the baseline
    beyond_accuracy: dict[str, float | None]
    breakdowns: dict[str, dict[str, float]]  # "activity" or "items", then the group
    caveats: list[str]  # beside the notes of its run

    def to_json(self) -> dict[str, Any]:
        gap = self.difference
        return self.run.result() | {
            "valid": self.valid,
            "test": self.test,
            "ci": list(self.ci),
            "p_value": gap and gap.p_value,
            "difference": gap and asdict(gap) | {"significant": gap.significant},
            "beyond_accuracy": self.beyond_accuracy,
            "breakdowns": self.breakdowns,
            "notes": self.run.record.notes + self.caveats,
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    experiment: Experiment
    metric: str  # such as "ndcg@10"
    k: int
    baseline: str
    standings: list[Standing]  # best on validation first
    groups: dict[str, dict[str, int]]  # the number of users behind each breakdown

    def to_json(self) -> dict[str, Any]:
        split = self.experiment.split
        return {
            "experiment": str(self.experiment.path),
            "protocol": split.describe(),
            "metric": self.metric,
            "baseline": self.baseline,
            "users": len(split.stage("test").evaluated),
            "groups": self.groups,
            "results": [standing.to_json() for standing in self.standings],
        }


def compare(
    experiment: Experiment,
    models: Sequence[str | Run] = (),
    baseline: str | Run | None = None,
    metric: str | None = None,
    k: int | None = None,
) -> Comparison:
    """Each of `models` (names, run folders or runs; by default all) against `baseline` or the best on validation.

    `metric` is a name such as "recall" or "recall@20". `k` may be any cut-off that the saved lists reach.
    """
    split, stage = experiment.split, experiment.split.stage("test")
    metric, k = choose_metric(split.protocol, metric, k)
    reference = _find(experiment, baseline) if baseline else None
    chosen = [_find(experiment, model) for model in models] or list(experiment.current().values())
    runs = _named([*chosen, reference] if reference else chosen)
    if not runs:
        raise UserError(f"{experiment.path} has no runs yet. Add some: recsys run ItemKNN BPR")

    valid = {name: _validation(run, k) for name, run in runs.items()}
    order = sorted(runs, key=lambda name: (-valid[name].get(metric, -1), name))
    base = next(name for name in order if reference is None or runs[name].path == reference.path)
    lists = {name: run.lists("test").take(slice(None), k) for name, run in runs.items()}
    values = {name: per_user(lists[name], stage, [k])[metric] for name in order}
    gaps = differences_from(values[base], {name: values[name] for name in order if name != base})

    catalogue = Catalogue(split)
    groups: dict[str, list[Group]] = {"activity": by_activity(stage), "items": by_popularity(stage, catalogue.head)}
    if split.protocol.repeats:
        groups["repeats"] = by_repetition(stage)
    lengths = {name: np.count_nonzero(own.items[stage.evaluated], axis=1) for name, own in lists.items()}
    longest = np.max(list(lengths.values()), axis=0)
    standings = [
        Standing(
            name=name,
            run=runs[name],
            valid=valid[name],
            test=runs[name].record.test | mean_metrics(lists[name], stage, [k]),
            ci=bootstrap_interval(values[name]),
            difference=gaps.get(name),
            beyond_accuracy=catalogue.measure(lists[name].items[stage.evaluated]),
            breakdowns={
                kind: {group.name: group.mean(lists[name], metric, k) for group in own} for kind, own in groups.items()
            },
            caveats=_caveats(runs[name], int(np.sum(lengths[name] < longest))),
        )
        for name in order
    ]
    sizes = {kind: {group.name: len(group.users) for group in own} for kind, own in groups.items()}
    return Comparison(experiment, metric, k, base, standings, sizes)


def choose_metric(protocol: Protocol, metric: str | None, k: int | None) -> tuple[str, int]:
    """A full name such as "ndcg@10", and its cut-off. What is not given comes from the lead metric."""
    name, at, cutoff = (metric or protocol.lead_metric.partition("@")[0]).lower().partition("@")
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    if at and (not cutoff.isdecimal() or k not in (None, int(cutoff))):
        raise UserError(f"Give one cut-off, as in {name}@20 or -k 20.")
    k = int(cutoff) if at else protocol.lead_k if k is None else k
    if not 1 <= k <= protocol.list_depth:
        raise UserError(
            f"The saved lists are {protocol.list_depth} deep, so the cut-off must be from 1 to that. "
            "For deeper ones, run the models with --set protocol.depth=N."
        )
    return f"{name}@{k}", k


def _find(experiment: Experiment, model: str | Run) -> Run:
    if isinstance(model, Run):
        return experiment.open_run(model.path)
    if (Path(model) / "run.json").is_file():
        return experiment.open_run(Path(model).resolve())
    return experiment.run(model)


def _named(runs: list[Run]) -> dict[str, Run]:
    distinct = {run.path: run for run in runs}.values()
    counts = Counter(run.model for run in distinct)
    return {run.model if counts[run.model] == 1 else run.path.name: run for run in distinct}


def _validation(run: Run, k: int) -> dict[str, float]:
    split, saved = run.experiment.split, run.record.valid
    if not saved or k in split.protocol.topk:
        return saved
    return saved | mean_metrics(run.lists("valid"), split.stage("valid"), [k])


def _caveats(run: Run, short_lists: int) -> list[str]:
    caveats = []
    if short_lists:
        caveats.append(f"has a shorter list than another model for {short_lists:,} users; an empty slot is a miss.")
    if run.kind == "hybrid":
        current, mixed = run.experiment.current(), run.record.settings["runs"]
        if changed := [model for model in mixed if model not in current or current[model].identity != mixed[model]]:
            caveats.append(f"was mixed from earlier runs of {', '.join(changed)}.")
    return caveats
