"""Lays out results as tables of plain values. The terminal, the files, the report and the tracker all draw these."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from recsys_plugins.evaluation.beyond_accuracy import MEASURES
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.evaluation.ratings import RATING_METRICS
from recsys_plugins.evaluation.revenue import revenue_notes
from recsys_plugins.evaluation.statistics import CONFIDENCE, Difference, Interval

if TYPE_CHECKING:
    from recsys_plugins.data.split import Split
    from recsys_plugins.data.stage import StageName
    from recsys_plugins.hybrid.tuning import Tuning
    from recsys_plugins.pipeline.mixers import Mixer
    from recsys_plugins.retrieval.evaluating import Evaluation
    from recsys_plugins.store.experiment import Run
    from recsys_plugins.store.trials import Plan, Trial
    from recsys_plugins.workflows.comparing import Comparison
    from recsys_plugins.workflows.sweeping import Sweep

INTERVAL = f"{CONFIDENCE:.0%} interval"
_BEST_SHOWN = 5
_FEATURES_SHOWN = 10
_SMALLEST_P = 0.001
_BREAKDOWNS = {
    "activity": "by the items a {} had before",
    "items": "on targets in the head and in the tail",
    "repeats": "on items that the {} had before, and on items new to them",
}
# The names of groups are keys of `compare --json`, so one that reads badly is changed only in a table's header.
_GROUP_NAMES = {"1 items": "1 item"}


@dataclass(frozen=True)
class Table:
    """A table with a title and footnotes.

    Attributes:
        name: Identifies the table in the report's style sheet and in the tracker.
        rows: Each cell is text, a number or None. Floats are shown with four decimals, and None as an empty cell.
        left: The number of leading columns that hold labels. These are aligned left, and the others right.
        bold: The row and column index of each cell that is shown in bold.
        wide: Whether the table fills a row of the report. Other tables share a row with their neighbour.
    """

    name: str
    title: str
    header: list[str]
    rows: list[list[Any]]
    notes: list[str] = field(default_factory=list)
    left: int = 1
    bold: Collection[tuple[int, int]] = ()
    wide: bool = True


def as_frames(tables: Sequence[Table]) -> dict[str, pd.DataFrame]:
    """Return each table as a DataFrame, keyed by its name."""
    return {table.name: pd.DataFrame(table.rows, columns=table.header) for table in tables}


def cell_text(value: Any) -> str:
    """Return a cell's value as text: a float with four decimals, and None as an empty string."""
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else printable(str(value))


def printable(text: str) -> str:
    """Replace control characters with spaces, so that users' text cannot send commands to the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def metric_label(metric: str) -> str:
    """Return a metric's name as tables show it, such as "NDCG@10" for "ndcg@10"."""
    name, at, k = metric.partition("@")
    return METRICS.get(name, name.upper()) + at + k


def setting_text(value: Any) -> str:
    """Return a setting's value for a table or a chart. None means that the model chooses the value itself."""
    return "automatic" if value is None else str(value)


def settings_text(values: Mapping[str, Any]) -> str:
    """Return settings for a title or a label, such as `k=100, alpha=automatic`."""
    return ", ".join(f"{key}={setting_text(value)}" for key, value in values.items())


def interval_text(interval: Interval, sign: str = "") -> str:
    """Return an interval as "[0.1000, 0.2000]". With `sign="+"`, positive ends get a plus sign."""
    return "[{:{sign}.4f}, {:{sign}.4f}]".format(*interval, sign=sign)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, such as "1 user" or "1,200 users". By default, the plural adds an s."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def evaluated_text(split: Split, name: StageName) -> str:
    """Return what a stage's metrics are means over, such as "943 users" or "90 clicks of 20 sessions"."""
    stage = split.stage(name)
    users = counted(stage.count_users(stage.evaluated), split.user_noun)
    return f"{counted(len(stage.evaluated), 'click')} of {users}" if split.grades_clicks else users


def difference_text(difference: Difference) -> str:
    """Return a difference with its relative size, its interval and its p-value, for use in a sentence."""
    mean, interval, p_value = _difference_cells(difference)
    relative = "" if difference.relative is None else f" ({difference.relative:+.1%})"
    return f"{mean}{relative}, {INTERVAL} {interval}, p {p_value}"


