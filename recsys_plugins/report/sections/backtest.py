"""The report's section on the backtests in which the experiment is one of the periods."""

from recsys_plugins.backtesting.results import Backtest
from recsys_plugins.report.backtest_table import backtest_table
from recsys_plugins.report.blocks import Blocks, Chart
from recsys_plugins.report.charts import add_line, colours, new_figure
from recsys_plugins.report.tables import metric_label
from recsys_plugins.report.view import ExperimentView


def blocks(view: ExperimentView) -> Blocks:
    """Yield the verdict, the chart and the table of each backtest."""
    for backtest in view.backtests:
        yield f"Over all periods of the backtest: {backtest.verdict}"
        yield _chart(view, backtest)
        yield backtest_table(backtest)


def _chart(view: ExperimentView, backtest: Backtest) -> Chart:
    axis, starts = f"Test {metric_label(backtest.metric)}", [str(period.start) for period in backtest.periods]
    figure, colour_of = (
        new_figure("Start of the period", axis),
        colours([*view.colours, *(m for m in backtest.models if m not in view.colours)]),
    )
    for model in backtest.models:
        points = [
            (start, value) for start, value in zip(starts, backtest.figures(model), strict=True) if value is not None
        ]
        add_line(figure, model, points, colour_of[model])
    figure.update_xaxes(type="category", categoryorder="array", categoryarray=starts).update_yaxes(rangemode="tozero")
    return Chart(f"{axis} in each period", figure.update_layout(showlegend=True), wide=True)
