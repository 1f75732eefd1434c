"""Benchmark flat, IVF and HNSW indexes on a model's item embeddings, and on larger synthetic catalogues."""

from collections.abc import Iterator, Sequence
from time import perf_counter

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.indexing.measurements import IndexBenchmark, Measurement, Point
from recsys_plugins.indexing.synthetic import grow_catalogue
from recsys_plugins.indexing.timing import Latency, time_each
from recsys_plugins.pipeline.index import INDEXES, ApproximateIndex, ItemIndex
from recsys_plugins.pipeline.scorers.vectors import VectorScorer
from recsys_plugins.retrieval.calibration import PROBES, Probe, RecallTest
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.workflows.recommender import Recommender

_EFFORT_FACTORS = (1 / 4, 1 / 2, 2)


def embedding_run(experiment: Experiment, model: str | None) -> Run:
    """Return the run of `model`, which must have embeddings. By default, return the best such run on validation."""
    runs = [experiment.run(model)] if model else experiment.current().values()
    if not (runs := [run for run in runs if run.record.capabilities.embeddings]):
        subject = f"{model} has no" if model else "No model of this experiment has"
        raise UserError(f"{subject} embeddings to index. Use one that has, such as TwoTower, ALS or BPR.")
    return max(runs, key=lambda run: run.record.valid[experiment.split.protocol.lead_metric])


def benchmark_indexes(run: Run, sizes: Sequence[int]) -> IndexBenchmark:
    """Measure each kind of index on the run's items, and on a synthetic catalogue of each larger size in `sizes`."""
    from recsys_plugins.retrieval.portable import StoredUsers  # imports torch

    pipeline, info = Recommender(run), run.experiment.split.info
    (member,) = pipeline.members
    if not isinstance(member.scorer, VectorScorer):
        raise UserError(f"{run.model}'s scores are no longer a dot product. Run it again.")
    real, probes = member.scorer.items.vectors, StoredUsers(member, pipeline.snapshot).probes(2 * PROBES)
    measurements = list(_measure(real, probes, synthetic=False))
    for size in sorted({size for size in sizes if size >= len(real)}):
        measurements += _measure(grow_catalogue(real, size), probes, synthetic=True)
    return IndexBenchmark(
        model=run.model,
        dataset=info.dataset,
        caveat=info.caveat,
        dimensions=real.shape[1],
        users=len(probes[::2]),
        measurements=measurements,
    )


def _measure(item_vectors: np.ndarray, probes: list[Probe], synthetic: bool) -> Iterator[Measurement]:
    """Yield a measurement for each kind of index. Half of the probes choose its effort, and the others test it."""
    logger.info(f"Indexing {len(item_vectors) - 1:,} {'synthetic' if synthetic else 'real'} items.")
    exact = ItemIndex(item_vectors)
    test, calibration = RecallTest(exact, probes[::2]), RecallTest(exact, probes[1::2])
    del exact
    for kind, index_class in INDEXES.items():
        started = perf_counter()
        index = index_class(item_vectors)
        if isinstance(index, ApproximateIndex):
            calibration.calibrate(index)
        build_seconds = perf_counter() - started
        chosen = _point(index, test)
        yield Measurement(
            **chosen.model_dump(),
            items=index.size,
            synthetic=synthetic,
            index=kind,
            build_seconds=build_seconds,
            memory_mb=index.serialise().nbytes / 1e6,
            curve=_curve(index, test, chosen),
        )


def _curve(index: ItemIndex, test: RecallTest, chosen: Point) -> list[Point]:
    """Measure the index at efforts around the chosen one, and return all points in order of effort."""
    if not isinstance(index, ApproximateIndex) or chosen.effort is None:
        return [chosen]
    points = {chosen.effort: chosen}
    for effort in {
        max(round(chosen.effort * factor), index.least_effort) for factor in _EFFORT_FACTORS
    } - points.keys():
        index.effort = effort
        points[effort] = _point(index, test)
    return [points[effort] for effort in sorted(points)]


def _point(index: ItemIndex, test: RecallTest) -> Point:
    """Measure the index's latency and recall at its current effort."""
    seconds = time_each(lambda probe: probe.search(index), test.probes)
    effort = index.effort if isinstance(index, ApproximateIndex) and index.effort < index.full_effort else None
    return Point(**Latency.of(seconds).model_dump(), effort=effort, recall=test.recalls(index).mean())
