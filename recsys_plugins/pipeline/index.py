"""Search for the item vectors with the highest inner product, with FAISS. Ties are broken as in `core.ranking`.

Item number 0 is padding and is left out of every index. So an item's number is its FAISS row plus one, and the row -1,
by which FAISS means "no result", becomes padding.
"""

from functools import cache
from importlib import import_module
from math import ceil, isqrt, sqrt
from typing import Any, ClassVar, Literal

import numpy as np

from recsys_plugins.core.ranking import Found, best_of
from recsys_plugins.settings import DEFAULT_K

IndexKind = Literal["flat", "ivf", "hnsw"]

# An approximate index first fetches this many items for each one wanted, since some will not be eligible.
_OVERFETCH = 3
# If a search has not fetched enough items, it is repeated for this many times as many.
_RETRY_GROWTH = 4


@cache
def _faiss() -> Any:
    """Import FAISS when it is first needed. On macOS, a process that uses both FAISS and torch is known to abort."""
    return import_module("faiss")


class ItemIndex:
    """An exact index, which compares a query with every item. It searches the given array, and keeps no copy in FAISS.

    Args:
        vectors: A row for each item number, including the padding row 0.
    """

    kind: ClassVar[IndexKind] = "flat"

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = np.ascontiguousarray(vectors[1:], np.float32)
        self.size, self.dimensions = self.vectors.shape

    def search(self, vector: np.ndarray, k: int, eligible: np.ndarray) -> Found:
        """Find the items whose vectors have the highest inner product with `vector`.

        Args:
            vector: The query, of shape (dimensions,).
            k: How many items to find.
            eligible: A mask by item number of the items that may be returned. It must be False for padding.

        Returns:
            The numbers and scores of the best k eligible items, the best first, or of all if there are fewer.
        """
        return self.search_exactly(vector, k, eligible)

    def search_exactly(self, vector: np.ndarray, k: int, eligible: np.ndarray) -> Found:
        """Search like `search`, but always compare the query with every eligible item."""
        faiss, vector = _faiss(), np.ascontiguousarray(vector, np.float32)
        bitmap = np.packbits(eligible[1:], bitorder="little")
        selector, pointer = faiss.IDSelectorBitmap(bitmap), faiss.swig_ptr
        # One extra item shows whether the k-th score is tied with later ones. All tied items are needed to break a tie.
        wanted = k + 1
        while True:
            count = min(wanted, self.size)
            scores, rows = np.empty(count, np.float32), np.empty(count, np.int64)
            shape = self.dimensions, 1, self.size, count
            faiss.knn_inner_product(
                pointer(vector), pointer(self.vectors), *shape, pointer(scores), pointer(rows), selector
            )
            if wanted >= self.size or rows[-1] < 0:
                return best_of(rows[rows >= 0] + 1, scores[rows >= 0], k)
            if scores[k - 1] > scores[-1]:
                return best_of(rows + 1, scores, k)
            wanted *= _RETRY_GROWTH

    def serialise(self) -> np.ndarray:
        """Return the index as the bytes of a FAISS index file."""
        index = _faiss().IndexFlatIP(self.dimensions)
        index.add(self.vectors)
        return _faiss().serialize_index(index)


