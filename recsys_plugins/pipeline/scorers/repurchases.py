"""Scores for buying again what one has bought before."""

from dataclasses import dataclass

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.answers import Explanation, explanation
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.baselines import Popularity


@dataclass(frozen=True, eq=False)
class Repurchases(Scorer):
    """An item's events in the history, each faded by its age and times the item's weight, plus its popularity.

    Attributes:
        half_life: The age, before the history's latest event, at which an event counts a half.
        item_weights: What one event of each item is worth. Shape (item numbers,).
        popularity: What fills the rest of the list.
        popularity_scale: The worth of one of `popularity`'s counts.
    """

    form = "own counts"

    half_life: float
    item_weights: np.ndarray
    popularity: Popularity
    popularity_scale: float

    def scores(self, query: Query) -> np.ndarray:
        history = query.history
        scores = history.matrix(len(self.item_weights), self._worth(history)).toarray()
        scores += np.float32(self.popularity_scale) * self.popularity.counts
        return scores

    def reasons(self, query: Query, items: np.ndarray) -> list[Explanation]:
        history, reasons = query.history, self.popularity.reasons(query, items)
        ages, dated = history.ages(), history.times is not None and history.times.dtype.kind == "M"
        for place, item in enumerate(items.tolist()):
            if len(own := ages[history.items == item]):
                text = f"Bought before: {'once' if len(own) == 1 else f'{len(own):,} times'}"
                if dated:
                    days = int(own.min())
                    when = f"{days:,} day{'s' * (days > 1)} before" if days else "within a day of"
                    text += f", last {when} their latest event"
                reasons[place] = explanation("repeat", f"{text}.")
        return reasons

    def _worth(self, history: Histories) -> np.ndarray:
        return (0.5 ** (history.ages() / self.half_life) * self.item_weights[history.items]).astype(np.float32)
