"""Inner-product search in FAISS, by the rules of `evaluation.ranking`.

Padding is left out of every index, so FAISS's row is the item number less one, and its "no result" is padding.
"""

from importlib import import_module
from math import ceil, isqrt, sqrt
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from recsys_plugins.errors import UserError
from recsys_plugins.retrieval.settings import IndexKind
from recsys_plugins.settings import DEFAULT_K

# FAISS's type stubs lack the arguments that its Python layer adds.
faiss: Any = import_module("faiss")

# Item numbers, best first, and their scores.
Found = tuple[np.ndarray, np.ndarray]

NOTHING = np.zeros(0, np.int32)

# An approximate index first fetches this many items for each one wanted, since some will be hidden.
_SPARE = 3
_WIDEN = 4


class ItemIndex:
    """Exact search of all items."""

    kind: ClassVar[IndexKind] = "flat"

    def __init__(self, index: Any) -> None:
        self.index, self.size = index, index.ntotal

    @classmethod
    def build(cls, item_vectors: np.ndarray) -> "ItemIndex":
        """From one row for each item number."""
        vectors = np.ascontiguousarray(item_vectors[1:], np.float32)
        require_finite(vectors)
        index = cls._empty(vectors)
        index.add(vectors)
        return cls(index)

    @staticmethod
    def _empty(vectors: np.ndarray) -> Any:
        return faiss.IndexFlatIP(vectors.shape[1])

    def search(self, vector: np.ndarray, k: int, hidden: np.ndarray = NOTHING) -> Found:
        """The best min(k, eligible) items."""
        visible = self._visible(hidden)
        bitmap = np.packbits(visible[1:], bitorder="little")
        selector = faiss.IDSelectorBitmap(bitmap)
        # One more than needed shows whether a tie runs across the cut.
        wanted = k + 1
        while True:
            scores, rows = self._scan(vector[None], min(wanted, self.size), selector)
            items, scores = rows[0] + 1, scores[0]
            if wanted >= self.size or not items[-1]:
                return best_of(items[items > 0], scores[items > 0], k)
            if scores[k - 1] > scores[-1]:
                return best_of(items, scores, k)
            wanted *= _WIDEN

    def search_among(self, vector: np.ndarray, k: int, items: np.ndarray) -> Found:
        """The best of these distinct items. Exact in every kind of index."""
        return best_of(items, np.einsum("ij,j", self.vectors(items), vector), k)

    def vectors(self, items: np.ndarray) -> np.ndarray:
        return self.index.reconstruct_batch(items - 1)

    def serialise(self) -> np.ndarray:
        return faiss.serialize_index(self.index)

    def save(self, path: Path) -> None:
        # By way of bytes, since FAISS cannot open every path that Python can.
        self.serialise().tofile(path)

    def _visible(self, hidden: np.ndarray) -> np.ndarray:
        visible = np.ones(self.size + 1, bool)
        visible[0] = visible[hidden] = False
        return visible

    def _scan(self, vectors: np.ndarray, count: int, selector: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.index.search(vectors, count, params=faiss.SearchParameters(sel=selector))


class ApproximateIndex(ItemIndex):
    """Looks at part of the items, and further for a user whose best ones are hidden. Scores are exact."""

    least_effort = 1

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

    def search(self, vector: np.ndarray, k: int, hidden: np.ndarray = NOTHING) -> Found:
        visible = self._visible(hidden)
        wanted = _SPARE * max(k, DEFAULT_K)
        while (effort := self._effort_for(wanted)) < self.full_effort and wanted < self.size:
            scores, rows = self.index.search(vector[None], wanted, params=self._parameters(effort))
            kept = visible[rows[0] + 1]
            # The end of what was fetched is where poorer items stand in for those that the search missed.
            if np.count_nonzero(kept[: wanted - wanted // _SPARE]) >= k:
                return best_of(rows[0][kept] + 1, scores[0][kept], k)
            wanted *= _WIDEN
        return super().search(vector, k, hidden)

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
        index = faiss.index_factory(dimensions, f"IVF{clusters},Flat", faiss.METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, IvfIndex._TRAINING_ITEMS_PER_CLUSTER
        index.train(vectors)
        index.make_direct_map()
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
        return faiss.SearchParametersIVF(nprobe=effort)

    def _scan(self, vectors: np.ndarray, count: int, selector: Any) -> tuple[np.ndarray, np.ndarray]:
        everywhere = faiss.SearchParametersIVF(sel=selector, nprobe=self.index.nlist)
        return self.index.search(vectors, count, params=everywhere)


class HnswIndex(ApproximateIndex):
    """Items in a graph of neighbours. The effort is `efSearch`, the number of candidates that are kept."""

    kind = "hnsw"
    least_effort = _SPARE * DEFAULT_K
    _LINKS = 24
    _BUILD_EFFORT = 64
    _MOST_EFFORT = 4096

    @staticmethod
    def _empty(vectors: np.ndarray) -> Any:
        index = faiss.IndexHNSWFlat(vectors.shape[1], HnswIndex._LINKS, faiss.METRIC_INNER_PRODUCT)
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
        return faiss.SearchParametersHNSW(efSearch=effort)

    def _scan(self, vectors: np.ndarray, count: int, selector: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.index.storage.search(vectors, count, params=faiss.SearchParameters(sel=selector))


INDEXES: dict[IndexKind, type[ItemIndex]] = {index.kind: index for index in (ItemIndex, IvfIndex, HnswIndex)}


def load_index(path: Path, kind: IndexKind) -> ItemIndex:
    return INDEXES[kind](faiss.deserialize_index(np.fromfile(path, np.uint8)))


def best_of(items: np.ndarray, scores: np.ndarray, k: int) -> Found:
    """A tie goes to the lower item number."""
    best = np.lexsort((items, -scores))[:k]
    return items[best], scores[best]


def require_finite(vectors: np.ndarray) -> None:
    """FAISS would silently leave such items out."""
    if not np.isfinite(vectors).all():
        raise UserError("The model has vectors that are not finite. If training diverged, lower its learning_rate.")
