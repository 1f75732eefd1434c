"""Users' items in order, as one ragged array."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Histories:
    """Row `r` is `items[offsets[r]:offsets[r + 1]]`, oldest first. A missing rating is NaN."""

    offsets: np.ndarray
    items: np.ndarray
    ratings: np.ndarray

    @classmethod
    def of_users(cls, rows: pd.DataFrame, n_users: int) -> Self:
        """One history for each user number, from rows that are sorted by user."""
        offsets = np.searchsorted(rows["user"].to_numpy(), np.arange(n_users + 1))
        ratings = rows["rating"].to_numpy() if "rating" in rows else np.full(len(rows), np.nan)
        return cls(offsets, rows["item"].to_numpy(), ratings.astype(np.float32))

    @classmethod
    def single(cls, items: np.ndarray) -> Self:
        """One history without ratings."""
        return cls(np.array([0, len(items)]), items, np.full(len(items), np.nan, np.float32))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> np.ndarray:
        """The row of each entry of `items`."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: np.ndarray) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        positions = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        return type(self)(offsets, self.items[positions], self.ratings[positions])

    def latest(self, length: int) -> np.ndarray:
        """Each row's last `length` items, padded on the left with 0."""
        positions = self.offsets[1:, None] + np.arange(-length, 0)
        inside = positions >= self.offsets[:-1, None]
        latest = np.zeros(positions.shape, np.int64)
        latest[inside] = self.items[positions[inside]]
        return latest

    def matrix(self, n_items: int, values: np.ndarray | None = None) -> sparse.csr_matrix:
        """Rows by items, holding 1 or `values`."""
        values = np.ones(len(self.items), np.float32) if values is None else values
        # A copy, since SciPy sorts indices in place and that would scramble the order in time.
        matrix = sparse.csr_matrix((values, self.items, self.offsets), (len(self), n_items), copy=True)
        matrix.sort_indices()
        return matrix
