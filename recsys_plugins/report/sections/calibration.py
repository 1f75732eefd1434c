"""The report's section on whether a rating model's intervals contain as many test ratings as they promise."""

from recsys_plugins.report.blocks import Block, Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, add_line, new_figure
from recsys_plugins.report.tables import ratings_tables
from recsys_plugins.report.view import ExperimentView


def blocks(view: ExperimentView) -> Blocks:
    reports = {run: report for run in view.runs if (report := run.record.ratings) and report.calibration}
    if not reports:
        yield missing_hint(view)
        return
    first = next(iter(reports.values()))
    figure = new_figure("What the interval promises", "Test ratings inside it")
    ends = [first.calibration[0].level, 1]
    figure.add_scatter(name="Calibrated", x=ends, y=ends, mode="lines", line={"color": GREY, "dash": "dash"})
    for run, report in reports.items():
        points = [(point.level, point.coverage) for point in report.calibration]
        add_line(figure, run.model, points, view.colours[run.model])
    note = "Above the dashed line, intervals are wider than they need to be. Below it, they are too narrow."
    yield Chart("Calibration", figure.update_xaxes(tickformat="~%").update_yaxes(tickformat="~%"), note)
    yield from ratings_tables(list(reports))


def missing_hint(view: ExperimentView) -> Block:
    """Return the hint that is shown when no model gives rating intervals."""
    train = view.split.parts["train"]
    if "rating" not in train or train["rating"].isna().all():
        line = view.commands.training("run", "BayesianPMF", "--set", "dataset.columns.rating=COLUMN")
        text = "Intervals need ratings, and this data has none. If a column holds them, start an experiment with it:"
        return Commands(text, [line])
    return Commands("No model here gives intervals. To add one:", view.commands_to_add("BayesianPMF"))
