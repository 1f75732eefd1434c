"""What `recsys bench-index` measured."""

from plotly.graph_objects import Figure

from recsys_plugins.indexing.measurements import IndexBenchmark, Measurement
from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import colours, new_figure, styled, wide_axis
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.settings import DEFAULT_K


def blocks(view: ExperimentView) -> Blocks:
    runs = view.runs_with("embeddings")
    if not (benchmarks := {run.model: saved for run in runs if (saved := IndexBenchmark.load(run))}):
        lines = view.adding("ALS") * (not runs) + [view.commands.reading("bench-index")]
        yield Commands("No index has been measured. To do so:", lines)
    for model, benchmark in benchmarks.items():
        measurements = benchmark.measurements
        for size in dict.fromkeys([measurements[0].items, measurements[-1].items]):
            own = [measured for measured in measurements if measured.items == size]
            kind = "synthetic" if own[0].synthetic else "real"
            title = f"{model}: latency against recall, {size:,} {kind} items"
            yield Chart(title, _trade_off(own), "A large dot marks the setting that export would choose.")
        if measurements[-1].synthetic:
            figure = styled(benchmark.figure()).update_layout(
                xaxis=wide_axis("Items", (measured.items for measured in measurements)),
                yaxis=wide_axis("p99 of one query, ms", (measured.p99_ms for measured in measurements)),
            )
            for kind, colour in colours(dict.fromkeys(measured.index for measured in measurements)).items():
                figure.update_traces(line_color=colour, selector={"name": kind})
            yield Chart(f"{model}: latency by catalogue size", figure, "Open dots are synthetic catalogues.")


def _trade_off(measurements: list[Measurement]) -> Figure:
    figure = new_figure(f"Recall@{DEFAULT_K} of the exact search", "p99 of one query, ms")
    paints = colours(measured.index for measured in measurements)
    for measured in measurements:
        figure.add_scatter(
            name=measured.index,
            x=[point.recall for point in measured.curve],
            y=[point.p99_ms for point in measured.curve],
            text=[f"effort {point.effort}" if point.effort else "exact" for point in measured.curve],
            mode="lines+markers",
            line_color=paints[measured.index],
            marker_size=[13 if point.effort == measured.effort else 6 for point in measured.curve],
        )
    return figure.update_yaxes(rangemode="tozero")
