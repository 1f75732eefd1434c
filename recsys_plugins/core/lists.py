"""Top-K lists, which hybrids, metrics and reports all read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from recsys_plugins.core.ids import Ids, read_blocks, write_rows

_SLOTS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Lists:
    """Several ranked lists of items, one in each row. In the lists that a run saves, the row is the user's number.

    Attributes:
        items: Item numbers, best first. A short list is padded with 0 at its end. Shape (rows, depth).
        scores: The score of each of these items. Shape (rows, depth).
    """

    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, rows: int, depth: int) -> Self:
        """Return `rows` lists that hold only padding and have room for `depth` items each."""
        return cls(np.zeros((rows, depth), np.int32), np.zeros((rows, depth), np.float32))

    @classmethod
    def of_rows(cls, rows: list[tuple[np.ndarray, np.ndarray]]) -> "Lists":
        """Build lists from a pair of item numbers and scores for each row. Short rows are padded to the longest."""
        if len(rows) == 1:
            return Lists(rows[0][0][None], rows[0][1][None])
        lists = Lists.empty(len(rows), max(len(items) for items, _ in rows))
        for row, (items, scores) in enumerate(rows):
            lists.items[row, : len(items)], lists.scores[row, : len(items)] = items, scores
        return lists

    def resized(self, depth: int) -> "Lists":
        """Return a copy in which every list is cut or padded to exactly `depth` items."""
        sized, width = Lists.empty(len(self.items), depth), min(depth, self.items.shape[1])
        sized.items[:, :width], sized.scores[:, :width] = self.items[:, :width], self.scores[:, :width]
        return sized

    def take(self, rows: np.ndarray | slice, depth: int | None = None) -> "Lists":
        """Return the lists in these `rows`, each cut to its first `depth` items if a depth is given."""
        return Lists(self.items[rows, :depth], self.scores[rows, :depth])

    def frame(self) -> pd.DataFrame:
        """Return the listed items as a table with the columns `user` (the row), `item`, `rank` (from 1), `score`."""
        listed = self.items != 0
        indices: tuple[np.ndarray, ...] = np.indices(self.items.shape, sparse=True)
        users, places = (np.broadcast_to(index, listed.shape)[listed] for index in indices)
        columns = {"user": users, "item": self.items[listed], "rank": places + 1, "score": self.scores[listed]}
        return pd.DataFrame(columns, copy=False)

    def save(self, path: Path, users: Ids, items: Ids) -> None:
        """Write the lists to a Parquet file, with the ids of the users and items in place of their numbers."""
        write_rows(path, self._frames(), users, items)

    def _frames(self) -> Iterator[pd.DataFrame]:
        """Yield the rows of `frame` in blocks, because the whole table takes several times the memory of the lists."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        step = _SLOTS_AT_ONCE // max(self.items.shape[1], 1)
        for start in range(0, len(self.items), step):
            rows = replace(self, **{name: array[start : start + step] for name, array in arrays.items()}).frame()
            yield rows.assign(user=rows["user"] + start)

    @classmethod
    def from_frames(cls, blocks: Iterable[pd.DataFrame], n_users: int) -> Self:
        """Build `n_users` lists from the blocks of a table that has the same columns as the result of `frame`."""
        lists = cls.empty(n_users, 1)
        for rows in blocks:
            places = rows["rank"].to_numpy() - 1
            if (missing := places.max(initial=0) + 1 - lists.items.shape[1]) > 0:
                lists = cls(*(np.pad(array, ((0, 0), (0, missing))) for array in (lists.items, lists.scores)))
            cells = rows["user"].to_numpy(np.int64) * lists.items.shape[1] + places
            lists.items.ravel()[cells], lists.scores.ravel()[cells] = rows["item"].to_numpy(), rows["score"].to_numpy()
        return lists

    @classmethod
    def load(cls, path: Path, users: Ids, items: Ids) -> Self:
        """Read a file that `save` wrote."""
        return cls.from_frames(read_blocks(path, users, items), users.size)


@dataclass(frozen=True, eq=False)
class MixedLists(Lists):
    """The lists of a hybrid, which also record the model that each item came from.

    Attributes:
        sources: For each listed item, the position in `members` of the model that supplied it. Shape (rows, depth).
        members: The names of the hybrid's models.
    """

    sources: np.ndarray
    members: list[str]

    @classmethod
    def blank(cls, rows: int, depth: int, members: list[str]) -> Self:
        """Return `rows` lists that hold only padding, for a mixer to fill from these `members`."""
        empty = Lists.empty(rows, depth)
        return cls(empty.items, empty.scores, np.zeros((rows, depth), np.int16), members)

    def frame(self) -> pd.DataFrame:
        """Return the table of `Lists.frame`, with the name of each item's source in the column `model`."""
        return super().frame().assign(model=np.array(self.members)[self.sources[self.items > 0]])
