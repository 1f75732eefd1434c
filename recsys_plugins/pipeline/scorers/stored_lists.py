"""Lists that were made at export, for a model that has no plain form."""

from dataclasses import dataclass

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import Scorer


@dataclass(frozen=True, eq=False)
class StoredLists(Scorer):
    """`lists` has a row for each user number. It has no scores beyond those, so a filtered list may run out."""

    form = "stored lists"

    lists: Lists

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        stored = self.lists.take(query.users if query.stored is None else query.stored)
        places = (eligible.first(row, items, k) for row, items in enumerate(stored.items))
        return Lists.of_rows([(stored.items[row, own], stored.scores[row, own]) for row, own in enumerate(places)])
