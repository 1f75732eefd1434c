"""The union of the members' lists, and the mixers that rank it by adding up points from each member."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.core.ranking import rank
from recsys_plugins.data.protocols import Depth
from recsys_plugins.pipeline.mixers.base import WeightedMixer
from recsys_plugins.pipeline.mixers.context import Context

_ROWS_AT_ONCE = 2048

# For each member whose weight is not zero, the points that it gives to the item in each slot of its lists.
# Shape (rows, depth), or (depth,) if the points are the same in every row.
Votes = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Pool:
    """For each row, all the items that any member lists.

    Attributes:
        lists: Each member's lists, cut or padded to `depth`.
        items: Each row's distinct items in ascending order, padded with 0. Column 0 always holds the padding item.
        cells: For each member, the index in the flattened `items` of each slot of its lists. Shape (rows, depth).
    """

    lists: dict[str, Lists]
    depth: int
    items: np.ndarray
    cells: dict[str, np.ndarray]

    @classmethod
    def of(cls, lists: Mapping[str, Lists], depth: int) -> "Pool":
        """Collect the first `depth` items of each member's lists."""
        padded = {model: member_lists.resized(depth) for model, member_lists in lists.items()}
        offered = np.hstack([member_lists.items for member_lists in padded.values()])
        order = offered.argsort(axis=1)
        ascending = np.take_along_axis(offered, order, axis=1)
        # A slot's column is the number of distinct items in its row, up to and including the slot's item.
        columns = np.empty_like(order)
        np.put_along_axis(columns, order, (np.diff(ascending, axis=1, prepend=0) > 0).cumsum(axis=1), axis=1)
        items = np.zeros((len(offered), columns.max(initial=0) + 1), np.int32)
        cells = columns + np.arange(len(items))[:, None] * items.shape[1]
        items.ravel()[cells] = offered
        cells_by_member = map(np.ascontiguousarray, np.hsplit(cells, len(padded)))
        return cls(padded, depth, items, dict(zip(padded, cells_by_member, strict=True)))

    def best(self, votes: Votes, k: int) -> Lists:
        """Rank each row's items by their total of points. A tie goes to the lower item number.

        The result holds the best k as columns of `items`, which `items_at` turns into item numbers.
        """
        totals, offered = np.zeros(self.items.size, np.float32), np.zeros(self.items.size, bool)
        for model, points in votes.items():
            totals[self.cells[model]] += points
            offered[self.cells[model]] = True
        return rank(totals.reshape(self.items.shape), k, allowed=offered.reshape(self.items.shape)).resized(k)

    def items_at(self, columns: np.ndarray) -> np.ndarray:
        """Return the item numbers in the given columns of each row."""
        return np.take_along_axis(self.items, columns, axis=1)

    def top_voters(self, votes: Votes, columns: np.ndarray) -> np.ndarray:
        """Return, for each of `columns`, the position in `lists` of the member that gave the item most points."""
        points = np.full((len(self.lists), self.items.size), -np.inf, np.float32)
        for member, model in enumerate(self.lists):
            if model in votes:
                points[member, self.cells[model]] = votes[model]
        cells = columns + np.arange(len(columns))[:, None] * self.items.shape[1]
        return np.where(columns > 0, points[:, cells].argmax(axis=0), 0)


class Voting(WeightedMixer):
    """Base of the mixers in which each member gives points to the items that it lists, and the highest totals win."""

    depth: Depth = Field(description="How far down each member's list is read, unless more items are asked for.")

    def votes(self, pool: Pool) -> Votes:
        """Return the points that each member gives to the items of its lists."""
        raise NotImplementedError

    def mix(self, lists: Mapping[str, Lists], k: int, context: Context | None = None) -> MixedLists:
        """Mix each row's lists into one of k items. Each slot is credited to the member that gave it most points."""
        mixed = MixedLists.blank(len(lists[self.members[0]].items), k, self.members)
        for start in range(0, len(mixed.items), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            pool = Pool.of({model: lists[model].take(rows) for model in self.members}, max(self.depth, k))
            votes = self.votes(pool)
            best = pool.best(votes, k)
            mixed.items[rows], mixed.scores[rows] = pool.items_at(best.items), best.scores
            mixed.sources[rows] = pool.top_voters(votes, best.items)
        return mixed
