"""One model in a pipeline, together with the popularity fallback for users whom it cannot serve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import rows_at_once
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.similarity import Similarity
from recsys_plugins.pipeline.sources import AcceptedInputs, Source

# NumPy handles a plain number several times faster than an enum.
_HISTORY, _POPULARITY = Source.HISTORY.value, Source.POPULARITY.value


@dataclass(frozen=True, eq=False)
class Member:
    """One model in a pipeline. A single model's pipeline has one member, and a hybrid's has one for each of its models.

    Attributes:
        name: The model's name.
        scorer: Scores items for the users whom the model can serve.
        inputs: What the scorer can make a list from, for a user whom it was not trained on.
        user_sources: The `Source` of each stored user's list. Shape (user numbers,).
        fallback: Ranks items by popularity, for everyone whom the scorer cannot serve.
        item_similarity: The model's similarity of items, or a function that computes it when it is first needed.
        n_items: The scorer knows only the item numbers below this one. The higher numbers are unsold items, which have
            no interactions. It is None if the scorer knows all items.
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
        """The model's measure of similarity between items, or None if it has none."""
        return self.item_similarity() if callable(self.item_similarity) else self.item_similarity

    def scorer_query(self, query: Query) -> Query:
        """Return the query in the form that the scorer needs.

        Users without training rows become anonymous (number 0), because the model has learnt nothing about them. Unsold
        items in a history are replaced by their `substitutes`, or dropped if they have none.
        """
        history = query.history
        if self.substitutes is not None and query.stored is None:
            history = replace(history, items=self.substitutes[history.items])
            kept = np.flatnonzero(history.items)
            history = history.regrouped(np.searchsorted(kept, history.offsets), kept)
        return Query(self._trained_user_numbers[query.users], history, query.features, query.stored)

    def knows(self, item: int) -> bool:
        """Return whether the scorer can score this item number."""
        return self.n_items is None or item < self.n_items

    def sources(self, query: Query) -> np.ndarray:
        """Return the `Source` of each row's list."""
        return self._sources(self.scorer_query(query))

    def best(self, query: Query, k: int, eligible: Eligible) -> tuple[Lists, np.ndarray]:
        """Return each row's k best eligible items, and the `Source` of each row's list.

        Rows that the scorer cannot serve get popular items. A list is shorter than k only if fewer items are eligible,
        or if the scorer holds finished lists and this one has run out.
        """
        query = self.scorer_query(query)
        sources = self._sources(query)
        needs_fallback, eligible = sources == _POPULARITY, eligible.within(self.n_items)
        if (count := np.count_nonzero(needs_fallback)) in (0, len(query)):
            return self._best(self.fallback if count else self.scorer, query, k, eligible), sources
        lists = Lists.empty(len(query), k)
        for scorer, mask in ((self.scorer, ~needs_fallback), (self.fallback, needs_fallback)):
            rows = np.flatnonzero(mask)
            part = self._best(scorer, query.take(rows), k, eligible.take(rows)).resized(k)
            lists.items[rows], lists.scores[rows] = part.items, part.scores
        return lists, sources

    def _best(self, scorer: Scorer, query: Query, k: int, eligible: Eligible) -> Lists:
        """Ask a scorer for its lists, in blocks of users if it holds a score for every item of each."""
        if len(query) == 1 or not scorer.needs_dense_rows:
            return scorer.best(query, k, eligible)
        return eligible.in_blocks(
            lambda rows, filters: scorer.best(query if rows is None else query.take(rows), k, filters),
            rows_at_once(len(self.fallback.counts)),
        )

    def _sources(self, query: Query) -> np.ndarray:
        """Return the `Source` of each row's list, for a query that `scorer_query` has prepared."""
        if query.stored is not None:
            return self.user_sources[query.stored]
        # One visitor with a history is the most common request. This shortcut saves a tenth of its time.
        visitor = len(query.users) == 1 and not (query.users[0] or self.inputs.anyone)
        if visitor and self.inputs.history and len(query.history.items):
            return np.array([_HISTORY])
        return self.inputs.sources(query)

    @cached_property
    def _trained_user_numbers(self) -> np.ndarray:
        """Maps each user number to itself if the model was trained on that user, and otherwise to 0."""
        return np.arange(len(self.user_sources)) * (self.user_sources == Source.MODEL)
