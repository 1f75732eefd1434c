"""An encoder that computes a user's vector as a sum over the items of their history."""

from dataclasses import dataclass

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.scorers.vectors import Encoder


@dataclass(frozen=True, eq=False)
class HistorySum(Encoder):
    """Adds up the rows of `table` for the distinct items of a history.

    A 1 is appended to the sum. In the dot product, it multiplies the bias in the last column of the item vectors.

    Attributes:
        table: What each item adds to the sum. Shape (item numbers, dimensions - 1).
        power: The sum is divided by the number of items, raised to this power.
    """

    table: np.ndarray
    power: float = 0.0

    def vectors(self, query: Query) -> np.ndarray:
        interactions = query.history.matrix(len(self.table))
        sums = (interactions @ self.table) / interactions.getnnz(axis=1).clip(min=1)[:, None] ** self.power
        return np.column_stack([sums, np.ones(len(sums))]).astype(np.float32)
