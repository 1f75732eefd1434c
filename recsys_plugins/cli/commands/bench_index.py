"""The command `recsys bench-index`."""

from typing import Annotated

import typer
from pydantic import Field

from recsys_plugins.cli.app import LATEST, ExperimentOptions, JsonOption, app
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.console import logger
from recsys_plugins.indexing.measurements import IndexBenchmark
from recsys_plugins.retrieval.settings import DEFAULT_SIZES, MAX_SIZE, MIN_SIZE, TARGET_RECALL
from recsys_plugins.settings import CommaList, Settings, validate


class _CatalogueSizes(Settings):
    # The minimum also catches "1,000,000", which would otherwise be read as the three sizes 1, 0 and 0.
    sizes: Annotated[list[Annotated[int, Field(ge=MIN_SIZE, le=MAX_SIZE)]], CommaList]


@app.command()
def bench_index(
    model: Annotated[str | None, typer.Argument(help="By default, the best model that has embeddings.")] = None,
    sizes: Annotated[
        str, typer.Option(metavar="N,N", help="Sizes of synthetic catalogues. 1000000 takes minutes.")
    ] = ",".join(map(str, DEFAULT_SIZES)),
    saved: ExperimentOptions = LATEST,
    as_json: JsonOption = False,
) -> None:
    """Measure flat, IVF and HNSW indexes on a model's embeddings and on larger synthetic catalogues.

    It reports build time, size, p50, p95, p99, throughput and recall, and saves them with a plot of the crossover in
    the experiment's folder 'indexes'. The queries are real users, and recall is measured on other users than the
    settings were chosen on. A synthetic catalogue is the real items plus noisy copies of them, which keep the real
    mean, covariance and lengths.
    """
    options = validate(_CatalogueSizes, {"sizes": sizes}, "bench-index")
    from recsys_plugins.indexing.benchmark import benchmark_indexes, embedding_run

    run = embedding_run(saved.open(), model)
    benchmark = benchmark_indexes(run, options.sizes)
    path, plot = benchmark.save(run)
    if as_json:
        print_json({"path": str(path), "plot": str(plot), "crossover": benchmark.crossover, **benchmark.model_dump()})
    else:
        _print_benchmark(benchmark)
    logger.info(f"Saved the figures to {path} and the plot to {plot}.")


def _print_benchmark(benchmark: IndexBenchmark) -> None:
    print_line(f"{benchmark.model} on {benchmark.dataset}, {benchmark.dimensions} dimensions. {benchmark.caveat}")
    latencies = ["p50 ms", "p95 ms", "p99 ms", "Queries/s"]
    print_table(
        f"Single queries of {benchmark.users:,} real users on one thread: search and seen-item filter",
        ["Catalogue", "Index", "Items", "Effort", "Build s", "MB", *latencies, "Recall@10", "Flat p99 / p99"],
        [
            ["synthetic" if m.synthetic else "real", m.index, f"{m.items:,}", m.effort or "exact"]
            + [f"{m.build_seconds:.1f}", f"{m.memory_mb:.1f}"]
            + [f"{ms:.3f}" for ms in (m.p50_ms, m.p95_ms, m.p99_ms)]
            + [f"{m.queries_per_second:,.0f}", f"{m.recall:.3f}", f"{benchmark.speedup(m):.1f}"]
            for m in benchmark.measurements
        ],
        left=2,
    )
    print_line(f"Effort is nprobe or efSearch, chosen on other users to reach a recall of {TARGET_RECALL}.")
    print_line(benchmark.conclusion)
