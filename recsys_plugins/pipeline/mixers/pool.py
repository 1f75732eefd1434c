"""Mixers that add up what each member gives an item for its place in that member's list."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.core.ranking import rank
from recsys_plugins.data.protocols import Depth
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.settings import Settings

_ROWS_AT_ONCE = 2048

# For each member that has a say, what it gives each slot of its lists: rows by depth, or one row for all.
Votes = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Pool:
    """For each row, all items that any member lists."""

    lists: dict[str, Lists]  # all equally deep
    items: np.ndarray  # in ascending order after column 0, which stands for padding
    cells: dict[str, np.ndarray]  # where each slot of a member's lists is in the flattened `items`

    @classmethod
    def of(cls, lists: Mapping[str, Lists], depth: int) -> "Pool":
        padded = {model: own.resized(depth) for model, own in lists.items()}
        offered = np.hstack([own.items for own in padded.values()])
        order = offered.argsort(axis=1)
        ascending = np.take_along_axis(offered, order, axis=1)
        columns = np.empty_like(order)
        np.put_along_axis(columns, order, (np.diff(ascending, axis=1, prepend=0) > 0).cumsum(axis=1), axis=1)
        items = np.zeros((len(offered), columns.max(initial=0) + 1), np.int32)
        cells = columns + np.arange(len(items))[:, None] * items.shape[1]
        items.ravel()[cells] = offered
        return cls(
            padded, items, dict(zip(padded, map(np.ascontiguousarray, np.hsplit(cells, len(padded))), strict=True))
        )

    def best(self, votes: Votes, k: int) -> Lists:
        """The columns of each row's k items with the highest total, under the usual rule for ties."""
        totals, offered = np.zeros(self.items.size, np.float32), np.zeros(self.items.size, bool)
        for model, given in votes.items():
            totals[self.cells[model]] += given
            offered[self.cells[model]] = True
        return rank(totals.reshape(self.items.shape), k, allowed=offered.reshape(self.items.shape)).resized(k)

    def items_at(self, columns: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.items, columns, axis=1)

    def strongest(self, votes: Votes, columns: np.ndarray) -> np.ndarray:
        """For each of `columns`, the place in `lists` of the member that gave it most."""
        given = np.full((len(self.lists), self.items.size), -np.inf, np.float32)
        for place, model in enumerate(self.lists):
            if model in votes:
                given[place, self.cells[model]] = votes[model]
        cells = columns + np.arange(len(columns))[:, None] * self.items.shape[1]
        return np.where(columns > 0, given[:, cells].argmax(axis=0), 0)


class Voting(Settings):
    """Base of the mixers that rank a `Pool`."""

    depth: Depth = Field(description="How far down each member's list is read, unless more items are asked for.")

    @property
    def members(self) -> list[str]:
        raise NotImplementedError

    def votes(self, pool: Pool) -> Votes:
        raise NotImplementedError

    def mix(self, lists: Mapping[str, Lists], k: int, context: Context | None = None) -> MixedLists:
        """Row by row. A slot's source is the member that gave its item most."""
        mixed = MixedLists.blank(len(lists[self.members[0]].items), k, self.members)
        for start in range(0, len(mixed.items), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            pool = Pool.of({model: lists[model].take(rows) for model in self.members}, max(self.depth, k))
            votes = self.votes(pool)
            best = pool.best(votes, k)
            mixed.items[rows], mixed.scores[rows] = pool.items_at(best.items), best.scores
            mixed.sources[rows] = pool.strongest(votes, best.items)
        return mixed
