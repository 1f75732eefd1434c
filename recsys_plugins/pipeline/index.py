"""Inner-product search in FAISS, by the rules of `core.ranking`.

Padding is left out of every index, so FAISS's row is the item number less one, and its "no result" is padding.
"""

from functools import cache
from importlib import import_module
from math import ceil, isqrt, sqrt
from typing import Any, ClassVar, Literal

import numpy as np

from recsys_plugins.core.ranking import Found, best_of
from recsys_plugins.settings import DEFAULT_K

IndexKind = Literal["flat", "ivf", "hnsw"]

# An approximate index first fetches this many items for each one wanted, since some will be hidden.
_SPARE = 3
_WIDEN = 4


@cache
def _faiss() -> Any:
    """Imported on first use: on macOS, a process that uses both FAISS and torch is known to abort."""
    return import_module("faiss")


class ItemIndex:
    """Exact search of all items, in the vectors' own memory. `vectors` has one row for each item number."""

    kind: ClassVar[IndexKind] = "flat"

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = np.ascontiguousarray(vectors[1:], np.float32)
        self.size, self.dimensions = self.vectors.shape

    def search(self, vector: np.ndarray, k: int, eligible: np.ndarray) -> Found:
        """The best min(k, eligible) items. `eligible` is a mask by item number, and False for padding."""
        return self.search_exactly(vector, k, eligible)

    def search_exactly(self, vector: np.ndarray, k: int, eligible: np.ndarray) -> Found:
        faiss, vector = _faiss(), np.ascontiguousarray(vector, np.float32)
        bitmap = np.packbits(eligible[1:], bitorder="little")
        selector, pointer = faiss.IDSelectorBitmap(bitmap), faiss.swig_ptr
        # One more than needed shows whether a tie runs across the cut.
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
            wanted *= _WIDEN

    def serialise(self) -> np.ndarray:
        """The bytes of a FAISS index file."""
        index = _faiss().IndexFlatIP(self.dimensions)
        index.add(self.vectors)
        return _faiss().serialize_index(index)


class ApproximateIndex(ItemIndex):
    """Looks at part of the items, and further for a user whose best ones are hidden. Scores are exact."""

    least_effort = 1

    def __init__(self, vectors: np.ndarray, serialised: np.ndarray | None = None) -> None:
        """Builds the index, unless `serialised` holds one."""
        super().__init__(vectors)
        if serialised is None:
            self.index = self._empty(self.vectors)
            self.index.add(self.vectors)
        else:
            self._serialised, faiss = serialised, _faiss()  # the index reads its vectors from there, without a copy
            self.index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(serialised), len(serialised)))

    @staticmethod
    def _empty(vectors: np.ndarray) -> Any:
        raise NotImplementedError

    def serialise(self) -> np.ndarray:
        return _faiss().serialize_index(self.index)

    @property
    def effort(self) -> int:
        """How far a search for ten items looks. It is saved with the index."""
        raise NotImplementedError

    @effort.setter
    def effort(self, effort: int) -> None:
        raise NotImplementedError

    @property
    def full_effort(self) -> int:
        """From here on, a search is exact."""
        raise NotImplementedError

    def search(self, vector: np.ndarray, k: int, eligible: np.ndarray) -> Found:
        wanted = _SPARE * max(k, DEFAULT_K)
        while (effort := self._effort_for(wanted)) < self.full_effort and wanted < self.size:
            scores, rows = self.index.search(vector[None], wanted, params=self._parameters(effort))
            kept = eligible[rows[0] + 1]
            # The end of what was fetched is where poorer items stand in for those that the search missed.
            if np.count_nonzero(kept[: wanted - wanted // _SPARE]) >= k:
                return best_of(rows[0][kept] + 1, scores[0][kept], k)
            wanted *= _WIDEN
        return self.search_exactly(vector, k, eligible)

    def _effort_for(self, wanted: int) -> int:
        return ceil(self.effort * sqrt(wanted / (_SPARE * DEFAULT_K)))

    def _parameters(self, effort: int) -> Any:
        raise NotImplementedError


class IvfIndex(ApproximateIndex):
    """Items in clusters. The effort is `nprobe`, the number of clusters that are scanned."""

    kind = "ivf"
    _CLUSTERS_PER_ROOT = 4
    _TRAINING_ITEMS_PER_CLUSTER = 64

    @staticmethod
    def _empty(vectors: np.ndarray) -> Any:
        count, dimensions = vectors.shape
        clusters = min(IvfIndex._CLUSTERS_PER_ROOT * isqrt(count), count)
        index = _faiss().index_factory(dimensions, f"IVF{clusters},Flat", _faiss().METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, IvfIndex._TRAINING_ITEMS_PER_CLUSTER
        index.train(vectors)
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
    """Items in a graph of neighbours. The effort is `efSearch`, the number of candidates that are kept."""

    kind = "hnsw"
    least_effort = _SPARE * DEFAULT_K
    _LINKS = 24
    _BUILD_EFFORT = 64
    _MOST_EFFORT = 4096

    @staticmethod
    def _empty(vectors: np.ndarray) -> Any:
        index = _faiss().IndexHNSWFlat(vectors.shape[1], HnswIndex._LINKS, _faiss().METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = HnswIndex._BUILD_EFFORT
        return index

    @property
    def effort(self) -> int:
        return self.index.hnsw.efSearch

    @effort.setter
    def effort(self, effort: int) -> None:
        self.index.hnsw.efSearch = effort

    @property
    def full_effort(self) -> int:
        return min(self.size, self._MOST_EFFORT)

    def _effort_for(self, wanted: int) -> int:
        return max(super()._effort_for(wanted), wanted)

    def _parameters(self, effort: int) -> Any:
        return _faiss().SearchParametersHNSW(efSearch=effort)


INDEXES: dict[IndexKind, type[ItemIndex]] = {index.kind: index for index in (ItemIndex, IvfIndex, HnswIndex)}


def open_index(kind: IndexKind, vectors: np.ndarray, serialised: np.ndarray | None) -> ItemIndex:
    index_class = INDEXES[kind]
    return index_class(vectors, serialised) if issubclass(index_class, ApproximateIndex) else index_class(vectors)


def vectors_in(serialised: np.ndarray) -> np.ndarray:
    """The vectors that an index holds, with one row for each item number."""
    index = _faiss().deserialize_index(serialised)
    return np.pad(index.reconstruct_n(0, index.ntotal), ((1, 0), (0, 0)))