def footnotes(runs: Sequence[Run]) -> Iterator[str]:
    """Yield the notes that a reader needs in order to compare these runs' figures."""
    trained = [run for run in runs if run.kind == "model" and "valid" not in run.record.trained_on]
    informed = [run.model for run in trained if run.record.saw_validation_items]
    if 0 < len(informed) < len(trained):
        yield f"Without a refit, only models that take a history knew the validation items: {', '.join(informed)}."
    for run in runs[:1]:
        yield from run.experiment.split.notes()
        yield from revenue_notes(run.experiment.split)
    for users in dict.fromkeys(run.record.fallback_users for run in runs if run.record.fallback_users):
        names = [run.model for run in runs if run.record.fallback_users == users]
        falls, them = ("falls", "it") if len(names) == 1 else ("fall", "them")
        who = counted(users, f"test {runs[0].experiment.split.user_noun}")
        yield f"{', '.join(names)}: {falls} back to popularity for {who} new to {them}."
    for run in runs:
        record, cold_items = run.record, run.experiment.split.protocol.splitter.tests_new_items
        if cold_items and run.kind == "model" and not record.capabilities.new_items:
            yield f"{run.model}: knows nothing about new items, so its order is arbitrary."
        yield from (f"{run.model}: {note}" for note in record.notes)


def comparison_tables(comparison: Comparison) -> list[Table]:
    """Return the tables of `recsys compare`. The first one is the results table."""
    standings, k, label = comparison.standings, comparison.k, metric_label(comparison.metric)
    runs, split = [s.run for s in standings], comparison.experiment.split
    users, noun = evaluated_text(split, "test"), split.user_noun
    rows = [row | {"interval": interval_text((row["ci_low"], row["ci_high"]))} for row in comparison.rows()]
    columns = {label: comparison.metric, INTERVAL: "interval"}
    columns |= {heading: key for heading, key in _metric_columns(k, rows[0]).items() if key != comparison.metric}
    if any("rmse" in row for row in rows):
        columns["RMSE"] = "rmse"
    columns[f"Valid {metric_label(comparison.ranked_by)}"] = f"valid_{comparison.ranked_by}"
    notes = ["A tuned hybrid's validation figure is cross-fitted."] if any(run.cross_fitted for run in runs) else []
    notes += [*footnotes(runs), *(f"{s.name}: {caveat}" for s in standings for caveat in s.caveats)]
    differences = _differences_table(label, comparison.baseline, {s.name: s.difference for s in standings}, noun)
    if names := " and ".join(comparison.uncorrected):
        differences.notes.append(f"For {names}, p is not corrected, because validation chose this comparison.")
    tables = [
        replace(results_table(f"Test metrics, {users}, best on validation first", columns, rows), notes=notes),
        differences,
        *_rules_tables(comparison),
        seeds_table(runs, comparison.metric),
        Table(
            "beyond_accuracy",
            f"Beyond accuracy, test lists @{k}",
            ["Model", *MEASURES.values()],
            [[s.name, *map(s.beyond_accuracy.get, MEASURES)] for s in standings],
        ),
    ]
    for kind, sizes in comparison.groups.items():
        header = [
            "Model",
            *(f"{_GROUP_NAMES.get(group, group)} ({counted(size, noun)})" for group, size in sizes.items()),
        ]
        cells = [[s.name, *s.breakdowns[kind].values()] for s in standings]
        tables.append(Table(kind, f"Test {label} {_BREAKDOWNS[kind].format(noun)}", header, cells))
    return [table for table in tables if table.rows]


def _rules_tables(comparison: Comparison) -> list[Table]:
    """Return the tables of the figures under the comparison's rules, or an empty list if it has none."""
    if not comparison.rules:
        return []
    metric, label, noun = comparison.metric, metric_label(comparison.metric), comparison.experiment.split.user_noun
    header = ["Model", "Without", "With rules", "Change", INTERVAL, "p", "Coverage", "Diversity"]
    rows, notes = [], ["The other tables and the verdict are for the lists without rules.", *comparison.rule_notes]
    for standing in comparison.standings:
        cells: list[Any] = [standing.name, standing.test[metric]]
        if ruled := standing.with_rules:
            measures = map(ruled.beyond_accuracy.get, ("coverage", "diversity"))
            cells += [ruled.test[metric], *_difference_cells(ruled.change), *measures]
            if ruled.short_lists:
                notes.append(f"{standing.name}: too few items are left for {counted(ruled.short_lists, noun)}.")
        rows.append(cells + [None] * (len(header) - len(cells)))
    gaps = {s.name: s.with_rules.difference for s in comparison.standings if s.with_rules}
    differences = _differences_table(f"{label} with rules", comparison.baseline, gaps, noun)
    title = f"Test {label} without rules, and with {', '.join(f'{n}={rule}' for n, rule in comparison.rules.items())}"
    return [Table("rules", title, header, rows, notes), replace(differences, name="rules_differences")]


