"""Users' items in order, as one ragged array."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse


def elapsed(since: np.ndarray | np.generic, until: np.ndarray | np.generic) -> np.ndarray:
    """The time between `Histories.times` as floats: in days for dates, and in their own unit for plain numbers."""
    gaps = np.subtract(until, since)
    return gaps / np.timedelta64(1, "D") if gaps.dtype.kind == "m" else gaps.astype(np.float64)


def _unrated(events: int) -> np.ndarray:
    """Ratings that are all missing, in no memory."""
    return np.broadcast_to(np.float32("nan"), events)


@dataclass(frozen=True, eq=False)
class Histories:
    """Several users' items, oldest first. Row `r` is `items[offsets[r]:offsets[r + 1]]`.

    Attributes:
        offsets: Where each row starts, and last where all end. Shape (rows + 1,).
        items: Item numbers of all rows, one row after another. Shape (events,).
        ratings: float32, and NaN where there is none. Shape (events,).
        times: Each event's exact time, or None if times are not known. Calendar times are `datetime64`, however the
            file wrote them; counters stay plain numbers. `ages` gives floats from both. Shape (events,).
        ties_ordered: Whether the order of events that share a time is real, as `protocol.ties=file` says.
    """

    offsets: np.ndarray
    items: np.ndarray
    ratings: np.ndarray
    times: np.ndarray | None = None
    ties_ordered: bool = False

    @classmethod
    def of_users(cls, rows: pd.DataFrame, n_users: int, ties_ordered: bool = False) -> Self:
        """One history for each user number, from rows that are sorted by user."""
        users = rows["user"].to_numpy()
        offsets = np.searchsorted(users, np.arange(n_users + 1, dtype=users.dtype))
        ratings = rows["rating"].to_numpy(np.float32) if "rating" in rows else _unrated(len(rows))
        times = rows["timestamp"].to_numpy() if "timestamp" in rows else None
        return cls(offsets, rows["item"].to_numpy(), ratings, times, ties_ordered)

    @classmethod
    def single(cls, items: np.ndarray, ratings: np.ndarray | None = None, times: np.ndarray | None = None) -> Self:
        """One history, by default without ratings or times."""
        ratings = np.full(len(items), np.nan, "f") if ratings is None else ratings
        return cls(np.array([0, len(items)]), items, ratings, times)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The number of events in each row. Shape (rows,)."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> np.ndarray:
        """The row of each event. Shape (events,)."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: np.ndarray) -> Self:
        """These rows, in this order. A row may be named twice."""
        if len(rows) == 1:  # one request: a slice needs no copy
            start, end = self.offsets[rows[0]], self.offsets[rows[0] + 1]
            return self.regrouped(np.array([0, end - start]), slice(start, end))
        return self.between(self.offsets[rows], self.offsets[rows + 1])

    def between(self, starts: np.ndarray, ends: np.ndarray) -> Self:
        """A row for each of the stretches `items[start:end]`, such as all that came before a training target."""
        lengths = ends - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return self.regrouped(offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths))

    def regrouped(self, offsets: np.ndarray, events: np.ndarray | slice) -> Self:
        """The events at these positions, cut into new rows by `offsets`."""
        times = None if self.times is None else self.times[events]
        return type(self)(offsets, self.items[events], self.ratings[events], times, self.ties_ordered)

    def followed_by(self, later: Self) -> Self:
        """Each row, and after it the same row of `later`. Times are kept only if both have them."""
        ends = np.repeat(self.offsets[1:], later.lengths)
        items = np.insert(self.items, ends, later.items)
        unrated = np.isnan(self.ratings).all() and np.isnan(later.ratings).all()
        ratings = _unrated(len(items)) if unrated else np.insert(self.ratings, ends, later.ratings)
        times = None
        if self.times is not None and later.times is not None:
            times = np.insert(self.times.astype(np.result_type(self.times, later.times), copy=False), ends, later.times)
        return type(self)(self.offsets + later.offsets, items, ratings, times, self.ties_ordered)

    def ages(self, now: np.generic | None = None) -> np.ndarray:
        """How long before `now` each event was: in days, or in the times' own unit where they are no dates.

        Args:
            now: A time of the kind in `times`. By default, each row's latest.

        Returns:
            float64 of shape (events,). Without times, all ages are 0.
        """
        if self.times is None:
            return np.zeros(len(self.items))
        return elapsed(self.times, self.times[self.offsets[1:][self.owners] - 1] if now is None else now)

    def instant_starts(self) -> np.ndarray:
        """Whether each event is the first of its row at its time. Without times a row is one instant.

        Returns:
            A mask of shape (events,). Its cumulative sum numbers the instants.
        """
        starts = np.zeros(len(self.items), bool)
        starts[self.offsets[:-1][self.lengths > 0]] = True
        if self.times is not None:
            starts[1:] |= self.times[1:] != self.times[:-1]
        return starts

    def shuffled_ties(self, rng: np.random.Generator) -> Self:
        """The same rows, with the events that share a time in a new order; unchanged if `ties_ordered`.

        Call it for each epoch, or a model learns the arbitrary order that the split gave those events.
        """
        if self.ties_ordered or (starts := self.instant_starts()).all():
            return self
        keys = np.cumsum(starts) << 32 | rng.integers(2**32, size=len(starts))
        order = np.argsort(keys, kind="stable")
        return replace(self, items=self.items[order], ratings=self.ratings[order])

    def latest(self, length: int) -> np.ndarray:
        """Each row's last `length` items, padded on the left with 0. Shape (rows, length)."""
        latest = np.zeros((len(self), length), np.int64)
        if len(self) == 1:  # one request: several times faster
            items = self.items[-length:]
            latest[0, length - len(items) :] = items
            return latest
        positions = self.offsets[1:, None] + np.arange(-length, 0)
        inside = positions >= self.offsets[:-1, None]
        latest[inside] = self.items[positions[inside]]
        return latest

    def matrix(self, n_items: int, values: np.ndarray | None = None) -> sparse.csr_matrix:
        """A sparse matrix of shape (rows, n_items) with one entry for each item that a row holds.

        Args:
            n_items: The number of columns, padding included.
            values: A number for each event. Those of a repeated item are summed. Without them, every entry is 1.
        """
        if values is None:
            matrix = self.counts(n_items)
            matrix.data[:] = 1
            return matrix
        # A copy, since SciPy sorts indices in place and that would scramble the order in time.
        matrix = sparse.csr_matrix((values, self.items, self.offsets), (len(self), n_items), copy=True)
        matrix.sum_duplicates()
        return matrix

    def counts(self, n_items: int) -> sparse.csr_matrix:
        """How many events each row has with each item. float32, shape (rows, n_items)."""
        return self.matrix(n_items, np.broadcast_to(np.float32(1), len(self.items)))
