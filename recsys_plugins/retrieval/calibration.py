"""Choose a kind of index and its search effort by measuring its recall on real users' queries.

The effort is IVF's `nprobe` or HNSW's `efSearch`. More effort finds more of the best items, and takes longer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from recsys_plugins.core.ranking import Found, ItemSets
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.index import INDEXES, ApproximateIndex, IndexKind, ItemIndex
from recsys_plugins.pipeline.scorers.vectors import ItemVectors
from recsys_plugins.processes import in_child_process
from recsys_plugins.retrieval.settings import FLAT_UP_TO, TARGET_RECALL, IndexChoice
from recsys_plugins.settings import DEFAULT_K, DEFAULT_SEED

PROBES = 1000
# Each kind of index adds up a dot product in its own order, so near ties may swap.
ROUNDING = 1e-5

_EFFORT_STEP = 1.25
# The recall must exceed the target by this many standard errors, so that it holds for users outside the sample too.
_STANDARD_ERRORS = 3
# `auto` prefers a flat index to one that needs more than this share of the effort of an exhaustive search.
_WORTHWHILE_SHARE = 1 / 4


@dataclass(frozen=True, eq=False)
class Probe:
    """A test query for an index: a user's vector, and the items that must not be in their list."""

    vector: np.ndarray
    hidden: np.ndarray

    def search(self, index: ItemIndex) -> Found:
        eligible = Eligible(ItemSets.single(self.hidden))
        return index.search(self.vector, DEFAULT_K, eligible.mask(0, index.size + 1))


def sample(numbers: np.ndarray, count: int = PROBES) -> np.ndarray:
    """Return up to `count` of `numbers`, chosen at random but the same in every call."""
    return np.random.default_rng(DEFAULT_SEED).permutation(numbers)[:count]


class RecallTest:
    """Measures an index's recall@10 against exact search. An item that ties with the tenth best counts as found."""

    def __init__(self, exact: ItemIndex, probes: list[Probe]) -> None:
        self.probes = probes
        self.best = [probe.search(exact)[1] for probe in probes]

    def recalls(self, index: ItemIndex) -> np.ndarray:
        """Return the recall of `index` for each probe."""
        recalls = np.ones(len(self.probes))
        for row, (probe, best) in enumerate(zip(self.probes, self.best, strict=True)):
            if len(best):
                scores = probe.search(index)[1]
                recalls[row] = np.count_nonzero(scores >= best[-1] - ROUNDING * np.abs(best).max()) / len(best)
        return recalls

    def calibrate(self, index: ApproximateIndex) -> float:
        """Set the lowest effort at which `index` reaches the target recall, and return its mean recall."""
        index.effort = index.least_effort
        while True:
            recalls = self.recalls(index)
            margin = _STANDARD_ERRORS * recalls.std() / np.sqrt(len(recalls))
            if recalls.mean() - margin >= TARGET_RECALL or index.effort >= index.full_effort:
                return float(recalls.mean())
            index.effort = ceil(index.effort * _EFFORT_STEP)


def indexed(vectors: np.ndarray, probes: Callable[[], list[Probe]], choice: IndexChoice) -> tuple[ItemVectors, float]:
    """Return the vectors with an index of the chosen kind, and the index's recall on the probes.

    An approximate index is built in a child process, because FAISS must not be loaded beside torch on macOS. `probes`
    is called only for such an index.
    """
    if choice == "flat" or (choice == "auto" and len(vectors) - 1 <= FLAT_UP_TO):
        return ItemVectors(vectors, "flat"), 1.0
    kind, serialised, recall = in_child_process(build_index, vectors, probes(), choice)
    return ItemVectors(vectors, kind, serialised), recall


def build_index(
    vectors: np.ndarray, probes: list[Probe], choice: IndexChoice
) -> tuple[IndexKind, np.ndarray | None, float]:
    """Build and calibrate an approximate index, and return its kind, its bytes and its recall.

    With `auto`, the result is a flat index, which has no bytes, if the approximate one would save too little work.
    """
    index = INDEXES["ivf" if choice == "auto" else choice](vectors)
    assert isinstance(index, ApproximateIndex)
    recall = RecallTest(ItemIndex(vectors), probes).calibrate(index)
    if choice == "auto" and index.effort > index.full_effort * _WORTHWHILE_SHARE:
        return "flat", None, 1.0
    return index.kind, index.serialise(), recall
