"""Scorers that ignore a user's taste. `Popularity` is also the fallback for users whom a model cannot serve."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import best_of, rows_at_once
from recsys_plugins.pipeline.answers import Explanation, explanation
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import Scorer

_REASONS = {
    "users": "Popular: chosen by {n:,.0f} user{s}.",
    "events": "Popular: chosen {n:,.0f} time{s}.",
    # A count that has decayed with time, such as 0.3, means nothing to a reader, so this gives the item's rank.
    "recent events": "Popular of late: number {place:,} among all items.",
}
_NEVER_CHOSEN = "Fills the list: the model has seen nobody choose it."
_SPARE_ITEMS = 64


@dataclass(frozen=True, eq=False)
class Popularity(Scorer):
    """Gives every user the items with the highest counts.

    Attributes:
        counts: Each item's count. Shape (item numbers,).
        counted: What was counted, which decides the wording of explanations.
    """

    form = "counts"

    counts: np.ndarray
    counted: Literal["users", "events", "recent events"] = "users"

    def scores(self, query: Query) -> np.ndarray:
        return np.tile(self.counts, (len(query), 1))

    @property
    def needs_dense_rows(self) -> bool:
        return False

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        if eligible.masks_each_row:
            return self._best_within(len(self.counts), k, eligible)
        # This many of the most popular items are enough for most rows. The other rows look further and further.
        reach = 2 * k + _SPARE_ITEMS
        lists = self._best_within(reach, k, eligible)
        while reach < len(self._ranked) and len(short := np.flatnonzero(lists.items[:, -1] == 0)):
            reach, filters = 4 * reach, eligible.take(short)
            more = filters.in_blocks(lambda _, block, n=reach: self._best_within(n, k, block), rows_at_once(reach))
            lists.items[short], lists.scores[short] = more.items, more.scores
        return lists

    def reasons(self, query: Query, items: np.ndarray) -> list[Explanation]:
        text, counts, places = _REASONS[self.counted], self.counts[items], self._places[items]
        return [
            explanation("popularity", text.format(n=n, s="" if n == 1 else "s", place=place) if n else _NEVER_CHOSEN)
            for n, place in zip(counts.tolist(), places.tolist(), strict=True)
        ]

    def _best_within(self, reach: int, k: int, eligible: Eligible) -> Lists:
        """Return each row's k best eligible items among the `reach` most popular ones."""
        hidden, allowed, top = eligible.hidden, eligible.allowed, self._ranked[:reach]
        # Items without interactions have no count, and are treated like the padding item.
        hidden_positions = self._positions[hidden.indices * (hidden.indices < len(self.counts))]
        # The extra last column takes the hidden items that are not in `top`.
        skipped = np.zeros((len(hidden), len(top) + 1), bool)
        skipped[hidden.owners, np.minimum(hidden_positions, len(top))] = True
        skipped = skipped[:, :-1] if allowed is None else skipped[:, :-1] | ~allowed[..., top]
        positions = np.argsort(skipped, axis=1, kind="stable")[:, :k]
        listed = ~np.take_along_axis(skipped, positions, axis=1)
        return Lists(top[positions] * listed, self.counts[top[positions]] * listed)

    @cached_property
    def _places(self) -> np.ndarray:
        """For each item number, its rank by count, from 1. Items with equal counts share a rank."""
        return 1 + np.searchsorted(-self.counts[self._ranked], -self.counts)

    @cached_property
    def _positions(self) -> np.ndarray:
        """For each item number, its index in `_ranked`. The padding item comes after all others."""
        return np.argsort(np.append(self._ranked, 0))

    @cached_property
    def _ranked(self) -> np.ndarray:
        """All item numbers except the padding item, the most popular first."""
        return best_of(np.arange(1, len(self.counts)), self.counts[1:], len(self.counts))[0]


@dataclass(frozen=True, eq=False)
class Shuffled(Scorer):
    """Gives each user the items in a random order, which is the same every time.

    Attributes:
        seed: Seeds each user's order, together with the user's number, last item and features.
        n_items: The number of item numbers, including the padding item.
        last_items: Each user's last training item. Shape (user numbers,).
    """

    form = "a seed"

    seed: int
    n_items: int
    last_items: np.ndarray

    def scores(self, query: Query) -> np.ndarray:
        # New users all have the number 0, so their latest item and their features go into the seed too.
        last = np.where(query.users > 0, self.last_items[query.users], query.history.latest(1)[:, 0])
        keys = np.column_stack([query.users, last, *query.features.values()])
        return np.stack([np.random.default_rng([self.seed, *key]).random(self.n_items) for key in keys])