def evaluation_tables(evaluation: Evaluation) -> list[Table]:
    """Return the tables of `recsys evaluate`."""
    metric, label, grades = evaluation.metric, metric_label(evaluation.metric), evaluation.results
    rows = [{"model": grade.model, **grade.test, "interval": interval_text(grade.ci)} for grade in grades]
    others = _metric_columns(int(metric.partition("@")[2]), rows[0])
    columns = {label: metric, INTERVAL: "interval"} | {name: key for name, key in others.items() if key != metric}
    unit = "session" if evaluation.by_session else "user"
    results = results_table(f"Metrics on the later events, {counted(evaluation.users, unit)}", columns, rows)
    differences = {grade.model: grade.difference for grade in grades}
    return [replace(results, notes=evaluation.notes), _differences_table(label, evaluation.baseline, differences, unit)]


def _differences_table(
    label: str, baseline: str, differences: Mapping[str, Difference | None], noun: str = "user"
) -> Table:
    """Return each model's paired difference from the baseline, in the metric that `label` names."""
    return Table(
        "differences",
        f"Test {label} minus that of {baseline}, {noun} by {noun}",
        ["Model", "Difference", INTERVAL, "p", "Verdict"],
        [[name, *_difference_cells(gap), gap.verdict] for name, gap in differences.items() if gap],
        ["Paired t-tests. Holm's method corrects p and the verdict for the number of rows, not the intervals."],
    )


def results_table(title: str, columns: Mapping[str, str], rows: Iterable[Mapping[str, Any]]) -> Table:
    """Return the table of test results, with one row for each run. Every command and page shows this table.

    Args:
        title: The table's title.
        columns: Maps each column's heading to the key of its value in a row.
        rows: Each run's figures, as `Run.row` or `Comparison.rows` gives them.
    """
    cells = [[row["model"], *map(row.get, columns.values())] for row in rows]
    return Table("accuracy", title, ["Model", *columns], cells)


def run_tables(runs: Sequence[Run]) -> list[Table]:
    """Return the tables of `recsys run`: the results at each cut-off, and the ratings if a model predicts them."""
    split = runs[0].experiment.split
    users = f"{len(split.stage('test').evaluated):,} of {len(split.user_ids):,} users"
    users = evaluated_text(split, "test") if split.grades_clicks else users
    rows = [run.row() | {"seconds": f"{run.record.seconds:.1f}"} for run in runs]
    metric, tables = split.protocol.lead_metric, []
    name = metric.partition("@")[0]
    for k in split.protocol.topk:
        columns = _metric_columns(k, rows[0]) | {
            f"Valid {metric_label(name)}": f"valid_{name}@{k}",
            "Seconds": "seconds",
        }
        tables.append(results_table(f"Test metrics @{k}, {users}", columns, rows))
    tables += ratings_tables(runs)
    # A boosted mix can score twice as high on the users that it was trained on, so the reader needs both figures.
    notes = [
        f"{run.model}: its validation figure is too high, because it was tuned on the same users. "
        f"Cross-fitted, its {metric_label(metric)} is {run.cross_fitted[metric]:.4f}."
        for run in runs
        if run.cross_fitted and run.cross_fitted[metric] < run.record.valid[metric]
    ]
    return [*tables[:-1], replace(tables[-1], notes=[*footnotes(runs), *notes])]


def _metric_columns(k: int, figures: Collection[str]) -> dict[str, str]:
    """Map the heading of each metric that is among `figures` to its key, such as "NDCG" to "ndcg@10"."""
    return {label: f"{name}@{k}" for name, label in METRICS.items() if f"{name}@{k}" in figures}


def ratings_tables(runs: Sequence[Run]) -> list[Table]:
    """Return the table of rating prediction in a list, which is empty if none of the runs predicts ratings."""
    if not (reports := {run: run.record.ratings for run in runs if run.record.ratings}):
        return []
    figures = []
    for run, report in reports.items():
        figures += [(run.model, "train", report.train), (run.model, "test", run.record.test)]
    # All runs of an experiment have the same baseline.
    figures += [("Biases only", "train", report.baseline_train), ("Biases only", "test", report.baseline_test)]
    rows = [[model, part, *map(metrics.get, RATING_METRICS)] for model, part, metrics in figures]
    title = f"Rating prediction, {counted(report.test_ratings, 'test rating')}, liked from {report.liked_rating:g}"
    return [Table("ratings", title, ["Model", "Part", *RATING_METRICS.values()], rows, left=2)]


