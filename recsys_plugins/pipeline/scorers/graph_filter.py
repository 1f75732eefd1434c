"""Scores that spread a history over the graph of users and items, without any item-to-item matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.scorers.base import Contributions, Scorer


@dataclass(frozen=True, eq=False)
class GraphFilterScorer(Scorer):
    """Scores items by `(history * history_weights) @ F * item_weights + bias`, where a history holds ones and zeros.

    The filter `F` is `graph @ graph.T + (patterns * gains) @ patterns.T`. It has a cell for each pair of items, so it
    is never formed. The history is multiplied with its factors, one after another. All arrays are float32.

    Attributes:
        graph: The weighted edges between items and users. Shape (item numbers, user numbers).
        patterns: The leading left singular vectors of `graph`. Shape (item numbers, rank).
        gains: What the filter adds to the eigenvalue of each pattern. Shape (rank,).
        history_weights: How much each item counts in a history. Shape (item numbers,).
        item_weights: A factor on each item's score. Shape (item numbers,).
        bias: Added to every user's scores. Shape (item numbers,).
    """

    form = "a filter on the graph of users and items"

    graph: sparse.csr_matrix
    patterns: np.ndarray
    gains: np.ndarray
    history_weights: np.ndarray
    item_weights: np.ndarray
    bias: np.ndarray

    def scores(self, query: Query) -> np.ndarray:
        history = self._weighted_history(query)
        scores = (history @ self.patterns * self.gains) @ self.patterns.T
        # The step to the users touches few edges, but the step back touches most. That one is fastest on a dense block
        # with a column for each history, because each edge is then read once for all of them.
        reached_users = (history @ self.graph).toarray(order="F").T
        scores += (self.graph @ reached_users).T
        scores *= self.item_weights
        scores += self.bias
        return scores

    def contributions(self, query: Query, items: np.ndarray) -> Contributions:
        history = self._weighted_history(query)
        through_users = (self.graph[history.indices] @ self.graph[items].T).toarray()
        through_patterns = (self.patterns[history.indices] * self.gains) @ self.patterns[items].T
        terms = history.data[:, None] * (through_users + through_patterns) * self.item_weights[items]
        return Contributions("items", history.indices, terms)

    def _weighted_history(self, query: Query) -> sparse.csr_matrix:
        history = query.history.matrix(self.graph.shape[0])
        history.data = self.history_weights[history.indices]
        return history
