"""Which items a model holds to be alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.neighbours import Neighbours
from recsys_plugins.pipeline.scorers.vectors import ItemVectors

SHARED_USERS = "the cosine of their interactions: the same users chose them"

_NO_DIRECTION = 1e-5


@dataclass(frozen=True, eq=False)
class Similarity:
    """A measure of how alike two items are. `basis` completes the sentence "Similar by ..."."""

    basis: str

    def to(self, item: int) -> np.ndarray:
        """How like `item` each item is, by item number. Only an item above zero counts as similar."""
        raise NotImplementedError

    def best(self, item: int, k: int, eligible: Eligible) -> Lists:
        """One row: the eligible items with the highest scores, whether or not those are above zero."""
        return eligible.best(self.to(item)[None], k)


@dataclass(frozen=True, eq=False)
class VectorSimilarity(Similarity):
    """The cosine of vectors, which `units` holds at unit length."""

    units: ItemVectors

    def to(self, item: int) -> np.ndarray:
        return self.units.vectors @ self.units.vectors[item]

    def best(self, item: int, k: int, eligible: Eligible) -> Lists:
        return self.units.best(self.units.vectors[item, None], k, eligible)


@dataclass(frozen=True, eq=False)
class MatrixSimilarity(Similarity):
    """Row `i` of `matrix`, dense or CSR, says how like item `i` each item is."""

    matrix: sparse.csr_matrix | np.ndarray

    def to(self, item: int) -> np.ndarray:
        row = self.matrix[item]
        return np.asarray(row if isinstance(row, np.ndarray) else row.toarray()).ravel()


@dataclass(frozen=True, eq=False)
class InteractionSimilarity(Similarity):
    """The shrunk cosine between columns of `interactions`, of shape (user numbers, item numbers), found when asked."""

    interactions: sparse.csr_matrix
    shrink: float

    def to(self, item: int) -> np.ndarray:
        return next(self._items.blocks(self._items.rows[[item]], np.array([item]))).toarray()[0]

    @cached_property
    def _items(self) -> Neighbours:
        return Neighbours(self.interactions.T.tocsr(), None, self.shrink)


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    """A vector too short to have a direction becomes zero, and so is like nothing."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > _NO_DIRECTION, lengths, np.inf)
