"""Compare saved runs on test. Reads lists and trains nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import Stage
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.beyond_accuracy import Catalogue
from recsys_plugins.evaluation.breakdowns import Group, by_activity, by_popularity, by_repetition
from recsys_plugins.evaluation.metrics import METRICS, mean_metrics, per_user
from recsys_plugins.evaluation.statistics import Difference, Interval, bootstrap_interval, differences_from
from recsys_plugins.store.experiment import Experiment, Run, summarise
from recsys_plugins.workflows.verdicts import Verdict, best_first, choose_winner, copies, fair_figure, give_verdict


@dataclass(frozen=True, eq=False)
class Standing:
    """One run in a comparison. Its metrics are those it saved and all at the compared cut-off, as means over seeds."""

    name: str  # the model's, or the folder's where two runs share a model
    run: Run
    valid: dict[str, float]  # empty for lists that were imported without validation lists
    ranking_figure: float | None  # on validation; for a tuned hybrid, cross-fitted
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
            "ranking_figure": self.ranking_figure,
            "test": self.test,
            "ci": list(self.ci),
            "p_value": gap and gap.p_value,
            "difference": gap and asdict(gap) | {"significant": gap.significant},
            "beyond_accuracy": self.beyond_accuracy,
            "breakdowns": self.breakdowns,
            "notes": self.run.record.notes + self.caveats,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Each run's figures in `standings`, and in `verdict` what to ship and whether its lead is real."""

    experiment: Experiment
    metric: str  # such as "ndcg@10"
    k: int
    baseline: str
    standings: list[Standing]  # best on validation first
    groups: dict[str, dict[str, int]]  # the number of users behind each breakdown
    ranked_by: str  # the metric of each `ranking_figure`: `metric`, unless a hybrid has no cross-fitted figure for it
    verdict: Verdict

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.standings)} models on {self.experiment.path.name}. {self.verdict}>"

    @property
    def winner(self) -> Standing:
        return next(standing for standing in self.standings if standing.name == self.verdict.winner)

    def to_frame(self) -> pd.DataFrame:
        """One row for each model, with its test metrics and interval, and its difference from the baseline."""
        return pd.DataFrame(
            {"model": s.name, **s.test, f"valid_{self.ranked_by}": s.ranking_figure}
            | {"ci_low": s.ci[0], "ci_high": s.ci[1]}
            | {"difference": s.difference and s.difference.mean, "p_value": s.difference and s.difference.p_value}
            | {"verdict": s.difference and s.difference.verdict, **s.beyond_accuracy}
            for s in self.standings
        )

    def to_json(self) -> dict[str, Any]:
        split = self.experiment.split
        return {
            "experiment": str(self.experiment.path),
            "protocol": split.describe(),
            "metric": self.metric,
            "baseline": self.baseline,
            "verdict": asdict(self.verdict) | {"clear": self.verdict.clear, "text": str(self.verdict)},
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
    """Compare saved runs on test, user by user, as `recsys compare` does. Several seeds count by each user's mean.

    Args:
        experiment: Whose runs to compare, such as `Experiment.latest()`.
        models: Names, run folders or runs. By default, all.
        baseline: What differences are taken from. By default, the best on validation.
        metric: What is tested, such as "recall" or "recall@20". By default NDCG.
        k: Any cut-off that the saved lists reach.
    """
    split, stage = experiment.split, experiment.split.stage("test")
    metric, k = choose_metric(split.protocol, metric, k)
    reference = _find(experiment, baseline) if baseline else None
    chosen = [_find(experiment, model) for model in models] or list(experiment.current().values())
    runs = _named([*chosen, reference] if reference else chosen)
    if not runs:
        raise UserError(f"{experiment.path} has no runs yet. Add some: recsys run ItemKNN BPR")

    valid = {name: _validation(run, k) for name, run in runs.items()}
    # A cross-fitted figure cannot be worked out later for another cut-off.
    known = all(metric in run.cross_fitted for run in runs.values() if run.cross_fitted)
    ranked_by = metric if known else split.protocol.lead_metric
    figures = {name: fair_figure(run, valid[name], ranked_by) for name, run in runs.items()}
    same_as = copies(runs, max(k, split.protocol.lead_k))
    figures |= {hybrid: figures[single] for hybrid, single in same_as.items()}
    order = best_first(runs, figures)
    base = next(name for name in order if reference is None or runs[name].path == reference.path)

    lists = {name: [own.lists("test").resized(k) for own in runs[name].seed_runs()] for name in order}
    values = {name: user_means(lists[name], stage, metric) for name in order}
    tests = {
        name: runs[name].mean_metrics("test") | summarise([mean_metrics(own, stage, [k]) for own in lists[name]], mean)
        for name in order
    }
    gaps = differences_from(values[base], {name: values[name] for name in order if name != base})
    winner, reason = choose_winner({name: runs[name] for name in order if name not in same_as}, figures, ranked_by)
    from_winner = differences_from(values[winner], {name: values[name] for name in order if name != winner})
    rivals = {name: gap for name, gap in from_winner.items() if name not in same_as}
    verdict = give_verdict(winner, reason, metric, tests[winner][metric], rivals)

    catalogue = Catalogue(split)
    groups: dict[str, list[Group]] = {"activity": by_activity(stage), "items": by_popularity(stage, catalogue.head)}
    if split.protocol.repeats:
        groups["repeats"] = by_repetition(stage)
    lengths = {name: np.count_nonzero(own[0].items[stage.evaluated], axis=1) for name, own in lists.items()}
    longest = np.max(list(lengths.values()), axis=0)
    standings = [
        Standing(
            name=name,
            run=runs[name],
            valid=valid[name],
            ranking_figure=figures[name],
            test=tests[name],
            ci=bootstrap_interval(values[name]),
            difference=gaps.get(name),
            beyond_accuracy=_mean_measures([catalogue.measure(own.items[stage.evaluated]) for own in lists[name]]),
            breakdowns={
                kind: {group.name: mean(group.mean(own, metric, k) for own in lists[name]) for group in members}
                for kind, members in groups.items()
            },
            caveats=_caveats(runs[name], int(np.sum(lengths[name] < longest)), same_as.get(name)),
        )
        for name in order
    ]
    sizes = {kind: {group.name: len(group.users) for group in own} for kind, own in groups.items()}
    return Comparison(experiment, metric, k, base, standings, sizes, ranked_by, verdict)


def user_means(seeds: Sequence[Lists], stage: Stage, metric: str) -> np.ndarray:
    """For each of `stage.evaluated`, the mean of a metric such as "ndcg@10" over one model's lists of several seeds."""
    k = int(metric.partition("@")[2])
    return np.mean([per_user(lists, stage, [k])[metric] for lists in seeds], axis=0)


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
        return experiment.open_run(model.path).named(model.model)
    if (Path(model) / "run.json").is_file():
        return experiment.open_run(Path(model).resolve())
    return experiment.run(model)


def _named(runs: list[Run]) -> dict[str, Run]:
    distinct = {run.path: run for run in runs}.values()
    counts = Counter(run.model for run in distinct)
    return {run.model if counts[run.model] == 1 else run.path.name: run for run in distinct}


def _validation(run: Run, k: int) -> dict[str, float]:
    split, saved = run.experiment.split, run.mean_metrics("valid")
    if not saved or k in split.protocol.topk:
        return saved
    stage = split.stage("valid")
    return saved | summarise([mean_metrics(own.lists("valid"), stage, [k]) for own in run.seed_runs()], mean)


def _mean_measures(seeds: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    defined = {name: [value for own in seeds if (value := own[name]) is not None] for name in seeds[0]}
    return {name: mean(values) if values else None for name, values in defined.items()}


def _caveats(run: Run, short_lists: int, same_as: str | None) -> list[str]:
    caveats = [f"is {same_as} alone."] if same_as else []
    if short_lists:
        caveats.append(f"has a shorter list than another model for {short_lists:,} users; an empty slot is a miss.")
    if run.kind == "hybrid":
        current = {own.identity for own in run.experiment.current().values()}
        if changed := [model for model, identity in run.record.settings["runs"].items() if identity not in current]:
            caveats.append(f"was mixed from earlier runs of {', '.join(changed)}.")
    return caveats
