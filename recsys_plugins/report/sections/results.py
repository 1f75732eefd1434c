"""The report's sections on test results: the comparison, its cost in time and coverage, and any studies."""

from collections.abc import Mapping
from dataclasses import replace

from plotly.graph_objects import Figure

from recsys_plugins.report.blocks import Blocks, Chart, Commands, Headline
from recsys_plugins.report.charts import (
    HEIGHT,
    bar_figure,
    error_bars,
    interval_figure,
    log_or_linear_axis,
    new_figure,
    plain,
)
from recsys_plugins.report.glossary import MEASURES
from recsys_plugins.report.reproduction import model_options
from recsys_plugins.report.study_table import study_table
from recsys_plugins.report.tables import INTERVAL, comparison_tables
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.workflows.comparing import Standing


def headline(view: ExperimentView) -> Headline:
    """Return the verdict on which model to ship, with the command that exports it."""
    if not view.runs:
        return Headline("No model has been run here yet, so there is none to ship.")
    winner = view.comparison.winner
    export = "" if winner.run.kind == "imported" else view.commands.reading("export", winner.name, "--to", "bundle")
    # The verdict leaves out a hybrid whose lists equal those of a single model. Its first caveat names that model.
    verdict = view.comparison.verdict
    judged = {verdict.winner, *verdict.better, *verdict.tied, *verdict.worse}
    copies = [f"{s.name} {s.caveats[0]}" for s in view.comparison.standings if s.name not in judged and s.caveats]
    return Headline(" ".join([str(verdict), *copies]), export)


def with_verdict(view: ExperimentView) -> Blocks:
    """Yield the report's section: the verdict of `recsys compare`, the protocol, and then `blocks`."""
    if view.runs:
        yield headline(view).text
        yield view.split.describe()
    yield from blocks(view)


def blocks(view: ExperimentView) -> Blocks:
    """Yield the tables of `recsys compare`, and charts of accuracy against training time and coverage."""
    if not view.runs:
        yield _hint_to_run_models(view)
        return
    standings = view.comparison.standings
    yield accuracy_chart(view, f"Test {view.metric_label} with its {INTERVAL}")
    for table in comparison_tables(view.comparison):
        if table.name == "repeats":
            yield _repeats_chart(view)
        if table.name == "beyond_accuracy":
            table = replace(table, notes=[*table.notes, *(f"{name}: {MEASURES[name]}" for name in table.header[1:])])
        yield table
    seconds = {standing.name: _total_seconds(view, standing) for standing in standings}
    if timed := {name: value for name, value in seconds.items() if value}:
        figure = _accuracy_against(view, timed, "").update_xaxes(
            log_or_linear_axis("Seconds to train and evaluate", timed.values())
        )
        note = "A hybrid's time includes the training time of its members." if view.hybrids else ""
        yield Chart("Accuracy against training time", figure, note)
    coverage = {standing.name: standing.beyond_accuracy["coverage"] or 0 for standing in standings}
    figure = _accuracy_against(view, coverage, f"Items that reach some {view.split.user_noun}'s top {view.k}")
    yield Chart("Accuracy against coverage", figure.update_xaxes(tickformat="~%", rangemode="tozero"))


def studies(view: ExperimentView) -> Blocks:
    """Yield the table of each study that includes this experiment."""
    for study in view.studies:
        table = study_table(study)
        yield replace(table, title=f"The study {study.name}. {table.title}")


def _hint_to_run_models(view: ExperimentView) -> Commands:
    if not (swept := [point.run for sweep in view.sweeps for point in sweep.points if point.run]):
        return Commands("To run some models:", view.commands_to_add("ItemKNN", "ALS"))
    best = max(swept, key=lambda run: run.record.valid[view.metric])
    text = "A sweep's runs are not listed in this table. To add the one that is best on validation:"
    return Commands(text, [view.commands.training("run", *model_options(best))])


def _repeats_chart(view: ExperimentView) -> Chart:
    standings = view.comparison.standings
    series = {
        group.capitalize(): [s.breakdowns["repeats"][group] for s in standings]
        for group in view.comparison.groups["repeats"]
    }
    figure = bar_figure([s.name for s in standings], series, f"Test {view.metric_label}")
    noun = view.split.user_noun
    note = f"Items that a {noun} had before are far easier to predict than new ones, so judge the two separately."
    return Chart("Repeat and new items", figure, note, wide=True)


def accuracy_chart(view: ExperimentView, title: str) -> Chart:
    """Return a chart of each model's lead metric on the test set, with its confidence interval."""
    standings = view.comparison.standings
    figure = interval_figure(
        [s.name for s in standings],
        [s.test[view.metric] for s in standings],
        [s.ci for s in standings],
        f"Test {view.metric_label} (higher is better)",
        [view.colours[s.name] for s in standings],
    )
    return Chart(title, figure.update_xaxes(rangemode="tozero"), wide=True)


def _total_seconds(view: ExperimentView, standing: Standing) -> float:
    """Return the time that a run took, including a hybrid's members. It is zero if any of those times is unknown."""
    record = standing.run.record
    if standing.run.kind != "hybrid":
        return record.seconds
    by_identity = {run.identity: run.record.seconds for run in view.experiment.runs()}
    members = [by_identity.get(identity, 0) for identity in record.settings["runs"].values()]
    return record.seconds + sum(members) if all(members) else 0


def _accuracy_against(view: ExperimentView, values: Mapping[str, float], axis: str) -> Figure:
    """Return a scatter plot with each model's test metric on the y axis, and its entry in `values` on the x axis."""
    height = HEIGHT + 8 * len(values)  # The legend needs one more line for every three models.
    figure = new_figure(axis, f"Test {view.metric_label}", height).update_layout(showlegend=True)
    for standing in view.comparison.standings:
        if standing.name in values:
            score = [standing.test[view.metric]]
            figure.add_scatter(
                name=plain(standing.name),
                x=[values[standing.name]],
                y=score,
                error_y=error_bars(score, [standing.ci]),
                mode="markers",
                marker={"size": 11, "color": view.colours[standing.name]},
            )
    return figure.update_yaxes(rangemode="tozero")
