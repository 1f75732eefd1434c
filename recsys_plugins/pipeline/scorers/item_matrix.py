"""Scores that are a weighted sum of rows of an item-to-item matrix, one row for each item of the history."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.sparse_products import dense_product
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import LAST_RESORT, Contributions, Scorer
from recsys_plugins.pipeline.scorers.sparse_sums import SparseSums
from recsys_plugins.settings import Settings

Strength = Literal["damped", "raw", "binary"]


class HistoryWeights(Settings):
    """How much each event of a history counts. By default, all count 1."""

    strength: Strength = Field("binary", description="What an event's rating becomes: 1, itself, or a damped form.")
    usual_rating: float = Field(1.0, description="Replaces a missing rating. Damping maps it to a weight of 1.")
    mean_centring: bool = Field(False, description="Subtract each user's mean strength.")
    window: PositiveInt | None = Field(None, description="Count only this many of the latest events.")
    decay: float = Field(1.0, gt=0, le=1, description="An event's weight relative to the next event's.")

    def matrix(self, histories: Histories, n_items: int) -> sparse.csr_matrix:
        """Weigh the items of each history.

        Args:
            histories: The events of each row, such as `query.history`.
            n_items: The number of item numbers, including the padding item.

        Returns:
            A sparse matrix of weights, of shape (rows, n_items).
        """
        if self.window and histories.lengths.max(initial=0) > self.window:
            ends = histories.offsets[1:]
            histories = histories.between(np.maximum(histories.offsets[:-1], ends - self.window), ends)
        return histories.matrix(n_items, self.values(histories))

    def values(self, histories: Histories) -> np.ndarray:
        """Return the weight of each event as float32, without applying `window`. Shape (events,)."""
        values = self._strengths(histories)
        if self.decay < 1:
            later_events = np.repeat(histories.offsets[1:] - 1, histories.lengths) - np.arange(len(values))
            values = values * (self.decay ** np.arange(histories.lengths.max(initial=0)))[later_events]
        return values.astype(np.float32, copy=False)

    def _strengths(self, histories: Histories) -> np.ndarray:
        """Return the weight that each event gets from its rating, before any decay."""
        if self.strength == "binary":
            values = np.ones(len(histories.items), np.float32)
        else:
            values = np.nan_to_num(histories.ratings, nan=self.usual_rating)
        if self.strength == "damped":
            # A rating of 0 gives 0.5, the usual rating 1, and no rating 1.5 or more, so a huge count cannot dominate.
            values = 1.5 - self.usual_rating / (values.clip(min=0) + self.usual_rating)
        if self.mean_centring:
            owners = histories.owners
            means = np.bincount(owners, values, len(histories)) / histories.lengths.clip(min=1)
            # A history without any rating is not centred, because all its weights would become 0.
            rated = np.bincount(owners, ~np.isnan(histories.ratings), len(histories)) > 0
            values = values - (means * rated)[owners]
        return values


@dataclass(frozen=True, eq=False)
class ItemMatrixScorer(Scorer):
    """Scores items by `weights(history) @ matrix + bias`.

    Attributes:
        matrix: A dense or CSR matrix of shape (item numbers, item numbers). Row `i` holds what item `i` in a history
            adds to the score of each item.
        weights: How much each event of the history counts.
        bias: Added to every user's scores, if given. Shape (item numbers,).
    """

    form = "an item-to-item matrix"

    matrix: sparse.csr_matrix | np.ndarray
    weights: HistoryWeights = field(default_factory=HistoryWeights)
    bias: np.ndarray | None = None

    def scores(self, query: Query) -> np.ndarray:
        scores = dense_product(self.weights.matrix(query.history, self.matrix.shape[0]), self.matrix)
        return scores if self.bias is None else scores + self.bias

    @property
    def needs_dense_rows(self) -> bool:
        # A subclass that replaces `scores` may compute something other than this sum.
        return not isinstance(self.matrix, sparse.csr_matrix) or type(self).scores is not ItemMatrixScorer.scores

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        if self.needs_dense_rows:
            return super().best(query, k, eligible)
        return self._sums.best(self.weights.matrix(query.history, self.matrix.shape[0]), k, eligible)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions:
        weights = self.weights.matrix(query.history, self.matrix.shape[0])
        return Contributions.of_product("items", weights, self.matrix, items)

    @cached_property
    def _sums(self) -> SparseSums:
        return SparseSums(self.matrix, self.bias)


def popularity_bias(counts: np.ndarray) -> np.ndarray:
    """Make a bias that orders the items which score 0 by popularity, and is too small to move any other item.

    Args:
        counts: Each item's number of interactions. Shape (item numbers,).

    Returns:
        An array of the same shape, to use as the `bias` of an `ItemMatrixScorer`.
    """
    return counts * (LAST_RESORT / counts.max())
