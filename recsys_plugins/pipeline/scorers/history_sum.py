"""A user's vector as a sum over their items."""

from dataclasses import dataclass

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.scorers.vectors import Encoder


@dataclass(frozen=True, eq=False)
class HistorySum(Encoder):
    """The sum of the rows of the history's distinct items, and then a 1, which meets the items' bias.

    Attributes:
        table: Shape (item numbers, dimensions - 1).
        power: The sum is divided by the number of items to this power.
    """

    table: np.ndarray
    power: float = 0.0

    def vectors(self, query: Query) -> np.ndarray:
        had = query.history.matrix(len(self.table))
        sums = (had @ self.table) / had.getnnz(axis=1).clip(min=1)[:, None] ** self.power
        return np.column_stack([sums, np.ones(len(sums))]).astype(np.float32)
