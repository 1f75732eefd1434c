"""The comparison on test, and what accuracy costs."""

from collections.abc import Mapping

from plotly.graph_objects import Figure

from recsys_plugins.hybrid.choice import Choice
from recsys_plugins.report.blocks import Blocks, Chart
from recsys_plugins.report.charts import HEIGHT, LOG_AXIS, error_bars, interval_figure, new_figure, plain
from recsys_plugins.report.study import Study
from recsys_plugins.report.tables import INTERVAL
from recsys_plugins.workflows.comparing import Standing

_MEASURES_EXPLAINED = (
    "Coverage is the share of items that reach some list, and Gini how unevenly they do. Novelty (in bits), "
    "popularity (users in training) and tail share describe the listed items; diversity is how unlike a list's are."
)


def blocks(study: Study) -> Blocks:
    standings = study.comparison.standings
    yield accuracy_chart(study, f"Test {study.metric_label} with its {INTERVAL}")
    for table in study.tables:
        yield table
        if table.name == "beyond_accuracy":
            yield _MEASURES_EXPLAINED
    seconds = {standing.name: _seconds(study, standing) for standing in standings}
    if timed := {name: value for name, value in seconds.items() if value}:
        figure = _against(study, timed, "Seconds to train and evaluate (log scale)").update_xaxes(LOG_AXIS)
        note = "A hybrid's time includes that of the members that it was given." if study.hybrids else ""
        yield Chart("Accuracy against training time", figure, note)
    coverage = {standing.name: standing.beyond_accuracy["coverage"] or 0 for standing in standings}
    figure = _against(study, coverage, f"Items that reach some user's top {study.k}")
    yield Chart("Accuracy against coverage", figure.update_xaxes(tickformat="~%", rangemode="tozero"))


def verdict(study: Study) -> str:
    return str(study.comparison.verdict)


def accuracy_chart(study: Study, title: str) -> Chart:
    standings = study.comparison.standings
    figure = interval_figure(
        [s.name for s in standings],
        [s.test[study.metric] for s in standings],
        [s.ci for s in standings],
        f"Test {study.metric_label} (higher is better)",
        [study.colours[s.name] for s in standings],
    )
    return Chart(title, figure.update_xaxes(rangemode="tozero"), wide=True)


def _seconds(study: Study, standing: Standing) -> float:
    """Zero for lists that were made elsewhere."""
    record = standing.run.record
    if standing.run.model not in (run.model for run in study.hybrids):
        return record.seconds
    by_identity = {run.identity: run.record.seconds for run in study.experiment.runs()}
    members = [by_identity.get(identity, 0) for identity in Choice(**record.settings).runs.values()]
    return record.seconds + sum(members) if all(members) else 0


def _against(study: Study, values: Mapping[str, float], axis: str) -> Figure:
    height = HEIGHT + 8 * len(values)  # the legend takes a row for every three
    figure = new_figure(axis, f"Test {study.metric_label}", height).update_layout(showlegend=True)
    for standing in study.comparison.standings:
        if standing.name in values:
            score = [standing.test[study.metric]]
            figure.add_scatter(
                name=plain(standing.name),
                x=[values[standing.name]],
                y=score,
                error_y=error_bars(score, [standing.ci]),
                mode="markers",
                marker={"size": 11, "color": study.colours[standing.name]},
            )
    return figure.update_yaxes(rangemode="tozero")
