"""What a mixer may know beside its members' lists. All of it comes from the rows before the list is made."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.core.trends import decayed_counts, in_time_unit
from recsys_plugins.pipeline.snapshot import DataSnapshot

_TREND_DAYS = (3, 14, 90)
_LATEST_EVENTS = 3
# A rate starts from this many events at the overall rate, so that a few events do not decide it.
_PRIOR_EVENTS = 5


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of all of a snapshot's events, worked out on first use.

    They are shares and ratios, so they keep their meaning when there are more events. Arrays are by item number.
    """

    snapshot: DataSnapshot

    @property
    def n_items(self) -> int:
        return len(self.snapshot.titles)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self._histories.items, minlength=self.n_items)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The logarithm of the item's share of events, relative to that of the average event's item."""
        return np.log((self.counts + _PRIOR_EVENTS) / (self.counts[self._histories.items].mean() + _PRIOR_EVENTS))

    @cached_property
    def item_features(self) -> dict[str, np.ndarray]:
        histories = self._histories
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
    def quantities(self) -> dict[str, np.ndarray]:
        """The items' numeric features on a scale that is logarithmic for large values, such as prices."""
        return {name: np.arcsinh(values) for name, values in self.snapshot.item_quantities.items()}

    @cached_property
    def day(self) -> float:
        """The length of a day in the unit of the events' ages."""
        return in_time_unit(1, self._histories)

    @cached_property
    def mean_activity(self) -> float:
        return len(self._histories.items) / np.count_nonzero(self._histories.lengths)

    def group_lift(self, feature: str, codes: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For pairs of a user feature's code and an item: how much more such users choose it than all do."""
        keys, counts, shares = self._groups[feature]
        observed = look_up(keys, counts, codes * self.n_items + items)
        lift = (observed + _PRIOR_EVENTS) / (shares[codes] * self.counts[items] + _PRIOR_EVENTS)
        return np.where(codes > 0, lift, 1)

    @cached_property
    def _groups(self) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each user feature: ascending keys of (code, item), their events, and each code's share of events."""
        groups, histories = {}, self._histories
        for feature in self.snapshot.features:
            codes = np.repeat(self.snapshot.codes[feature.name][:, 0], histories.lengths)
            events = sparse.coo_matrix((np.ones(len(codes), np.float32), (codes, histories.items))).tocsr().tocoo()
            shares = np.bincount(codes, minlength=feature.size) / len(codes)
            groups[feature.name] = events.row.astype(np.int64) * self.n_items + events.col, events.data, shares
        return groups

    @property
    def _histories(self) -> Histories:
        return self.snapshot.histories

    def _lift(self, some: np.ndarray) -> np.ndarray:
        """An item's share of `some` of the events, over its share of all."""
        return (some * (self.counts.sum() / some.sum()) + _PRIOR_EVENTS) / (self.counts + _PRIOR_EVENTS)


@dataclass(frozen=True, eq=False)
class Context:
    """Who the rows of the lists are.

    Attributes:
        sources: For each member, the `Source` of its list in each row. Shape (rows,).
    """

    query: Query
    sources: dict[str, np.ndarray]
    statistics: Statistics

    def take(self, rows: np.ndarray) -> Self:
        sources = {name: own[rows] for name, own in self.sources.items()}
        return replace(self, query=self.query.take(rows), sources=sources)


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The value of each of `wanted` among the ascending `keys`, and 0 where it is not among them."""
    if not len(keys):
        return np.zeros(len(wanted), values.dtype)
    places = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return values[places] * (keys[places] == wanted)
