"""A scorer for models that cannot be exported in any other way: their lists are made in advance."""

from dataclasses import dataclass

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import Scorer


@dataclass(frozen=True, eq=False)
class StoredLists(Scorer):
    """Looks up lists that were made at export. It cannot score other items, so filters may leave a list short.

    Attributes:
        lists: The lists, with a row for each user number.
    """

    form = "stored lists"

    lists: Lists

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        stored = self.lists.take(query.users if query.stored is None else query.stored)
        places = (eligible.first(row, items, k) for row, items in enumerate(stored.items))
        return Lists.of_rows([(stored.items[row, kept], stored.scores[row, kept]) for row, kept in enumerate(places)])
