"""The users and items that a pipeline knows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.core.ranking import ItemSets
from recsys_plugins.data.features import Feature
from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.errors import UserError

_TITLES_SUGGESTED = 3


@dataclass(frozen=True, eq=False)
class Directory:
    """All that is known apart from the models. Arrays and lists are indexed by user or item number.

    Attributes:
        histories: Every user's rows, held-out ones included.
        features: The users' features, and `codes` their values.
        low_rated: The items that a user rated too low to be in the split. They are never listed.
        min_rating: The rating below which an event of a request counts as such an item.
        titles: Empty where an item has none.
        item_features: The items' categorical features, by which requests can limit a list.
        item_values: For each of those, which item has which value. Shape (item numbers, codes).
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

    @classmethod
    def of(cls, split: Split) -> Self:
        low_rated = Histories.of_users(split.low_rated, split.user_ids.size)
        categorical = [feature for feature in split.items.features if feature.edges is None]
        return cls(
            user_ids=split.user_ids,
            item_ids=split.item_ids,
            histories=split.histories(*PARTS),
            features=split.users.features,
            codes=split.users.codes,
            low_rated=ItemSets(low_rated.offsets, low_rated.items),
            min_rating=split.protocol.min_rating,
            titles=split.items.titles,
            item_features=categorical,
            item_values={feature.name: feature.matrix(split.items.frame[feature.name]) for feature in categorical},
        )

    def query(self, users: np.ndarray) -> Query:
        """These user numbers as they are stored. Number 0 is a user of whom nothing is known."""
        features = {name: codes[users] for name, codes in self.codes.items()}
        return Query(users, self.histories.take(users), features, stored=users)

    def hidden(self, query: Query) -> ItemSets:
        """All items that the query's users have touched, those rated too low to be in the split included."""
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

    @cached_property
    def labels(self) -> list[tuple[str, str]]:
        """Each item's id and title."""
        return list(zip(["", *self.item_ids.index], self.titles, strict=True))

    @cached_property
    def _folded_titles(self) -> list[str]:
        return [title.casefold() for title in self.titles]
