"""Results as titled tables of plain values, for the terminal, files, reports and the tracker."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from recsys_plugins.evaluation.beyond_accuracy import MEASURES
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.evaluation.statistics import CONFIDENCE, Difference, Interval

if TYPE_CHECKING:
    from recsys_plugins.hybrid.tuning import Tuning
    from recsys_plugins.pipeline.mixers import Mixer
    from recsys_plugins.store.experiment import Run
    from recsys_plugins.store.trials import Plan, Trial
    from recsys_plugins.workflows.comparing import Comparison
    from recsys_plugins.workflows.sweeping import Sweep

INTERVAL = f"{CONFIDENCE:.0%} interval"
_BEST_SHOWN = 5
_FEATURES_SHOWN = 10
_SMALLEST_P = 0.001
_BREAKDOWNS = {
    "activity": "by the items a user had before",
    "items": "on targets in the head and in the tail",
    "repeats": "on items that the user had before, and on items new to them",
}


@dataclass(frozen=True)
class Table:
    """A cell is text, a number or None. The first `left` columns are labels."""

    name: str
    title: str
    header: list[str]
    rows: list[list[Any]]
    notes: list[str] = field(default_factory=list)
    left: int = 1
    bold: Collection[tuple[int, int]] = ()  # each a row's and a column's place


def as_frames(tables: Sequence[Table]) -> dict[str, pd.DataFrame]:
    return {table.name: pd.DataFrame(table.rows, columns=table.header) for table in tables}


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else printable(str(value))


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def metric_label(metric: str) -> str:
    name, at, k = metric.partition("@")
    return METRICS.get(name, name.upper()) + at + k


def interval_text(interval: Interval, sign: str = "") -> str:
    return "[{:{sign}.4f}, {:{sign}.4f}]".format(*interval, sign=sign)


def p_text(p_value: float) -> str:
    return f"<{_SMALLEST_P}" if p_value < _SMALLEST_P else f"{p_value:.3f}"


def difference_text(gap: Difference) -> str:
    relative = "" if gap.relative is None else f" ({gap.relative:+.1%})"
    return f"{gap.mean:+.4f}{relative}, {INTERVAL} {interval_text(gap.ci, '+')}, p {p_text(gap.p_value)}"


def footnotes(runs: Sequence[Run]) -> Iterator[str]:
    """What a reader of these runs' figures must know."""
    trained = [run for run in runs if run.kind == "model" and "valid" not in run.record.trained_on]
    informed = [run.model for run in trained if run.record.saw_validation_items]
    if 0 < len(informed) < len(trained):
        yield f"Without a refit, only models that take a history knew the validation items: {', '.join(informed)}."
    for run in runs[:1]:
        yield from run.experiment.split.notes()
    for users in dict.fromkeys(run.record.fallback_users for run in runs if run.record.fallback_users):
        names = [run.model for run in runs if run.record.fallback_users == users]
        falls, them = ("falls", "it") if len(names) == 1 else ("fall", "them")
        who = f"{users:,} test user{'s' * (users > 1)}"
        yield f"{', '.join(names)}: {falls} back to popularity for {who} new to {them}."
    for run in runs:
        record, cold_items = run.record, run.experiment.split.protocol.split == "cold-items"
        if cold_items and run.kind == "model" and not record.capabilities.new_items:
            yield f"{run.model}: knows nothing about new items, so its order is arbitrary."
        yield from (f"{run.model}: {note}" for note in record.notes)


def comparison_tables(comparison: Comparison) -> list[Table]:
    standings, k, label = comparison.standings, comparison.k, metric_label(comparison.metric)
    users = len(comparison.experiment.split.stage("test").evaluated)
    others = [f"{name}@{k}" for name in METRICS if f"{name}@{k}" != comparison.metric]
    others += ["rmse"] * any("rmse" in s.test for s in standings)
    valid = f"Valid {metric_label(comparison.ranked_by)}"
    cross_fitted = any(s.run.cross_fitted for s in standings)
    tables = [
        Table(
            "accuracy",
            f"Test metrics, {users:,} users, best on validation first",
            ["Model", label, INTERVAL, *(metric_label(name).partition("@")[0] for name in others), valid],
            [
                [s.name, s.test[comparison.metric], interval_text(s.ci), *map(s.test.get, others), s.ranking_figure]
                for s in standings
            ],
            [
                *["A tuned hybrid's validation figure is cross-fitted."] * cross_fitted,
                *footnotes([s.run for s in standings]),
                *(f"{s.name}: {caveat}" for s in standings for caveat in s.caveats),
            ],
        ),
        Table(
            "differences",
            f"Test {label} minus that of {comparison.baseline}, user by user",
            ["Model", "Difference", INTERVAL, "p", "Verdict"],
            [[s.name, *_difference_cells(gap), gap.verdict] for s in standings if (gap := s.difference)],
            ["Paired t-tests. Holm's method corrects p and the verdict for the number of rows, not the intervals."],
        ),
        seeds_table([s.run for s in standings], comparison.metric),
        Table(
            "beyond_accuracy",
            f"Beyond accuracy, test lists @{k}",
            ["Model", *MEASURES.values()],
            [[s.name, *map(s.beyond_accuracy.get, MEASURES)] for s in standings],
        ),
        *(
            Table(
                kind,
                f"Test {label} {_BREAKDOWNS[kind]}",
                ["Model", *(f"{group} ({size:,} users)" for group, size in sizes.items())],
                [[s.name, *s.breakdowns[kind].values()] for s in standings],
            )
            for kind, sizes in comparison.groups.items()
        ),
    ]
    return [table for table in tables if table.rows]


