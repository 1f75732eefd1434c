"""Whether a rating model's intervals hold as many ratings as they promise."""

from recsys_plugins.evaluation.ratings import RATING_METRICS
from recsys_plugins.report.blocks import Block, Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, new_figure, plain
from recsys_plugins.report.tables import Table
from recsys_plugins.report.view import ExperimentView


def blocks(view: ExperimentView) -> Blocks:
    reports = {run: report for run in view.runs if (report := run.record.ratings) and report.calibration}
    if not reports:
        yield missing(view)
        return
    first = next(iter(reports.values()))
    figure = new_figure("What the interval promises", "Test ratings inside it")
    ends = [first.calibration[0].level, 1]
    figure.add_scatter(name="Calibrated", x=ends, y=ends, mode="lines", line={"color": GREY, "dash": "dash"})
    for run, report in reports.items():
        figure.add_scatter(
            name=plain(run.model),
            x=[point.level for point in report.calibration],
            y=[point.coverage for point in report.calibration],
            mode="lines+markers",
            line_color=view.colours[run.model],
        )
    note = "Above the dashed line, intervals are wider than they need be. Below it, the model is too sure."
    yield Chart("Calibration", figure.update_xaxes(tickformat="~%").update_yaxes(tickformat="~%"), note)
    figures = {run.model: run.record.test for run in reports} | {"Biases only": first.baseline_test}
    rows = [[model, *map(metrics.get, RATING_METRICS)] for model, metrics in figures.items()]
    yield Table("ratings", f"{first.test_ratings:,} test ratings", ["Model", *RATING_METRICS.values()], rows)


def missing(view: ExperimentView) -> Block:
    train = view.split.parts["train"]
    if "rating" not in train or train["rating"].isna().all():
        line = view.commands.training("run", "BayesianPMF", "--set", "dataset.columns.rating=COLUMN")
        text = "Intervals need ratings, and this data has none. If a column holds them, start an experiment with it:"
        return Commands(text, [line])
    return Commands("No model here gives intervals. To add one:", view.adding("BayesianPMF"))
