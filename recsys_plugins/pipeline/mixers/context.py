"""What a mixer may use besides its members' lists. All of it comes from events before the list is made."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.covisits import count_followers, count_together, recency_weights
from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.core.trends import decayed_counts, in_time_unit
from recsys_plugins.pipeline.snapshot import DataSnapshot

_TREND_DAYS = (3, 14, 90)
_LATEST_EVENTS = 3
# Ratios are smoothed by adding this many events to both sides, so that an item with few events stays near 1.
_PRIOR_EVENTS = 5
# The half-lives of trends among sessions, as shares of all clicks. A log of clicks may span only days, or lack times.
_TREND_SHARES = (0.01, 0.05, 0.25)
# Two clicks of a session form a pair if they are at most this many clicks apart.
_PAIR_WINDOW = 10


@dataclass(frozen=True, eq=False)
class Covisits:
    """Several counts for each pair of items that occurred near each other in a session.

    Attributes:
        n_items: The highest item number plus one.
        keys: The number `first * n_items + second` of each pair, in ascending order.
        counts: Each kind of count by its name, with a value for each key. Saved trees refer to these names.
    """

    n_items: int
    keys: np.ndarray
    counts: dict[str, np.ndarray]

    @classmethod
    def of(cls, histories: Histories, n_items: int) -> Self:
        """Count the pairs in finished sessions."""
        ones = np.ones(len(histories.items), np.float32)
        followers = count_followers(histories, n_items, ones, [1])
        matrices = {
            "next": followers,
            "next, of late": count_followers(histories, n_items, recency_weights(histories, 0.1), [1]),
            "previous": followers.T,
            "soon after": count_followers(histories, n_items, ones, 1 / np.arange(1, _PAIR_WINDOW + 1)),
            "together": count_together(histories, n_items, ones, _PAIR_WINDOW),
        }
        keys = cls._entries(matrices["soon after"] + matrices["previous"] + matrices["together"])[0]
        return cls(n_items, keys, {name: look_up(*cls._entries(matrix), keys) for name, matrix in matrices.items()})

    def look_up(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the positions of those pairs of `first` and `second` that ever occurred, and their counts."""
        wanted = first * self.n_items + second
        places = self.keys.searchsorted(wanted)
        found = np.flatnonzero(places < len(self.keys))
        found = found[self.keys[places[found]] == wanted[found]]
        places = places[found]
        return found, {name: values[places] for name, values in self.counts.items()}

    @staticmethod
    def _entries(matrix: sparse.spmatrix) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending keys of a matrix's entries, and their values."""
        entries = matrix.tocsr().sorted_indices().tocoo()
        return entries.row.astype(np.int64) * matrix.shape[1] + entries.col, entries.data


