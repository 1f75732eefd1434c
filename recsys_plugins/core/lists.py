"""Top-K lists, which hybrids, metrics and reports all read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from recsys_plugins.core.ids import Ids, read_blocks, write_rows

_SLOTS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Lists:
    """One list in each row, best first, padded with item 0. In a run's lists, the row is the user's number."""

    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, rows: int, depth: int) -> Self:
        return cls(np.zeros((rows, depth), np.int32), np.zeros((rows, depth), np.float32))

    @classmethod
    def of_rows(cls, rows: list[tuple[np.ndarray, np.ndarray]]) -> "Lists":
        """From each row's items and scores, as deep as the longest."""
        if len(rows) == 1:
            return Lists(rows[0][0][None], rows[0][1][None])
        lists = Lists.empty(len(rows), max(len(items) for items, _ in rows))
        for row, (items, scores) in enumerate(rows):
            lists.items[row, : len(items)], lists.scores[row, : len(items)] = items, scores
        return lists

    def resized(self, depth: int) -> "Lists":
        """Cut or padded to exactly this depth."""
        sized, width = Lists.empty(len(self.items), depth), min(depth, self.items.shape[1])
        sized.items[:, :width], sized.scores[:, :width] = self.items[:, :width], self.scores[:, :width]
        return sized

    def take(self, rows: np.ndarray | slice, depth: int | None = None) -> "Lists":
        return Lists(self.items[rows, :depth], self.scores[rows, :depth])

    def frame(self) -> pd.DataFrame:
        users, places = np.nonzero(self.items)
        return pd.DataFrame(
            {"user": users, "item": self.items[users, places], "rank": places + 1, "score": self.scores[users, places]}
        )

    def save(self, path: Path, users: Ids, items: Ids) -> None:
        write_rows(path, self._frames(), users, items)

    def _frames(self) -> Iterator[pd.DataFrame]:
        """`frame` in blocks, since a table takes several times the memory of the lists."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        step = _SLOTS_AT_ONCE // max(self.items.shape[1], 1)
        for start in range(0, len(self.items), step):
            rows = replace(self, **{name: array[start : start + step] for name, array in arrays.items()}).frame()
            yield rows.assign(user=rows["user"] + start)

    @classmethod
    def from_frame(cls, rows: pd.DataFrame, n_users: int) -> Self:
        places = rows["rank"].to_numpy() - 1
        lists = cls.empty(n_users, places.max(initial=0) + 1)
        lists.items[rows["user"], places] = rows["item"]
        lists.scores[rows["user"], places] = rows["score"]
        return lists

    @classmethod
    def load(cls, path: Path, users: Ids, items: Ids) -> Self:
        lists = cls.empty(users.size, 1)
        for rows in read_blocks(path, users, items):
            places = rows["rank"].to_numpy() - 1
            if (missing := places.max(initial=0) + 1 - lists.items.shape[1]) > 0:
                lists = cls(*(np.pad(array, ((0, 0), (0, missing))) for array in (lists.items, lists.scores)))
            lists.items[rows["user"], places], lists.scores[rows["user"], places] = rows["item"], rows["score"]
        return lists


@dataclass(frozen=True, eq=False)
class MixedLists(Lists):
    """A hybrid's lists. `sources` holds, for each slot, the place in `members` of the model that filled it."""

    sources: np.ndarray
    members: list[str]

    @classmethod
    def blank(cls, rows: int, depth: int, members: list[str]) -> Self:
        empty = Lists.empty(rows, depth)
        return cls(empty.items, empty.scores, np.zeros((rows, depth), np.int16), members)

    def frame(self) -> pd.DataFrame:
        return super().frame().assign(model=np.array(self.members)[self.sources[self.items > 0]])
