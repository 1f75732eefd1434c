"""What a model can show for its scores."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import sparse

# The weight of popularity where a model has nothing else to go by. It is lost in the rounding of any other score.
LAST_RESORT = 1e-12
_NO_DIRECTION = 1e-5


@dataclass(frozen=True, eq=False)
class Contributions:
    """`terms[r, c]` is what the history item or the neighbour `numbers[r]` adds to the score of item `c`."""

    of: Literal["items", "users"]
    numbers: np.ndarray
    terms: np.ndarray

    @classmethod
    def of_product(
        cls,
        of: Literal["items", "users"],
        row: sparse.csr_matrix,
        matrix: sparse.csr_matrix | np.ndarray,
        items: np.ndarray,
    ) -> Self:
        """The terms of `(row @ matrix)[0, items]`."""
        chosen = sparse.csr_matrix(matrix[np.ix_(row.indices, items)]).toarray()
        return cls(of, row.indices, row.data[:, None] * chosen)


@dataclass(frozen=True, eq=False)
class Similarities:
    """By item number. Only an item above zero counts as similar."""

    scores: np.ndarray
    basis: str  # completes "Similar by ..."


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    """A vector too short to have a direction becomes zero, and so is like nothing."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > _NO_DIRECTION, lengths, np.inf)
