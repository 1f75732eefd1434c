"""Store the events of many users, in the order of time, in a few flat arrays."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

_EVENTS_AT_ONCE = 2**16


def elapsed(since: np.ndarray | np.generic, until: np.ndarray | np.generic) -> np.ndarray:
    """Return the time from `since` to `until` as floats.

    The result is in days if the times are dates. If they are plain numbers, it is their difference.
    """
    gaps = np.subtract(until, since)
    return gaps / np.timedelta64(1, "D") if gaps.dtype.kind == "m" else gaps.astype(np.float64)


def _unrated(events: int) -> np.ndarray:
    """Return a read-only array of NaN ratings, one for each event, that takes up no memory."""
    return np.broadcast_to(np.float32("nan"), events)


@dataclass(frozen=True, eq=False)
class Histories:
    """The events of several users, oldest first.

    Each user is one row, and row `r` holds the items `items[offsets[r]:offsets[r + 1]]`.

    Attributes:
        offsets: The position of each row's first event, followed by the total number of events. Shape (rows + 1,).
        items: The item number of each event, one row after another. Shape (events,).
        ratings: The rating of each event as float32, or NaN where there is none. Shape (events,).
        times: The exact time of each event, or None if times are not known. Dates are `datetime64`, however the file
            wrote them, and other times stay plain numbers. `ages` turns both into floats. Shape (events,).
        ties_ordered: True if events that share a time are in their real order, which the user states with
            `protocol.ties=file`. Otherwise their order is arbitrary.
    """

    offsets: np.ndarray
    items: np.ndarray
    ratings: np.ndarray
    times: np.ndarray | None = None
    ties_ordered: bool = False

    @classmethod
    def of_users(cls, rows: pd.DataFrame, n_users: int, ties_ordered: bool = False) -> Self:
        """Build histories from a table of events.

        Args:
            rows: Events sorted by user and oldest first, with the columns `user` and `item`, and optionally `rating`
                and `timestamp`.
            n_users: The highest user number plus one.
            ties_ordered: Whether events that share a time are in their real order.

        Returns:
            Histories in which the row is the user's number. Users without events have an empty row.
        """
        users = rows["user"].to_numpy()
        offsets = np.searchsorted(users, np.arange(n_users + 1, dtype=users.dtype))
        ratings = rows["rating"].to_numpy(np.float32) if "rating" in rows else _unrated(len(rows))
        times = rows["timestamp"].to_numpy() if "timestamp" in rows else None
        return cls(offsets, rows["item"].to_numpy(), ratings, times, ties_ordered)

    @classmethod
    def single(cls, items: np.ndarray, ratings: np.ndarray | None = None, times: np.ndarray | None = None) -> Self:
        """Build histories with a single row.

        Args:
            items: Item numbers, oldest first.
            ratings: A rating for each item. By default, all are missing.
            times: A time for each item. By default, times are not known.
        """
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
        """The row that each event belongs to. For a whole dataset, that is its user's number. Shape (events,)."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: np.ndarray) -> Self:
        """Select rows.

        Args:
            rows: The numbers of the rows to select. A number may occur more than once.

        Returns:
            Histories with these rows, in this order.
        """
        if len(rows) == 1:  # A single request is common when serving, and a slice avoids a copy.
            start, end = self.offsets[rows[0]], self.offsets[rows[0] + 1]
            return self.regrouped(np.array([0, end - start]), slice(start, end))
        return self.between(self.offsets[rows], self.offsets[rows + 1])

    def between(self, starts: np.ndarray, ends: np.ndarray) -> Self:
        """Cut new rows out of the events, for example everything that came before each training target.

        Args:
            starts: For each new row, the position in `items` of its first event.
            ends: For each new row, the position just after its last event.

        Returns:
            Histories in which row `r` holds the events from `starts[r]` up to, but not including, `ends[r]`.
        """
        lengths = ends - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return self.regrouped(offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths))

    def regrouped(self, offsets: np.ndarray, events: np.ndarray | slice) -> Self:
        """Select single events and divide them into new rows.

        Args:
            offsets: The `offsets` of the result, which count the selected events only.
            events: The positions in `items` of the events to select, in their new order.
        """
        times = None if self.times is None else self.times[events]
        return type(self)(offsets, self.items[events], self.ratings[events], times, self.ties_ordered)

    def followed_by(self, later: Self) -> Self:
        """Append newer events to each row.

        Args:
            later: Histories with as many rows as these.

        Returns:
            Histories in which each row continues with the same row of `later`. They have times only if both inputs do.
        """
        ends = np.repeat(self.offsets[1:], later.lengths)
        items = np.insert(self.items, ends, later.items)
        unrated = np.isnan(self.ratings).all() and np.isnan(later.ratings).all()
        ratings = _unrated(len(items)) if unrated else np.insert(self.ratings, ends, later.ratings)
        times = None
        if self.times is not None and later.times is not None:
            times = np.insert(self.times.astype(np.result_type(self.times, later.times), copy=False), ends, later.times)
        return type(self)(self.offsets + later.offsets, items, ratings, times, self.ties_ordered)

    def ages(self, now: np.generic | None = None) -> np.ndarray:
        """Return how long before `now` each event happened.

        Args:
            now: A time of the same kind as `times`. By default, each row is measured from its latest event.

        Returns:
            float64 of shape (events,). The unit is days if the times are dates, and otherwise that of the times.
            Without times, all ages are 0.
        """
        if self.times is None:
            return np.zeros(len(self.items))
        return elapsed(self.times, self.times[self.offsets[1:][self.owners] - 1] if now is None else now)

    def instant_starts(self) -> np.ndarray:
        """Mark the first event of each instant, which is a group of a row's events that share a time.

        Without times, a whole row counts as one instant.

        Returns:
            A mask of shape (events,). Its cumulative sum gives each event the number of its instant.
        """
        starts = np.zeros(len(self.items), bool)
        starts[self.offsets[:-1][self.lengths > 0]] = True
        if self.times is not None:
            starts[1:] |= self.times[1:] != self.times[:-1]
        return starts

    def shuffled_ties(self, rng: np.random.Generator) -> Self:
        """Shuffle the events that share a time, within each row.

        Call it in each epoch, or a model learns the arbitrary order that the split gave those events.

        Args:
            rng: The source of the new order.

        Returns:
            The shuffled histories. If `ties_ordered` is true, the order is real and stays as it is.
        """
        if self.ties_ordered or (starts := self.instant_starts()).all():
            return self
        keys = np.cumsum(starts) << 32 | rng.integers(2**32, size=len(starts))
        order = np.argsort(keys, kind="stable")
        return replace(self, items=self.items[order], ratings=self.ratings[order])

    def latest(self, length: int) -> np.ndarray:
        """Return the most recent items of each row, as a matrix for a sequential model.

        Args:
            length: How many items to take from each row.

        Returns:
            Item numbers of shape (rows, length), with the newest in the last column. Shorter rows start with zeros.
        """
        latest = np.zeros((len(self), length), np.int64)
        if len(self) == 1:  # For a single request, this is several times faster.
            items = self.items[-length:]
            latest[0, length - len(items) :] = items
            return latest
        positions = self.offsets[1:, None] + np.arange(-length, 0)
        inside = positions >= self.offsets[:-1, None]
        latest[inside] = self.items[positions[inside]]
        return latest

    def matrix(self, n_items: int, values: np.ndarray | None = None) -> sparse.csr_matrix:
        """Return the histories as a sparse matrix of rows by items.

        Args:
            n_items: The number of columns, which includes column 0 for padding.
            values: A number for each event. If a row repeats an item, its values are summed.

        Returns:
            A matrix of shape (rows, n_items) with one entry for each item that a row holds. Without `values`, every
            entry is 1.
        """
        if values is None:
            matrix = self.counts(n_items)
            matrix.data[:] = 1
            return matrix
        # The arrays are copied because SciPy sorts indices in place, which would scramble the order of the events.
        matrix = sparse.csr_matrix((values, self.items, self.offsets), (len(self), n_items), copy=True)
        matrix.sum_duplicates()
        return matrix

    def counts(self, n_items: int) -> sparse.csr_matrix:
        """Count the events of each row with each item.

        Args:
            n_items: The number of columns, which includes column 0 for padding.

        Returns:
            A sparse float32 matrix of shape (rows, n_items).
        """
        items = self.items
        if len(items) > _EVENTS_AT_ONCE:
            # NumPy sorts the rows several times faster than SciPy would.
            items = np.empty_like(items)
            cuts = np.searchsorted(self.offsets, range(0, len(items), _EVENTS_AT_ONCE))
            for first, end in pairwise([*cuts, len(self)]):
                events = slice(self.offsets[first], self.offsets[end])
                owners = np.repeat(np.arange(end - first) << 32, np.diff(self.offsets[first : end + 1]))
                items[events] = np.sort(owners | self.items[events]).astype(np.int32)
        ones = np.ones(len(items), np.float32)
        matrix = sparse.csr_matrix((ones, items, self.offsets.copy()), (len(self), n_items), copy=items is self.items)
        matrix.sum_duplicates()
        return matrix
