"""The interface between a pipeline and a trained model."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.answers import Explanation
from recsys_plugins.pipeline.filters import Eligible

# The weight of popularity as a tie-breaker. It orders the items that score 0, and is too small to change other scores.
LAST_RESORT = 1e-12

# Facts about the items of one user's list, as arrays of equal length under names such as "item" and "score".
ItemColumns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Contributions:
    """The terms that add up to one user's scores.

    Attributes:
        of: Whether the terms come from items of the history or from similar users.
        numbers: The numbers of those items or users. Shape (terms,).
        terms: What each adds to the score of each listed item. Shape (terms, listed items).
    """

    of: Literal["items", "users"]
    numbers: np.ndarray
    terms: np.ndarray

    @classmethod
    def of_product(
        cls,
        of: Literal["items", "users"],
        row: sparse.csr_matrix,
        matrix: sparse.csr_matrix | np.ndarray,
        items: np.ndarray,
    ) -> Self:
        """Return the terms of the sum `(row @ matrix)[0, items]`, one for each entry of the sparse `row`."""
        chosen = sparse.csr_matrix(matrix[np.ix_(row.indices, items)]).toarray()
        return cls(of, row.indices, row.data[:, None] * chosen)


class Scorer:
    """Scores items for users on behalf of a trained model. A subclass needs to define only `scores`.

    A pipeline asks it only about users whom the model can serve, and gives popular items to all others.
    """

    form: ClassVar[str] = "the model"  # These words complete the sentence "Lists come from ...".

    def scores(self, query: Query) -> np.ndarray:
        """Score every item for each user of the query.

        Args:
            query: The users' numbers, histories and features, with one row for each user.

        Returns:
            An array of shape (rows, item numbers), in which higher is better. Column 0 is padding and is ignored.
        """
        raise NotImplementedError

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        """Find each user's best items. Override this if it can be done without scoring every item.

        Args:
            query: The users, with one row for each.
            k: The greatest length of a list.
            eligible: The items that may be listed in each row.

        Returns:
            Each row's best eligible items and their scores, the best first.
        """
        return eligible.best(self.scores(query), k)

    @property
    def needs_dense_rows(self) -> bool:
        """Whether `best` holds a score for every item and user of its query. It is then asked about fewer at once."""
        return True

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        """Break scores into their terms, so that a list can be explained.

        Args:
            query: A single user.
            items: The numbers of the listed items.

        Returns:
            What each history item or similar user adds to each score, or None if the scores are not such sums.
        """
        return None

    def reasons(self, query: Query, items: np.ndarray) -> list[Explanation] | None:
        """Explain a list in the scorer's words, in place of an explanation from `contributions`.

        Args:
            query: A single user.
            items: The numbers of the listed items.

        Returns:
            One explanation for each item, or None to get the usual explanations.
        """
        return None

    def details(self, query: Query, items: np.ndarray) -> ItemColumns:
        """Give further facts about listed items, such as their predicted ratings.

        Args:
            query: A single user.
            items: The numbers of the listed items.

        Returns:
            An array for each fact, with a value for each item. Its name becomes a key of the answer's items.
        """
        return {}

    @property
    def can_explore(self) -> bool:
        """Whether the scorer estimates its uncertainty, and so supports `explore`."""
        return False

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray) -> ItemColumns:
        """Make a list that favours items about which the model is uncertain.

        Args:
            query: A single user.
            k: The greatest length of the list.
            factor: How many times its uncertainty is added to an item's score.
            hidden: The numbers of the items that must not be listed.

        Returns:
            The list's item numbers under "item", its scores under "score", and any further facts as in `details`.
        """
        raise NotImplementedError
