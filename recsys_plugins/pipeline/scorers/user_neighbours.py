"""A scorer that recommends the items of the users whose interactions are most similar to the history."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.sparse_products import dense_product
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import Contributions, Scorer
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights
from recsys_plugins.pipeline.scorers.neighbours import Neighbours
from recsys_plugins.pipeline.scorers.sparse_sums import SparseSums


@dataclass(frozen=True, eq=False)
class UserNeighbourScorer(Scorer):
    """Scores items by the mean of the neighbours' interactions, weighted by similarity, plus `bias`.

    Attributes:
        interactions: The training events, weighted by `weights`. Shape (user numbers, item numbers).
        weights: How much each event of a history counts.
        k: The number of neighbours, or None for all.
        shrink: Lowers similarities that rest on few interactions.
        bias: Added to every user's scores. Shape (item numbers,).
    """

    form = "similar users"

    interactions: sparse.csr_matrix
    weights: HistoryWeights
    k: int | None
    shrink: float
    bias: np.ndarray

    def scores(self, query: Query) -> np.ndarray:
        return np.concatenate([dense_product(block, self.interactions) for block in self._shares(query)]) + self.bias

    @property
    def needs_dense_rows(self) -> bool:
        return False

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        return self._sums.best(sparse.vstack(list(self._shares(query)), "csr"), k, eligible)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions:
        return Contributions.of_product("users", next(self._shares(query)), self.interactions, items)

    @cached_property
    def _sums(self) -> SparseSums:
        return SparseSums(self.interactions, self.bias)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.interactions, self.k, self.shrink)

    def _shares(self, query: Query) -> Iterator[sparse.csr_matrix]:
        """Yield each neighbour's share of the total similarity, for a block of the query's rows at a time."""
        strengths = self.weights.matrix(query.history, self.interactions.shape[1])
        users = [user or self._same_user(strengths[row].indices) for row, user in enumerate(query.users.tolist())]
        for block in self._neighbours.blocks(strengths, np.array(users)):
            totals = abs(block).sum(axis=1).A1
            block.data /= np.repeat(totals, np.diff(block.indptr))
            yield block

    def _same_user(self, items: np.ndarray) -> int:
        """Return the trained user whom an anonymous history seems to belong to, or 0 if there is none.

        A user must not be counted as their own neighbour, even when they do not give their id. Training may lack a
        user's latest events, so a user matches who has at least half of these items and no others.
        """
        users, shared = np.unique(self._neighbours.columns[items].indices, return_counts=True)
        shared[(shared < np.diff(self.interactions.indptr)[users]) | (2 * shared < len(items))] = 0
        return int(users[shared.argmax()]) if shared.any() else 0
