"""The users and items that a pipeline knows."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.core.ranking import ItemSets
from recsys_plugins.data.features import Feature, FeatureTable
from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.click_sample import ClickSample

_TITLES_SUGGESTED = 3


@dataclass(frozen=True, eq=False)
class DataSnapshot:
    """The data that a pipeline needs besides its models. Arrays and lists are indexed by user or item number.

    Attributes:
        user_ids: Translates between the users' ids and numbers.
        item_ids: Translates between the items' ids and numbers.
        histories: Every user's events, including those that evaluation holds out.
        features: The features of the users.
        codes: Each user's encoded values of those features.
        low_rated: For each user, the items that are never listed: those rated below `min_rating`, and those in
            `Split.hidden_after`, such as dislikes.
        min_rating: Events with a lower rating are left out of a history. It is None if there is no such limit.
        titles: Each item's title, or an empty text if it has none.
        item_features: The items' categorical features, which the rules `where` and `max_per` refer to.
        item_values: For each of those features, a matrix of shape (item numbers, codes) that marks each item's values.
        repeats: Whether histories keep repeated events, and lists may hold items from the user's history.
        exclude_self: Whether an item with the same id as the user is never listed, as when people are recommended.
        n_unsold: The number of unsold items, which have no interactions. They have the highest item numbers.
        item_quantities: The values of the items' numeric features, with NaN where one is missing.
        event_kinds: The names of the kinds of event that the histories have.
        event_weights: The weight of each kind of event, if the ratings are such weights.
        hiding_events: The kinds of event after which an item is not listed again, although `repeats` is true. These are
            the target events of a protocol that does not grade their repeats.
        sessions: Whether each user is one finished session. A bundle then stores no users.
        clicks: In such a bundle, a sample of the clicks, with which the next export is compared.
        statistics: In such a bundle, the values of the events' `Statistics`, by name.
    """

    user_ids: Ids
    item_ids: Ids
    histories: Histories
    features: list[Feature]
    codes: Codes
    low_rated: ItemSets
    min_rating: float | None
    titles: list[str]
    item_features: list[Feature]
    item_values: dict[str, sparse.csr_matrix]
    repeats: bool = False
    exclude_self: bool = False
    n_unsold: int = 0
    item_quantities: dict[str, np.ndarray] = field(default_factory=dict)
    event_kinds: list[str] = field(default_factory=list)
    event_weights: dict[str, float] = field(default_factory=dict)
    hiding_events: list[str] = field(default_factory=list)
    sessions: bool = False
    clicks: ClickSample | None = None
    statistics: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, split: Split, with_unsold: bool = False) -> Self:
        """Make the snapshot of a split. `with_unsold` adds the items that are described but have no interactions."""
        item_ids, items, histories = split.item_ids, split.items, split.histories(*PARTS)
        if with_unsold and len(unsold := split.unsold.frame):
            item_ids = Ids(item_ids.index.append(unsold.index).astype(object))
            items = FeatureTable(items.columns, pd.concat([items.frame, unsold]))
        low_rated = Histories.of_users(split.low_rated, split.user_ids.size).matrix(item_ids.size)
        if split.protocol.keeps_every_event and low_rated.nnz:
            # An item stays listable if the user also has an event for it that is not rated too low, such as a purchase.
            low_rated -= low_rated.multiply(histories.matrix(item_ids.size))
        if (hidden := split.hidden_after.get("test")) is not None:
            low_rated += Histories.of_users(hidden, split.user_ids.size).matrix(item_ids.size)
        categorical = [feature for feature in items.features if feature.edges is None]
        return cls(
            user_ids=split.user_ids,
            item_ids=item_ids,
            histories=histories,
            features=split.users.features,
            codes=split.users.codes,
            low_rated=ItemSets(low_rated.indptr, low_rated.indices),
            min_rating=split.protocol.min_rating,
            titles=items.titles,
            item_features=categorical,
            item_values={feature.name: feature.matrix(items.frame[feature.name]) for feature in categorical},
            repeats=split.protocol.keeps_every_event,
            exclude_self=split.protocol.exclude_self,
            n_unsold=len(item_ids) - len(split.item_ids),
            item_quantities={n: np.append(np.nan, items.frame[n].to_numpy(float)) for n in items.columns.numeric},
            event_kinds=split.info.event_kinds,
            event_weights=split.info.event_weights,
            hiding_events=[] if split.protocol.repeats else split.protocol.target_events,
            sessions=split.grades_clicks,
        )

    def query(self, users: np.ndarray) -> Query:
        """Return a query with the stored histories and features of these user numbers. Number 0 is an unknown user."""
        features = {name: codes[users] for name, codes in self.codes.items()}
        return Query(users, self.histories.take(users), features, stored=users)

    def hidden(self, query: Query, new_only: bool = False) -> ItemSets:
        """Return the items that must not be listed to each user of the query.

        These are the user's items in `low_rated`, and the items in the user's history. If the protocol allows
        repeats, the history is hidden only with `new_only`.
        """
        if self.repeats and not new_only:
            return self.low_rated.take(query.users)
        seen = ItemSets(query.history.offsets, query.history.items)
        return seen.union(self.low_rated.take(query.users)) if len(self.low_rated.indices) else seen

    def item(self, item_id: str) -> int:
        """Return an item's number. For an unknown id, raise a `UserError` that suggests items with a matching title."""
        if number := self.item_ids.number(item_id):
            return number
        wanted = item_id.strip().casefold()
        matches = (number for number, title in enumerate(self._folded_titles) if wanted and wanted in title)
        named = [f"{self.labels[n][0]} is {self.titles[n]}" for n in islice(matches, _TITLES_SUGGESTED)]
        hint = "; ".join(named) or f"one of them is {self.labels[1][0]}"
        raise UserError(f"The catalogue has no item '{item_id}'. Give one of its ids: {hint}.")

    def unsold_among(self, items: np.ndarray) -> list[int]:
        """Return the distinct item numbers among `items` that have no interactions, in ascending order."""
        return np.unique(items[items >= self.item_ids.size - self.n_unsold]).tolist() if self.n_unsold else []

    @cached_property
    def first_time(self) -> np.generic | None:
        """The time of the earliest event, or None if the data has no times."""
        return None if self.times is None else self.times.min()

    @cached_property
    def last_time(self) -> np.generic | None:
        """The time of the latest event, or None if the data has no times."""
        return None if self.times is None else self.times.max()

    @property
    def times(self) -> np.ndarray | None:
        """The time of each event or, in a bundle without its sessions, of each click in `clicks`."""
        return (self.clicks or self.histories).times

    @cached_property
    def labels(self) -> list[tuple[str, str]]:
        """The id and the title of each item, by item number."""
        return list(zip(["", *self.item_ids.index], self.titles, strict=True))

    @cached_property
    def _folded_titles(self) -> list[str]:
        return [title.casefold() for title in self.titles]
