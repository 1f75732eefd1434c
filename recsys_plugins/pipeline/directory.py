"""The users and items that a pipeline knows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.data.features import Feature, encode_typed
from recsys_plugins.data.split import PARTS, Split


@dataclass(frozen=True, eq=False)
class Directory:
    """Turns a request in the user's own ids into a query. Histories include held-out rows."""

    user_ids: Ids
    item_ids: Ids
    histories: Histories
    features: list[Feature]
    codes: Codes
    low_rated: Histories

    @classmethod
    def of(cls, split: Split) -> Self:
        users, low_rated = split.users, Histories.of_users(split.low_rated, split.user_ids.size)
        return cls(split.user_ids, split.item_ids, split.histories(*PARTS), users.features, users.codes, low_rated)

    def hidden(self, query: Query) -> np.ndarray:
        """All items that the query's one user has touched, those rated too low to be in the split included."""
        user, offsets = query.users[0], self.low_rated.offsets
        return np.concatenate([query.history.items, self.low_rated.items[offsets[user] : offsets[user + 1]]])

    def user(self, user_id: str) -> Query:
        """An unknown id gives a query with nothing in it."""
        return Query.of_users(self.user_ids.numbers([user_id]), self.histories, self.codes)

    def visitor(self, history: Sequence[str], features: Mapping[str, Any]) -> tuple[Query, list[str]]:
        """The query, and the history's unknown items. As in the split, a repeated item counts the first time."""
        distinct = list(dict.fromkeys(history))
        items = self.item_ids.numbers(distinct)
        strangers = [item_id for item_id, item in zip(distinct, items.tolist(), strict=True) if not item]
        codes = encode_typed(self.features, features)
        return Query(np.zeros(1, np.int64), Histories.single(items[items > 0]), codes), strangers
