"""The features of a boosted mix. Tuning, testing and serving all compute them here.

Saved trees find their features by name, so a feature must never be renamed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import elapsed
from recsys_plugins.core.lists import Lists
from recsys_plugins.pipeline.mixers.context import Context, look_up
from recsys_plugins.pipeline.mixers.logistic import features as slot_features
from recsys_plugins.pipeline.mixers.pool import Pool
from recsys_plugins.pipeline.mixers.session_features import session_features
from recsys_plugins.pipeline.sources import Source

# Pairs of a feature's name and its value for each candidate.
NamedFeatures = Iterator[tuple[str, np.ndarray]]

AGREEMENT = "members' agreement"
RANK = "{}: rank"

_AGREEMENT_CONSTANT = 5
# A user's taste is summarised over this many of their latest events.
_TASTE_WINDOWS = (3, 30)
_REPEAT_HALF_LIVES = (14, 90)
# The number of days since the last purchase, for an item that the user has never bought.
_NEVER = 1e6


@dataclass(frozen=True, eq=False)
class Candidates:
    """The pairs of a user's row and an item that the trees score. A pair's features do not depend on other rows.

    Attributes:
        pool: All the items that the members list. The candidates are some of these.
        depth: How many items of each member's list are candidates.
        context: What is known about the user of each row.
        best_ranks: For each of `pool.items`, its best rank in any member's list, counted from 0.
        best_members: For each of `pool.items`, the position of the first member that gives it that rank.
        cells: The candidates' indexes in the flattened `pool.items`, in ascending order. Shape (candidates,).
    """

    pool: Pool
    depth: int
    context: Context
    best_ranks: np.ndarray
    best_members: np.ndarray
    cells: np.ndarray

    @classmethod
    def of(cls, lists: Mapping[str, Lists], depth: int, k: int, context: Context) -> Self:
        """Take the first `depth` items of each member's lists as candidates, from a pool that can fill k slots.

        A member is ignored in the rows where it fell back to popular items. If all members did, the row keeps the
        first member's list and has no candidates.
        """
        used = np.array([context.sources[model] for model in lists]) != Source.POPULARITY.value
        personal = used.any(axis=0)
        if not used.all():
            used[0] |= ~personal
            pairs = zip(lists.items(), used, strict=True)
            lists = {model: Lists(full.items * mask[:, None], full.scores) for (model, full), mask in pairs}
        pool = Pool.of(lists, reach := max(depth, k))
        ranks = np.full((len(lists), pool.items.size), reach, np.int32)
        for member_ranks, cells in zip(ranks, pool.cells.values(), strict=True):
            member_ranks[cells] = np.arange(reach)
        best_ranks, members = (array.reshape(pool.items.shape) for array in (ranks.min(axis=0), ranks.argmin(axis=0)))
        cells = np.flatnonzero((best_ranks < depth) & (pool.items > 0) & personal[:, None])
        return cls(pool, depth, context, best_ranks, members, cells)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each candidate."""
        return self.cells // self.pool.items.shape[1]

    @cached_property
    def items(self) -> np.ndarray:
        """The item number of each candidate."""
        return self.pool.items.take(self.cells)

    def features(self, repeats: bool, by_period: bool, sessions: bool = False) -> dict[str, np.ndarray]:
        """Return each feature's values by its name. Shape (candidates,).

        Args:
            repeats: Whether items from the user's history can be candidates.
            by_period: Whether all lists are made at the end of the data. Otherwise, each is made at the time of its
                user's latest event.
            sessions: Whether each history is one session, whose next click is predicted.
        """
        idle = self._idle_days() if by_period else np.zeros(len(self.context.query))
        features = dict(self._member_features()) | dict(self._item_features()) | dict(self._taste_features())
        if sessions:
            return features | dict(session_features(self.context, self.rows, self.items))
        if by_period:
            features["user: days since their latest event"] = idle[self.rows]
        return features | dict(self._repeat_features(idle)) if repeats else features

    def vote(self, log_ranks: np.ndarray) -> np.ndarray:
        """Turn `log(depth / rank)` into the reciprocal rank that a member adds to an item's agreement."""
        return 1 / (_AGREEMENT_CONSTANT + self.depth / np.exp(log_ranks))

    def _member_features(self) -> NamedFeatures:
        """Yield each member's rank and score for the candidate, and the members' agreement on it."""
        # All members are stacked into one array, because a single request's time depends on the number of NumPy calls.
        lists, depth = self.pool.lists, self.depth
        tops = [full.take(slice(None), depth) for full in lists.values()]
        stacked = Lists(np.concatenate([top.items for top in tops]), np.concatenate([top.scores for top in tops]))
        by_cell = np.zeros((len(lists), self.pool.items.size, 3), np.float32)
        cells = np.stack([member_cells[:, :depth] for member_cells in self.pool.cells.values()])
        by_cell[np.arange(len(lists))[:, None, None], cells] = slot_features(stacked, depth).reshape(*cells.shape, 3)
        listed, log_ranks, scores = by_cell[:, self.cells].transpose(2, 0, 1)
        for model, rank, score in zip(lists, listed + log_ranks, scores, strict=True):
            yield RANK.format(model), rank
            yield f"{model}: score", score
        yield AGREEMENT, (listed * self.vote(log_ranks)).sum(axis=0, dtype=float)

    def _item_features(self) -> NamedFeatures:
        """Yield the item's popularity and trends, among all users and among users with the same features."""
        statistics, query = self.context.statistics, self.context.query
        for name, values in statistics.item_features.items():
            yield f"item: {name}", values[self.items]
        for name, codes in query.features.items():
            yield f"item: lift for the user's {name}", statistics.group_lift(name, codes[self.rows, 0], self.items)

    def _taste_features(self) -> NamedFeatures:
        """Yield a summary of the user's latest items, and how the candidate compares with them."""
        statistics, history = self.context.statistics, self.context.query.history
        yield "user: activity", (history.lengths / statistics.mean_activity)[self.rows]
        for window in _TASTE_WINDOWS:
            latest = history.latest(window)
            events = np.maximum(np.count_nonzero(latest, axis=1), 1)
            for name, values in {"popularity": statistics.popularity, **statistics.quantities}.items():
                known = (latest > 0) & ~np.isnan(recent := values[latest])
                usual = (np.where(known, recent, 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1))[self.rows]
                yield f"user: {name} of their last {window} items", usual
                yield f"item: {name} beside the user's last {window}", values[self.items] - usual
            for name, item_values in statistics.snapshot.item_values.items():
                similar = self._count_similar_events(item_values, latest) / events[self.rows]
                yield f"item: share of the user's last {window} with its {name}", similar

    def _count_similar_events(self, item_values: sparse.csr_matrix, latest: np.ndarray) -> np.ndarray:
        """Count the user's `latest` items that share the candidate's value of a feature, such as its genre.

        For a candidate with several values, the result is the mean of their counts.
        """
        events, codes = _feature_codes(item_values, latest.ravel())
        keys, counts = np.unique(events // latest.shape[1] * item_values.shape[1] + codes, return_counts=True)
        candidates, codes = _feature_codes(item_values, self.items)
        shared = look_up(keys, counts, self.rows[candidates] * item_values.shape[1] + codes)
        size = len(self.items)
        return np.bincount(candidates, shared, size) / np.maximum(np.bincount(candidates, minlength=size), 1)

    def _idle_days(self) -> np.ndarray:
        """Return the days from each row's latest event to the end of the data, or 0 if that event is later."""
        history, statistics = self.context.query.history, self.context.statistics
        idle = np.zeros(len(history))
        if history.times is not None and (end := statistics.snapshot.last_time) is not None:
            active = history.lengths > 0
            idle[active] = elapsed(history.times[history.offsets[1:][active] - 1], end) / statistics.day
        return np.maximum(idle, 0)

    def _repeat_features(self, idle: np.ndarray) -> NamedFeatures:
        """Yield how often and how recently the user bought the candidate. Such features are named "own: ..."."""
        history, size, n_items = self.context.query.history, len(self.items), self.context.statistics.n_items
        owners, ages = history.owners, history.ages() / self.context.statistics.day
        keys, starts = owners * n_items + history.items, history.instant_starts()
        # For each event, this is the index of the candidate with the same user and item, plus 1, or 0 if there is none.
        places = look_up(self.rows * n_items + self.items, np.arange(1, size + 1), keys)

        def user_sum(values: np.ndarray) -> np.ndarray:
            return np.bincount(owners, values, len(history))[self.rows]

        def pair_sum(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(places, values, size + 1)[1:]

        counts, baskets = pair_sum(None), np.maximum(user_sum(starts), 1)
        yield "own: times bought", counts
        yield "own: share of the user's baskets", counts / baskets
        for days in _REPEAT_HALF_LIVES:
            faded = 0.5 ** (ages / days)
            yield f"own: share of baskets in {days} days", pair_sum(faded) / np.maximum(user_sum(faded * starts), 1)
        # These are the ages of the user's first and last event with each candidate.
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


def _feature_codes(item_values: sparse.csr_matrix, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays with an entry for each value that these items have: the index in `items`, and the code.

    This is `item_values[items].nonzero()`, without SciPy's indexing, which would slow a single request.
    """
    starts, counts = item_values.indptr[items], item_values.indptr[items + 1] - item_values.indptr[items]
    places = np.repeat(np.arange(len(items)), counts)
    return places, item_values.indices[np.arange(len(places)) + (starts + counts - counts.cumsum())[places]]