@dataclass(frozen=True, eq=False)
class Statistics:
    """Statistics over all events of a snapshot, each computed when it is first needed.

    The features among them are shares and ratios, so trees that were trained on them stay valid when the data grows.
    Arrays are indexed by item number.
    """

    snapshot: DataSnapshot

    def __post_init__(self) -> None:
        # A bundle that stores no events brings these values ready-made. Saved bundles use their names, so keep them.
        vars(self).update(self.snapshot.statistics)

    def computed(self) -> dict[str, Any]:
        """Return every statistic by name, for a snapshot that is saved without its events."""
        names = [name for name, value in vars(Statistics).items() if isinstance(value, cached_property)]
        return {name: getattr(self, name) for name in names}

    @property
    def n_items(self) -> int:
        return len(self.snapshot.titles)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each item's number of events."""
        return np.bincount(self.snapshot.histories.items, minlength=self.n_items)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The logarithm of each item's count, relative to the mean count of the item in a random event."""
        usual_count = self.counts[self.snapshot.histories.items].mean()
        return np.log((self.counts + _PRIOR_EVENTS) / (usual_count + _PRIOR_EVENTS))

    @cached_property
    def item_features(self) -> dict[str, np.ndarray]:
        """The features that depend on the item alone, by name. Saved trees refer to these names, so keep them."""
        histories = self.snapshot.histories
        latest = np.bincount(histories.latest(_LATEST_EVENTS).ravel(), minlength=self.n_items)
        latest[0] = 0
        features = {"popularity": self.popularity, "lift among users' latest events": self._lift(latest)}
        if histories.times is not None:
            for days in _TREND_DAYS:
                recent = decayed_counts(histories, self.n_items, days * self.day)
                features[f"share of the last {days} days"] = recent / recent.sum()
                features[f"trend over {days} days"] = self._lift(recent)
        if (repeated := self.counts - histories.matrix(self.n_items).getnnz(axis=0)).any():
            features["rebuy rate"] = self._lift(repeated)
        return features | self.quantities

    @cached_property
    def click_features(self) -> dict[str, np.ndarray]:
        """Further features of the items, by name, for data in which each history is one session."""
        histories, features = self.snapshot.histories, {}
        for share in _TREND_SHARES:
            recent = np.bincount(histories.items, recency_weights(histories, share), self.n_items)
            features[f"trend over {share:.0%} of the clicks"] = self._lift(recent)
        everything = np.arange(self.n_items)
        found, pairs = self.covisits.look_up(everything, everything)
        features["rate of double clicks"] = np.bincount(found, pairs["next"], self.n_items) / (
            self.counts + _PRIOR_EVENTS
        )
        return features

    @cached_property
    def covisits(self) -> Covisits:
        """How often pairs of items occurred near each other in a session."""
        return Covisits.of(self.snapshot.histories, self.n_items)

    @cached_property
    def quantities(self) -> dict[str, np.ndarray]:
        """The items' numeric features on a scale that is logarithmic for large values, such as prices."""
        return {name: np.arcsinh(values) for name, values in self.snapshot.item_quantities.items()}

    @cached_property
    def day(self) -> float:
        """The length of a day in the unit of the events' ages."""
        return in_time_unit(1, self.snapshot.histories)

    @cached_property
    def mean_activity(self) -> float:
        """The mean number of events of the users who have any."""
        return len(self.snapshot.histories.items) / np.count_nonzero(self.snapshot.histories.lengths)

    def group_lift(self, feature: str, codes: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return how many times more often a group of users chooses an item than all users do.

        Args:
            feature: The name of the user feature that defines the groups, such as a country.
            codes: For each pair of a user and an item, the code of the user's value. Code 0, for unknown, gives 1.
            items: The item of each pair.
        """
        keys, counts, shares = self._groups[feature]
        observed = look_up(keys, counts, codes * self.n_items + items)
        lift = (observed + _PRIOR_EVENTS) / (shares[codes] * self.counts[items] + _PRIOR_EVENTS)
        return np.where(codes > 0, lift, 1)

    @cached_property
    def _groups(self) -> dict[str, list[np.ndarray]]:
        """Three arrays for each user feature.

        They are the ascending keys `code * n_items + item`, the number of events for each key, and each code's share
        of all events.
        """
        groups, histories = {}, self.snapshot.histories
        for feature in self.snapshot.features:
            codes = np.repeat(self.snapshot.codes[feature.name][:, 0], histories.lengths)
            events = sparse.coo_matrix((np.ones(len(codes), np.float32), (codes, histories.items))).tocsr().tocoo()
            shares = np.bincount(codes, minlength=feature.size) / len(codes)
            groups[feature.name] = [events.row.astype(np.int64) * self.n_items + events.col, events.data, shares]
        return groups

    def _lift(self, subset: np.ndarray) -> np.ndarray:
        """Return each item's share of the events that `subset` counts, divided by its share of all events."""
        return (subset * (self.counts.sum() / subset.sum()) + _PRIOR_EVENTS) / (self.counts + _PRIOR_EVENTS)


@dataclass(frozen=True, eq=False)
class Context:
    """What is known about the users whose lists are mixed, with one row for each row of the lists.

    Attributes:
        query: The users' histories and features.
        sources: For each member, the `Source` of its list in each row. Shape (rows,).
        statistics: Statistics over the events of all users.
    """

    query: Query
    sources: dict[str, np.ndarray]
    statistics: Statistics

    def take(self, rows: np.ndarray) -> Self:
        """Return the context of the given rows."""
        sources = {name: by_row[rows] for name, by_row in self.sources.items()}
        return replace(self, query=self.query.take(rows), sources=sources)


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the value for each key in `wanted`, or 0 if `keys` lacks it. `keys` must be in ascending order."""
    if not len(keys):
        return np.zeros(len(wanted), values.dtype)
    places = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return values[places] * (keys[places] == wanted)
