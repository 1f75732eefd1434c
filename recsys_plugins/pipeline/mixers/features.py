"""The features of a boosted mix. Tuning, test and serving all get them from here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories, elapsed
from recsys_plugins.core.lists import Lists
from recsys_plugins.pipeline.mixers.context import Context, look_up
from recsys_plugins.pipeline.mixers.logistic import features as member_features
from recsys_plugins.pipeline.mixers.pool import Pool
from recsys_plugins.pipeline.sources import Source

# A feature's name, and its value for each candidate.
Named = Iterator[tuple[str, np.ndarray]]

AGREEMENT = "members' agreement"
RANK = "{}: rank"

_AGREEMENT_CONSTANT = 5
_TASTE_WINDOWS = (3, 30)
_OWN_HALF_LIVES = (14, 90)
# Stands for the age of an event that never was.
_NEVER = 1e6


@dataclass(frozen=True, eq=False)
class Candidates:
    """The pairs of a row and an item that a ranker scores. No pair's features depend on the other rows.

    Attributes:
        depth: How far down the members' lists the candidates reach.
        best_ranks: For each of `pool.items`, its best rank in any member's list, from 0.
        best_members: The place of the first member that gives it that rank.
        cells: The candidates' places in the flattened `pool.items`, in ascending order. Shape (candidates,).
    """

    pool: Pool
    depth: int
    context: Context
    best_ranks: np.ndarray
    best_members: np.ndarray
    cells: np.ndarray

    @classmethod
    def of(cls, lists: Mapping[str, Lists], depth: int, k: int, context: Context) -> Self:
        """The pool reaches far enough for lists of k items.

        A member that can offer a row only popularity has no say in it. If none can do more, the first keeps its
        list, and the row has no candidates.
        """
        heard = np.array([context.sources[model] for model in lists]) != Source.POPULARITY.value
        personal = heard.any(axis=0)
        if not heard.all():
            heard[0] |= ~personal
            pairs = zip(lists.items(), heard, strict=True)
            lists = {model: Lists(own.items * says[:, None], own.scores) for (model, own), says in pairs}
        pool = Pool.of(lists, reach := max(depth, k))
        ranks = np.full((len(lists), pool.items.size), reach, np.int32)
        for own, cells in zip(ranks, pool.cells.values(), strict=True):
            own[cells] = np.arange(reach)
        best_ranks, members = (array.reshape(pool.items.shape) for array in (ranks.min(axis=0), ranks.argmin(axis=0)))
        cells = np.flatnonzero((best_ranks < depth) & (pool.items > 0) & personal[:, None])
        return cls(pool, depth, context, best_ranks, members, cells)

    @cached_property
    def rows(self) -> np.ndarray:
        return self.cells // self.pool.items.shape[1]

    @cached_property
    def items(self) -> np.ndarray:
        return self.pool.items.take(self.cells)

    def features(self, repeats: bool, by_period: bool) -> dict[str, np.ndarray]:
        """Each feature's values by its name. Shape (candidates,).

        Args:
            repeats: Whether a user's own items can be candidates.
            by_period: Whether all users are asked at one time, the end of the data, and not each at their latest event.
        """
        idle = self._idle_days() if by_period else np.zeros(len(self._history))
        features = dict(self._of_members()) | dict(self._of_items()) | dict(self._of_tastes())
        if by_period:
            features["user: days since their latest event"] = idle[self.rows]
        return features | dict(self._of_own_items(idle)) if repeats else features

    def vote(self, log_ranks: np.ndarray) -> np.ndarray:
        """What a member's rank adds to the agreement, from `log(depth / rank)`."""
        return 1 / (_AGREEMENT_CONSTANT + self.depth / np.exp(log_ranks))

    @property
    def _history(self) -> Histories:
        return self.context.query.history

    def _of_members(self) -> Named:
        # All members at once, since a single request's time goes with the number of NumPy calls.
        lists, depth = self.pool.lists, self.depth
        tops = [own.take(slice(None), depth) for own in lists.values()]
        stacked = Lists(np.concatenate([own.items for own in tops]), np.concatenate([own.scores for own in tops]))
        by_cell = np.zeros((len(lists), self.pool.items.size, 3), np.float32)
        cells = np.stack([own[:, :depth] for own in self.pool.cells.values()])
        by_cell[np.arange(len(lists))[:, None, None], cells] = member_features(stacked, depth).reshape(*cells.shape, 3)
        listed, log_ranks, scores = by_cell[:, self.cells].transpose(2, 0, 1)
        for model, rank, score in zip(lists, listed + log_ranks, scores, strict=True):
            yield RANK.format(model), rank
            yield f"{model}: score", score
        yield AGREEMENT, (listed * self.vote(log_ranks)).sum(axis=0, dtype=float)

    def _of_items(self) -> Named:
        statistics, query = self.context.statistics, self.context.query
        for name, values in statistics.item_features.items():
            yield f"item: {name}", values[self.items]
        for name, codes in query.features.items():
            yield f"item: lift for the user's {name}", statistics.group_lift(name, codes[self.rows, 0], self.items)

    def _of_tastes(self) -> Named:
        statistics, history = self.context.statistics, self._history
        yield "user: activity", (history.lengths / statistics.mean_activity)[self.rows]
        for window in _TASTE_WINDOWS:
            latest = history.latest(window)
            events = np.maximum(np.count_nonzero(latest, axis=1), 1)
            for name, values in {"popularity": statistics.popularity, **statistics.quantities}.items():
                known = (latest > 0) & ~np.isnan(own := values[latest])
                usual = (np.where(known, own, 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1))[self.rows]
                yield f"user: {name} of their last {window} items", usual
                yield f"item: {name} beside the user's last {window}", values[self.items] - usual
            for name, holders in statistics.snapshot.item_values.items():
                alike = self._events_alike(holders, latest) / events[self.rows]
                yield f"item: share of the user's last {window} with its {name}", alike

    def _events_alike(self, holders: sparse.csr_matrix, latest: np.ndarray) -> np.ndarray:
        """How many of the row's `latest` items have a value of the candidate, as a mean over its values."""
        events, codes = _values_of(holders, latest.ravel())
        keys, counts = np.unique(events // latest.shape[1] * holders.shape[1] + codes, return_counts=True)
        candidates, codes = _values_of(holders, self.items)
        shared = look_up(keys, counts, self.rows[candidates] * holders.shape[1] + codes)
        size = len(self.items)
        return np.bincount(candidates, shared, size) / np.maximum(np.bincount(candidates, minlength=size), 1)

    def _idle_days(self) -> np.ndarray:
        """For each row, the days from its latest event to the end of the data. A visitor is here now."""
        history, statistics, idle = self._history, self.context.statistics, np.zeros(len(self._history))
        if history.times is not None and (end := statistics.snapshot.last_time) is not None:
            active = history.lengths > 0
            idle[active] = elapsed(history.times[history.offsets[1:][active] - 1], end) / statistics.day
        return np.maximum(idle, 0)

    def _of_own_items(self, idle: np.ndarray) -> Named:
        history, size, n_items = self._history, len(self.items), self.context.statistics.n_items
        owners, ages = history.owners, history.ages() / self.context.statistics.day
        keys, starts = owners * n_items + history.items, history.instant_starts()
        # For each event, one more than the place of its candidate, and 0 if its item is not among them.
        places = look_up(self.rows * n_items + self.items, np.arange(1, size + 1), keys)

        def of_user(values: np.ndarray) -> np.ndarray:
            return np.bincount(owners, values, len(history))[self.rows]

        def of_pair(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(places, values, size + 1)[1:]

        counts, baskets = of_pair(None), np.maximum(of_user(starts), 1)
        yield "own: times bought", counts
        yield "own: share of the user's baskets", counts / baskets
        for days in _OWN_HALF_LIVES:
            faded = 0.5 ** (ages / days)
            yield f"own: share of baskets in {days} days", of_pair(faded) / np.maximum(of_user(faded * starts), 1)
        first, last = np.zeros(size + 1), np.full(size + 1, _NEVER)
        np.maximum.at(first, places, ages)
        np.minimum.at(last, places, ages)
        first, last = first[1:], last[1:]
        yield "own: days before the user's latest event", last
        yield "own: days since last bought", last + idle[self.rows]
        usual_gap = (first - last) / np.maximum(counts - 1, 1)
        yield "own: wait over the usual gap", np.where(usual_gap > 0, (last + idle[self.rows]) / (usual_gap + 1), -1)
        yield "user: baskets", baskets
        distinct = np.bincount(np.unique(keys) // n_items, minlength=len(history))
        yield "user: share of repeats", (1 - distinct / np.maximum(history.lengths, 1))[self.rows]


def _values_of(holders: sparse.csr_matrix, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every value of these items, its item's place and its code. SciPy's indexing would slow a request."""
    starts, counts = holders.indptr[items], holders.indptr[items + 1] - holders.indptr[items]
    places = np.repeat(np.arange(len(items)), counts)
    return places, holders.indices[np.arange(len(places)) + (starts + counts - counts.cumsum())[places]]
