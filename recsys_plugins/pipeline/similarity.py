"""Measures of similarity between items. A plugin's `similarity_measure()` may return one of them.

Items are given by their numbers. Number 0 is padding, so every array by item number has a row 0 that is no item.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.neighbours import Neighbours
from recsys_plugins.pipeline.scorers.vectors import ItemVectors

# The `basis` of a similarity that compares the sets of users who interacted with two items.
SHARED_USERS = "the cosine of their interactions: the same users chose them"

_MIN_LENGTH = 1e-5


@dataclass(frozen=True, eq=False)
class Similarity:
    """The base class of the measures. A subclass implements `to`.

    Args:
        basis: A phrase that tells users what is measured. It completes the sentence "Similar by ...".
    """

    basis: str

    def to(self, item: int) -> np.ndarray:
        """Compute how similar every item is to one item.

        Args:
            item: The item's number.

        Returns:
            An array of shape (item numbers,), in which higher means more similar. Only items with a value above zero
            are shown to users as similar.
        """
        raise NotImplementedError

    def best(self, item: int, k: int, eligible: Eligible) -> Lists:
        """Find the eligible items that are most similar to one item.

        Args:
            item: The item's number.
            k: How many items to find.
            eligible: The items that may be listed, as filters for a single row.

        Returns:
            A single list, the most similar item first. It may include items whose similarity is zero or less.
        """
        return eligible.best(self.to(item)[None], k)


@dataclass(frozen=True, eq=False)
class VectorSimilarity(Similarity):
    """The cosine similarity of item vectors, such as embeddings.

    Args:
        basis: A phrase that completes the sentence "Similar by ...".
        units: The vectors, already scaled to length 1, as in `ItemVectors(unit_vectors(embeddings))`.
    """

    units: ItemVectors

    def to(self, item: int) -> np.ndarray:
        return self.units.vectors @ self.units.vectors[item]

    def best(self, item: int, k: int, eligible: Eligible) -> Lists:
        return self.units.best(self.units.vectors[item, None], k, eligible)


@dataclass(frozen=True, eq=False)
class MatrixSimilarity(Similarity):
    """Similarities that are looked up in a precomputed matrix.

    Args:
        basis: A phrase that completes the sentence "Similar by ...".
        matrix: A dense or CSR matrix of shape (item numbers, item numbers). Row `i` holds the similarity of every item
            to item `i`.
    """

    matrix: sparse.csr_matrix | np.ndarray

    def to(self, item: int) -> np.ndarray:
        row = self.matrix[item]
        return np.asarray(row if isinstance(row, np.ndarray) else row.toarray()).ravel()


@dataclass(frozen=True, eq=False)
class InteractionSimilarity(Similarity):
    """The cosine similarity of two items' interactions. It is computed on request, so no item matrix is stored.

    Args:
        basis: A phrase that completes the sentence "Similar by ...".
        interactions: A CSR matrix of shape (user numbers, item numbers), whose columns are compared.
        shrink: A number that is added to the cosine's denominator. It lowers the similarity of items with few users.
    """

    interactions: sparse.csr_matrix
    shrink: float

    def to(self, item: int) -> np.ndarray:
        return next(self._item_neighbours.blocks(self._item_neighbours.rows[[item]], np.array([item]))).toarray()[0]

    @cached_property
    def _item_neighbours(self) -> Neighbours:
        return Neighbours(self.interactions.T.tocsr(), None, self.shrink)


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to length 1, so that their inner products are cosines.

    Args:
        vectors: A matrix with one vector in each row.

    Returns:
        A new matrix of the same shape. A vector whose length is nearly zero becomes zero, and so is similar to nothing.
    """
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > _MIN_LENGTH, lengths, np.inf)