def seeds_table(runs: Sequence[Run], metric: str) -> Table:
    """Return the spread of a test metric, with a row for each model that was run with several seeds."""
    rows = []
    for run in runs:
        if (spread := run.spread()) and metric in spread.mean:
            figures = [seed[metric] for seed in spread.test]
            rows.append([run.model, len(figures), spread.mean[metric], spread.std[metric], min(figures), max(figures)])
    header = ["Model", "Seeds", "Mean", "Standard deviation", "Lowest", "Highest"]
    notes = ["Figures are means over the seeds. Hybrids, recommend and export use each model's first seed."]
    return Table("seeds", f"Test {metric_label(metric)} over seeds", header, rows, notes)


def sweep_table(sweep: Sweep) -> Table:
    """Return the table of `recsys sweep`, with a row for each combination of values that has a run."""
    lead = sweep.experiment.split.protocol.lead_metric
    hit = f"hit@{sweep.experiment.split.protocol.lead_k}"
    rows = [
        [
            *map(setting_text, point.values.values()),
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
    notes = ["Choose by the Valid column. If you choose by the Test column, the winner's test figure is too high."]
    return Table("sweep", f"{sweep.model}, {metric_label(lead)}", header, rows, notes, len(sweep.keys))


def trials_table(plan: Plan, trials: Sequence[Trial]) -> Table:
    """Return the best trials of a search. Trial 1 has the default settings, so it is always shown too."""
    ranked = sorted((trial for trial in trials if trial.error is None), key=plan.loss)
    rows = [
        [
            "1 (defaults)" if trial.number == 1 else str(trial.number),
            *map(setting_text, trial.values.values()),
            trial.valid[plan.metric],
            f"{trial.seconds:.1f}",
        ]
        for place, trial in enumerate(ranked)
        if place < _BEST_SHOWN or trial.number == 1
    ]
    header = ["Trial", *plan.space, metric_label(plan.metric), "Seconds"]
    notes = [f"Trial {trial.number} failed: {trial.error}" for trial in trials if trial.error]
    title = f"{plan.model} on validation, the best of {counted(len(trials), 'trial')}"
    return Table("trials", title, header, rows, notes)


def hybrid_tables(tuning: Tuning, lead: str) -> list[Table]:
    """Return the tables of `recsys tune-hybrid`. `lead` is the metric that was tuned for, such as "recall@10"."""
    k, best = lead.partition("@")[2], tuning.tried[0]
    columns = _metric_columns(int(k), best.valid)
    tuned = ["Tuned", best.valid[lead], *_difference_cells(tuning.difference)]
    cross_fitted = ["Cross-fitted", tuning.cross_fitted[lead], *_difference_cells(tuning.cross_fitted_difference)]
    notes = [
        "The tuned figure is too high, because the mix was chosen on the same users. "
        "In the cross-fitted figure, each user gets a mix that was chosen on other users."
    ]
    if not tuning.mix_gains:
        notes.append(f"No mix gains for users that it was not tuned on, so {tuning.best_member} alone is the choice.")
    return [
        Table(
            "mixes",
            f"Validation metrics @{k}, the best of {counted(len(tuning.tried), 'mix', 'mixes')}",
            [best.mixer.method.capitalize(), *columns],
            [[t.mixer.describe(), *map(t.valid.get, columns.values())] for t in tuning.tried[:_BEST_SHOWN]],
        ),
        Table(
            "gain",
            f"Validation against the best member, {tuning.best_member} ({tuning.member_valid[lead]:.4f})",
            ["Mix", metric_label(lead), "Difference", INTERVAL, "p"],
            [tuned, cross_fitted],
            notes,
        ),
        *_importance_tables(best.mixer),
    ]


def _importance_tables(mixer: Mixer) -> list[Table]:
    """Return a list with the table of a boosted mixer's most important features, if its trees use any."""
    if mixer.method != "boosted" or mixer.ranker is None or not any(mixer.ranker.importances.values()):
        return []
    largest = sorted(mixer.ranker.importances.items(), key=lambda pair: -pair[1])[:_FEATURES_SHOWN]
    rows = [[name, share] for name, share in largest if share]
    note = "Each feature's share of the trees' improvement over simply combining the members' ranks."
    return [Table("importances", "The features that matter most", ["Feature", "Share"], rows, [note])]


def _difference_cells(difference: Difference) -> list[str]:
    """Return a difference's mean, interval and p-value as text."""
    p_value = f"<{_SMALLEST_P}" if difference.p_value < _SMALLEST_P else f"{difference.p_value:.3f}"
    return [f"{difference.mean:+.4f}", interval_text(difference.ci, "+"), p_value]
