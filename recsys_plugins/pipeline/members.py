"""One model in a pipeline: its scorer, and popularity for whoever it cannot serve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.similarity import Similarity
from recsys_plugins.pipeline.sources import AcceptedInputs, Source

# NumPy takes a plain number several times faster than an enum.
_HISTORY, _POPULARITY = Source.HISTORY.value, Source.POPULARITY.value


@dataclass(frozen=True, eq=False)
class Member:
    """A pipeline has one member, or those of a hybrid.

    Attributes:
        name: The model's.
        inputs: Whom the scorer can serve, beside the users that it was trained on.
        user_sources: The `Source` of each stored user's list. Shape (user numbers,).
        item_similarity: The model's similarity of items, or a function that computes it when it is first needed.
        n_items: If it cannot score the snapshot's items without interactions, the first of their numbers.
        substitutes: Maps each unsold item to the similar sold item that replaces it in a history, or to 0.
    """

    name: str
    scorer: Scorer
    inputs: AcceptedInputs
    user_sources: np.ndarray
    fallback: Popularity
    item_similarity: Similarity | Callable[[], Similarity | None] | None
    n_items: int | None = None
    substitutes: np.ndarray | None = None

    @cached_property
    def similarity(self) -> Similarity | None:
        return self.item_similarity() if callable(self.item_similarity) else self.item_similarity

    def scorer_query(self, query: Query) -> Query:
        """Users without training rows lose their number, since nothing was learnt for it."""
        history = query.history
        if self.substitutes is not None and query.stored is None:
            history = replace(history, items=self.substitutes[history.items])
            kept = np.flatnonzero(history.items)
            history = history.regrouped(np.searchsorted(kept, history.offsets), kept)
        return Query(self._trained_users[query.users], history, query.features, query.stored)

    def knows(self, item: int) -> bool:
        """Whether it can score this item number."""
        return self.n_items is None or item < self.n_items

    def sources(self, query: Query) -> np.ndarray:
        """The `Source` of each row's list."""
        return self._sources(self.scorer_query(query))

    def best(self, query: Query, k: int, eligible: Eligible) -> tuple[Lists, np.ndarray]:
        """Each row's list, which only stored lists leave short of min(k, eligible), and its `Source`."""
        query = self.scorer_query(query)
        sources = self._sources(query)
        unserved, eligible = sources == _POPULARITY, eligible.within(self.n_items)
        if (count := np.count_nonzero(unserved)) in (0, len(query)):
            return (self.fallback if count else self.scorer).best(query, k, eligible), sources
        lists = Lists.empty(len(query), k)
        for scorer, rows in ((self.scorer, np.flatnonzero(~unserved)), (self.fallback, np.flatnonzero(unserved))):
            own = scorer.best(query.take(rows), k, eligible.take(rows)).resized(k)
            lists.items[rows], lists.scores[rows] = own.items, own.scores
        return lists, sources

    def _sources(self, seen: Query) -> np.ndarray:
        if seen.stored is not None:
            return self.user_sources[seen.stored]
        # The commonest request needs none of the array work, which takes a tenth of its time.
        visitor = len(seen.users) == 1 and not (seen.users[0] or self.inputs.anyone)
        if visitor and self.inputs.history and len(seen.history.items):
            return np.array([_HISTORY])
        return self.inputs.sources(seen)

    @cached_property
    def _trained_users(self) -> np.ndarray:
        return np.arange(len(self.user_sources)) * (self.user_sources == Source.MODEL)