def results_table(runs: Sequence[Run]) -> Table:
    names = list(dict.fromkeys(name for run in runs for name in run.record.test))
    rows = [[run.model, *map(run.record.test.get, names), run.record.seconds] for run in runs]
    notes = [f"{run.model}: {note}" for run in runs for note in run.record.notes]
    return Table("results", "Test metrics", ["Model", *map(metric_label, names), "Seconds"], rows, notes)


def seeds_table(runs: Sequence[Run], metric: str) -> Table:
    """It has rows only for models that were run with several seeds."""
    rows = []
    for run in runs:
        if (spread := run.spread()) and metric in spread.mean:
            figures = [seed[metric] for seed in spread.test]
            rows.append([run.model, len(figures), spread.mean[metric], spread.std[metric], min(figures), max(figures)])
    header = ["Model", "Seeds", "Mean", "Standard deviation", "Lowest", "Highest"]
    notes = ["Figures are means over the seeds. Hybrids, recommend and export use each model's first seed."]
    return Table("seeds", f"Test {metric_label(metric)} over seeds", header, rows, notes)


def sweep_table(sweep: Sweep) -> Table:
    lead = sweep.experiment.split.protocol.lead_metric
    hit = f"hit@{sweep.experiment.split.protocol.lead_k}"
    rows = [
        [
            *map(str, point.values.values()),
            point.run.record.valid[lead],
            point.run.record.test[lead],
            interval_text(point.ci),
            point.run.record.test[hit],
            len(point.run.record.curve) or None,
            point.seconds_per_epoch and f"{point.seconds_per_epoch:.2f}",
            f"{point.run.record.seconds:.1f}",
        ]
        for point in sweep.points
        if point.run and point.ci
    ]
    header = [*sweep.keys, "Valid", "Test", INTERVAL, "Test Hit", "Epochs", "s/epoch", "Seconds"]
    notes = ["Choose by the Valid column: a choice made on test flatters its own test figure."]
    return Table("sweep", f"{sweep.model}, {metric_label(lead)}", header, rows, notes, len(sweep.keys))


def trials_table(plan: Plan, trials: Sequence[Trial]) -> Table:
    """The best trials, and the first, which has the defaults."""
    ranked = sorted((trial for trial in trials if trial.error is None), key=plan.loss)
    rows = [
        [
            f"{t.number}{' (defaults)' * (t.number == 1)}",
            *map(str, t.values.values()),
            t.valid[plan.metric],
            f"{t.seconds:.1f}",
        ]
        for place, t in enumerate(ranked)
        if place < _BEST_SHOWN or t.number == 1
    ]
    header = ["Trial", *plan.space, metric_label(plan.metric), "Seconds"]
    notes = [f"Trial {trial.number} failed: {trial.error}" for trial in trials if trial.error]
    return Table("trials", f"{plan.model} on validation, the best of {len(trials)} trials", header, rows, notes)


def hybrid_tables(tuning: Tuning, lead: str) -> list[Table]:
    """The tables of a hybrid's tuning. `lead` is the metric that it was tuned for, such as "recall@10"."""
    k, best = lead.partition("@")[2], tuning.tried[0]
    gains = {
        "Tuned": (best.valid, tuning.difference),
        "Cross-fitted": (tuning.cross_fitted, tuning.cross_fitted_difference),
    }
    notes = ["The tuned figure flatters itself. Cross-fitted, each user gets the mix that other users chose."]
    if not tuning.mix_gains:
        notes.append(f"No mix gains for users that it was not tuned on, so {tuning.best_member} alone is the choice.")
    return [
        Table(
            "mixes",
            f"Validation metrics @{k}, the best of {len(tuning.tried):,} mixes",
            [best.mixer.method.capitalize(), *METRICS.values()],
            [[t.mixer.describe(), *(t.valid[f"{name}@{k}"] for name in METRICS)] for t in tuning.tried[:_BEST_SHOWN]],
        ),
        Table(
            "gain",
            f"Validation against the best member, {tuning.best_member} ({tuning.member_valid[lead]:.4f})",
            ["Mix", metric_label(lead), "Difference", INTERVAL, "p"],
            [[name, valid[lead], *_difference_cells(gap)] for name, (valid, gap) in gains.items()],
            notes,
        ),
        *_importance_tables(best.mixer),
    ]


def _importance_tables(mixer: Mixer) -> list[Table]:
    if mixer.method != "boosted" or mixer.ranker is None:
        return []
    largest = sorted(mixer.ranker.importances.items(), key=lambda pair: -pair[1])[:_FEATURES_SHOWN]
    rows = [[name, share] for name, share in largest if share]
    note = "Each feature's share of what the trees gain over the members' plain agreement."
    return [Table("importances", "The features that matter most", ["Feature", "Share"], rows, [note])]


def _difference_cells(gap: Difference) -> list[str]:
    return [f"{gap.mean:+.4f}", interval_text(gap.ci, "+"), p_text(gap.p_value)]
