"""The users and items that a pipeline knows."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Self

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

_TITLES_SUGGESTED = 3


@dataclass(frozen=True, eq=False)
class DataSnapshot:
    """All that is known apart from the models. Arrays and lists are indexed by user or item number.

    Attributes:
        histories: Every user's rows, held-out ones included.
        features: The users' features, and `codes` their values.
        low_rated: The items that a user rated too low to be in the split. They are never listed.
        min_rating: The rating below which an event of a request counts as such an item.
        titles: Empty where an item has none.
        item_features: The items' categorical features, by which requests can limit a list.
        item_values: For each of those, which item has which value. Shape (item numbers, codes).
        repeats: Whether histories keep every event, and lists may hold a user's own items.
        exclude_self: Whether the item that has a user's own id is never listed to them.
        n_unsold: How many of the items, the last ones, have no interactions.
        item_quantities: The values of the items' numeric features, and NaN where one is missing.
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

    @classmethod
    def of(cls, split: Split, with_unsold: bool = False) -> Self:
        """A split's users and items. `with_unsold` adds the described items that have no interactions."""
        item_ids, items, histories = split.item_ids, split.items, split.histories(*PARTS)
        if with_unsold and len(unsold := split.unsold.frame):
            item_ids = Ids(item_ids.index.append(unsold.index).astype(object))
            items = FeatureTable(items.columns, pd.concat([items.frame, unsold]))
        low_rated = Histories.of_users(split.low_rated, split.user_ids.size).matrix(item_ids.size)
        if split.protocol.repeats and low_rated.nnz:
            # An item that was viewed, say, and then bought is one of the user's own.
            low_rated -= low_rated.multiply(histories.matrix(item_ids.size))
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
            repeats=split.protocol.repeats,
            exclude_self=split.protocol.exclude_self,
            n_unsold=len(item_ids) - len(split.item_ids),
            item_quantities={n: np.append(np.nan, items.frame[n].to_numpy(float)) for n in items.columns.numeric},
        )

    def query(self, users: np.ndarray) -> Query:
        """These user numbers as they are stored. Number 0 is a user of whom nothing is known."""
        features = {name: codes[users] for name, codes in self.codes.items()}
        return Query(users, self.histories.take(users), features, stored=users)

    def hidden(self, query: Query, new_only: bool = False) -> ItemSets:
        """The items that the query's users rated too low to be in the split, and their own unless those may repeat."""
        if self.repeats and not new_only:
            return self.low_rated.take(query.users)
        seen = ItemSets(query.history.offsets, query.history.items)
        return seen.union(self.low_rated.take(query.users)) if len(self.low_rated.indices) else seen

    def item(self, item_id: str) -> int:
        """The item's number, or an error that helps someone who typed a title."""
        if number := self.item_ids.number(item_id):
            return number
        wanted = item_id.strip().casefold()
        matches = (number for number, title in enumerate(self._folded_titles) if wanted and wanted in title)
        named = [f"{self.labels[n][0]} is {self.titles[n]}" for n in islice(matches, _TITLES_SUGGESTED)]
        hint = "; ".join(named) or f"one of them is {self.labels[1][0]}"
        raise UserError(f"The catalogue has no item '{item_id}'. Give one of its ids: {hint}.")

    def unsold_among(self, items: np.ndarray) -> list[int]:
        """Those of the item numbers that have no interactions, each once."""
        return np.unique(items[items >= self.item_ids.size - self.n_unsold]).tolist() if self.n_unsold else []

    @cached_property
    def last_time(self) -> np.generic | None:
        """When the data ends, if it has times."""
        return None if self.histories.times is None else self.histories.times.max()

    @cached_property
    def labels(self) -> list[tuple[str, str]]:
        """Each item's id and title."""
        return list(zip(["", *self.item_ids.index], self.titles, strict=True))

    @cached_property
    def _folded_titles(self) -> list[str]:
        return [title.casefold() for title in self.titles]
