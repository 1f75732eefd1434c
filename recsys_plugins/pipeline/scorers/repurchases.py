"""A scorer that recommends the items which a user has bought before."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.answers import Explanation, explanation
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.scorers.sparse_sums import SparseSums


@dataclass(frozen=True, eq=False)
class Repurchases(Scorer):
    """Scores an item by the user's earlier events with it, of which recent ones count more, plus its popularity.

    Attributes:
        half_life: The age at which an event counts half. Ages are measured back from the history's latest event.
        item_weights: What one new event adds to each item's score. Shape (item numbers,).
        popularity: The counts that order the items which the user has never bought.
        popularity_scale: The factor by which those counts are multiplied before they are added.
        only_purchases: Whether every event is a purchase, so that explanations can call it one.
    """

    form = "counts of earlier purchases"

    half_life: float
    item_weights: np.ndarray
    popularity: Popularity
    popularity_scale: float
    only_purchases: bool = True

    def scores(self, query: Query) -> np.ndarray:
        return (self._purchases(query).toarray() + self._sums.bias).astype(np.float32, copy=False)

    @property
    def needs_dense_rows(self) -> bool:
        return False

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        return self._sums.best(self._purchases(query), k, eligible)

    def reasons(self, query: Query, items: np.ndarray) -> list[Explanation]:
        history, reasons = query.history, self.popularity.reasons(query, items)
        ages, dated = history.ages(), history.times is not None and history.times.dtype.kind == "M"
        for place, item in enumerate(items.tolist()):
            if n_times := len(item_ages := ages[history.items == item]):
                verb = "Bought" if self.only_purchases else "Interacted with"
                text = f"{verb} before: {'once' if n_times == 1 else f'{n_times:,} times'}"
                if dated:
                    days = int(item_ages.min())
                    when = f"{days:,} day{'s' if days > 1 else ''} before" if days else "within a day of"
                    text += f", last {when} their latest event"
                reasons[place] = explanation("repeat", f"{text}.")
        return reasons

    def _purchases(self, query: Query) -> sparse.csr_matrix:
        """Return what each user's events add to the scores of their items. Shape (rows, item numbers)."""
        history = query.history
        weights = 0.5 ** (history.ages() / self.half_life) * self.item_weights[history.items]
        return history.matrix(len(self.item_weights), weights.astype(np.float32))

    @cached_property
    def _sums(self) -> SparseSums:
        itself = sparse.eye(len(self.item_weights), dtype=np.float32, format="csr")
        return SparseSums(itself, np.float32(self.popularity_scale) * self.popularity.counts)