class ApproximateIndex(ItemIndex):
    """An index that compares a query with only some of the items. It may miss an item, but its scores are exact.

    If too few of the items found are eligible, the search is widened, and in the end becomes an exact search.

    Attributes:
        effort: How widely a search for ten items looks, in the unit of the subclass. It is saved with the index.
        least_effort: The lowest effort that is worth trying.
    """

    effort: int
    least_effort = 1

    def __init__(self, vectors: np.ndarray, serialised: np.ndarray | None = None) -> None:
        """Build an index of `vectors`, or load it from the bytes that `serialise` returned."""
        super().__init__(vectors)
        if serialised is None:
            self.index = self._empty_index()
            self.index.add(self.vectors)
        else:
            # FAISS reads from these bytes without copying them, so they must be kept alive.
            self._serialised, faiss = serialised, _faiss()
            self.index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(serialised), len(serialised)))

    def _empty_index(self) -> Any:
        """Return a FAISS index that is ready for the vectors to be added."""
        raise NotImplementedError

    def serialise(self) -> np.ndarray:
        return _faiss().serialize_index(self.index)

    @property
    def full_effort(self) -> int:
        """The effort at which an exact search is used instead."""
        raise NotImplementedError

    def search(self, vector: np.ndarray, k: int, eligible: np.ndarray) -> Found:
        wanted = _OVERFETCH * max(k, DEFAULT_K)
        while (effort := self._effort_for(wanted)) < self.full_effort and wanted < self.size:
            scores, rows = self.index.search(vector[None], wanted, params=self._parameters(effort))
            kept = eligible[rows[0] + 1]
            # The last third of the results is unreliable, since worse items there replace any that the search missed.
            # So the results are accepted only if k eligible items come before that third.
            if np.count_nonzero(kept[: wanted - wanted // _OVERFETCH]) >= k:
                return best_of(rows[0][kept] + 1, scores[0][kept], k)
            wanted *= _RETRY_GROWTH
        return self.search_exactly(vector, k, eligible)

    def _effort_for(self, wanted: int) -> int:
        """Return the effort for fetching this many items. It grows with the square root of their number."""
        return ceil(self.effort * sqrt(wanted / (_OVERFETCH * DEFAULT_K)))

    def _parameters(self, effort: int) -> Any:
        """Return FAISS's parameters for a search with this effort."""
        raise NotImplementedError


class IvfIndex(ApproximateIndex):
    """An index that groups items into clusters. Its effort is `nprobe`, the number of clusters that are scanned."""

    kind = "ivf"
    # The number of clusters is this multiple of the square root of the number of items.
    _CLUSTERS_PER_ROOT = 4
    _TRAINING_ITEMS_PER_CLUSTER = 64

    def _empty_index(self) -> Any:
        clusters = min(self._CLUSTERS_PER_ROOT * isqrt(self.size), self.size)
        index = _faiss().index_factory(self.dimensions, f"IVF{clusters},Flat", _faiss().METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, self._TRAINING_ITEMS_PER_CLUSTER
        index.train(self.vectors)
        return index

    @property
    def effort(self) -> int:
        return self.index.nprobe

    @effort.setter
    def effort(self, effort: int) -> None:
        self.index.nprobe = effort

    @property
    def full_effort(self) -> int:
        return self.index.nlist

    def _parameters(self, effort: int) -> Any:
        return _faiss().SearchParametersIVF(nprobe=effort)


class HnswIndex(ApproximateIndex):
    """An index that links items to their neighbours. Its effort is `efSearch`, the number of candidates it keeps."""

    kind = "hnsw"
    least_effort = _OVERFETCH * DEFAULT_K
    _LINKS = 24
    _BUILD_EFFORT = 64
    _MAX_EFFORT = 4096

    def _empty_index(self) -> Any:
        index = _faiss().IndexHNSWFlat(self.dimensions, self._LINKS, _faiss().METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = self._BUILD_EFFORT
        return index

    @property
    def effort(self) -> int:
        return self.index.hnsw.efSearch

    @effort.setter
    def effort(self, effort: int) -> None:
        self.index.hnsw.efSearch = effort

    @property
    def full_effort(self) -> int:
        return min(self.size, self._MAX_EFFORT)

    def _effort_for(self, wanted: int) -> int:
        return max(super()._effort_for(wanted), wanted)

    def _parameters(self, effort: int) -> Any:
        return _faiss().SearchParametersHNSW(efSearch=effort)


INDEXES: dict[IndexKind, type[ItemIndex]] = {index.kind: index for index in (ItemIndex, IvfIndex, HnswIndex)}


def open_index(kind: IndexKind, vectors: np.ndarray, serialised: np.ndarray | None) -> ItemIndex:
    """Return an index of this kind. An approximate index is loaded from `serialised`, or built if that is None."""
    index_class = INDEXES[kind]
    return index_class(vectors, serialised) if issubclass(index_class, ApproximateIndex) else index_class(vectors)


def vectors_in(serialised: np.ndarray) -> np.ndarray:
    """Return the vectors that a serialised index holds, with a row for each item number."""
    index = _faiss().deserialize_index(serialised)
    return np.pad(index.reconstruct_n(0, index.ntotal), ((1, 0), (0, 0)))
