"""The saved results of `recsys bench-index`, and their plot. Imports neither FAISS nor torch."""

from os.path import getmtime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from recsys_plugins.indexing.timing import Latency
from recsys_plugins.pipeline.index import IndexKind
from recsys_plugins.retrieval.settings import INDEX_FOLDER, TARGET_RECALL
from recsys_plugins.settings import Settings
from recsys_plugins.storage import atomic_file, read_json, write_json
from recsys_plugins.store.experiment import Run

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FORMAT_VERSION = 1
CROSSOVER_GAIN = 2
_SUFFIX = "-benchmark.json"


class Point(Latency):
    """The latency and recall of an index at one search effort, for users who had no part in choosing that effort."""

    effort: int | None  # IVF's nprobe or HNSW's efSearch; None where the search is exact
    recall: float


class Measurement(Point):
    """The figures of one index on one catalogue, at the effort that an export would choose."""

    items: int
    synthetic: bool
    index: IndexKind
    build_seconds: float
    memory_mb: float
    curve: list[Point]  # This effort and nearby ones, to plot latency against recall.


class IndexBenchmark(Settings):
    """All measurements of one model's embeddings."""

    model: str
    dataset: str
    caveat: str
    dimensions: int
    users: int
    measurements: list[Measurement]  # the smallest catalogue first

    def speedup(self, measured: Measurement) -> float:
        """Return how many times faster than flat search an index is on the same catalogue, at the 99th percentile."""
        flat = next(m for m in self.measurements if m.index == "flat" and m.items == measured.items)
        return flat.p99_ms / measured.p99_ms

    @property
    def crossover(self) -> int | None:
        """The smallest size at and above which some index is twice as fast as flat search, at the target recall."""
        crossover = None
        for size in sorted({m.items for m in self.measurements}, reverse=True):
            rivals = [m for m in self.measurements if m.items == size and m.recall >= TARGET_RECALL]
            if max(map(self.speedup, rivals), default=0) < CROSSOVER_GAIN:
                break
            crossover = size
        return crossover

    @property
    def conclusion(self) -> str:
        """A sentence that says from which size on an approximate index is worth having."""
        where = f"from {self.crossover:,} items on" if self.crossover else "at none of these sizes"
        return f"An approximate index is at least twice as fast as flat search {where}."

    def figure(self) -> "Figure":
        """Plot each index's latency against the size of the catalogue."""
        from plotly import graph_objects

        figure = graph_objects.Figure()
        for kind in dict.fromkeys(m.index for m in self.measurements):
            of_kind = [m for m in self.measurements if m.index == kind]
            figure.add_scatter(
                name=kind,
                x=[m.items for m in of_kind],
                y=[m.p99_ms for m in of_kind],
                text=[f"{'synthetic' if m.synthetic else 'real'}, recall@10 {m.recall:.3f}" for m in of_kind],
                mode="lines+markers",
                marker={"size": 10, "symbol": ["circle-open" if m.synthetic else "circle" for m in of_kind]},
            )
        if self.crossover:
            figure.add_vline(self.crossover, line_dash="dot", name="crossover", showlegend=True)
        return figure.update_layout(
            template="plotly_white",
            title="Search latency by catalogue size. Open markers are synthetic catalogues.",
            xaxis={"title": "Items", "type": "log"},
            yaxis={"title": "p99 of one query on one thread, ms", "type": "log"},
        )

    def save(self, run: Run) -> tuple[Path, Path]:
        """Save the measurements and their plot in the run's experiment, and return the two paths."""
        path = run.experiment.path / INDEX_FOLDER / f"{run.path.name}{_SUFFIX}"
        write_json(path, self.model_dump(), FORMAT_VERSION)
        with atomic_file(plot := path.with_suffix(".html")) as draft:
            self.figure().write_html(draft)
        return path, plot

    @classmethod
    def load(cls, run: Run) -> Self | None:
        """Return the latest benchmark of this run, or of one with the same settings, seed and lists, if any."""
        # A run's folder name ends in its identity.
        paths = list((run.experiment.path / INDEX_FOLDER).glob(f"*-{run.identity}{_SUFFIX}"))
        return cls(**read_json(max(paths, key=getmtime), FORMAT_VERSION)) if paths else None
