"""The report's section on the latency and recall that `recsys bench-index` measured."""

from plotly.graph_objects import Figure

from recsys_plugins.indexing.measurements import IndexBenchmark, Measurement
from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import add_line, colours, log_or_linear_axis, new_figure, styled
from recsys_plugins.report.tables import counted
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.retrieval.settings import TARGET_RECALL
from recsys_plugins.settings import DEFAULT_K


def blocks(view: ExperimentView) -> Blocks:
    runs = view.runs_with("embeddings")
    if not (benchmarks := {run.model: saved for run in runs if (saved := IndexBenchmark.load(run))}):
        lines = [*([] if runs else view.commands_to_add("ALS")), view.commands.reading("bench-index")]
        yield Commands("No index has been measured. To do so:", lines)
    for model, benchmark in benchmarks.items():
        measurements = benchmark.measurements
        yield _conclusion(model, benchmark)
        for size in dict.fromkeys([measurements[0].items, measurements[-1].items]):
            of_size = [measured for measured in measurements if measured.items == size]
            kind = "synthetic" if of_size[0].synthetic else "real"
            title = f"{model}: latency against recall, {size:,} {kind} items"
            yield Chart(
                title, _latency_against_recall(of_size), "A large dot marks the setting that export would choose."
            )
        if measurements[-1].synthetic:
            figure = styled(benchmark.figure()).update_layout(
                xaxis=log_or_linear_axis("Items", (measured.items for measured in measurements)),
                yaxis=log_or_linear_axis("p99 of one query, ms", (measured.p99_ms for measured in measurements)),
            )
            for kind, colour in colours(dict.fromkeys(measured.index for measured in measurements)).items():
                figure.update_traces(line_color=colour, selector={"name": kind})
            yield Chart(f"{model}: latency by catalogue size", figure, "Open dots are synthetic catalogues.")


def _conclusion(model: str, benchmark: IndexBenchmark) -> str:
    """Return sentences on whether the real catalogue needs an approximate index, and from which size one would."""
    real = [measured for measured in benchmark.measurements if not measured.synthetic]
    flat = next(measured for measured in real if measured.index == "flat")
    fastest = max((m for m in real if m is flat or m.recall >= TARGET_RECALL), key=benchmark.speedup)
    advice = "an approximate index is not needed"
    if benchmark.crossover and benchmark.crossover <= flat.items:
        advice = f"the index {fastest.index} is worth having: it is {benchmark.speedup(fastest):.1f} times as fast"
    return (
        f"With {model} on your {counted(flat.items, 'item')}, {advice}. Flat search, which scores every item, answers "
        f"99 of 100 queries within {flat.p99_ms:.2f} ms, which the charts call p99. The approximate indexes, ivf and "
        f"hnsw, skip most items, and their recall is the share of flat search's results that they still find. "
        f"{benchmark.conclusion}"
    )


def _latency_against_recall(measurements: list[Measurement]) -> Figure:
    """Return a figure with one line for each kind of index, and one dot for each search effort that was tried."""
    figure = new_figure(f"Share of the exact top {DEFAULT_K} that is found", "p99 of one query, ms")
    colour_of = colours(measured.index for measured in measurements)
    for measured in measurements:
        points = [(point.recall, point.p99_ms) for point in measured.curve]
        labels = [f"effort {point.effort}" if point.effort else "exact" for point in measured.curve]
        sizes = [13 if point.effort == measured.effort else 6 for point in measured.curve]
        add_line(figure, measured.index, points, colour_of[measured.index], text=labels, marker_size=sizes)
    # Without a fixed range, Plotly would run the axis to 2 when every recall is 1. The margin keeps the dots whole.
    lowest = min([TARGET_RECALL, *(point.recall for measured in measurements for point in measured.curve)])
    margin = (1 - lowest) / 20
    return figure.update_xaxes(range=[lowest - margin, 1 + margin], tickformat="~%").update_yaxes(rangemode="tozero")
