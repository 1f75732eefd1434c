"""What a pipeline asks of a scorer."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.answers import Explanation
from recsys_plugins.pipeline.filters import Eligible

# The weight of popularity where a model has nothing else to go by. It is lost in the rounding of any other score.
LAST_RESORT = 1e-12

# One user's list as equally long arrays: `item` (numbers), `score`, and whatever else is known of each item.
Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Contributions:
    """The terms that add up to one user's scores.

    Attributes:
        of: Whether the terms come from items of the history or from similar users.
        numbers: The numbers of those items or users. Shape (causes,).
        terms: What each adds to the score of each listed item. Shape (causes, listed items).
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
        """The terms of `(row @ matrix)[0, items]`."""
        chosen = sparse.csr_matrix(matrix[np.ix_(row.indices, items)]).toarray()
        return cls(of, row.indices, row.data[:, None] * chosen)


class Scorer:
    """A trained model, as a pipeline sees it. It is asked only about users whom the model can serve."""

    form: ClassVar[str] = "the model"  # completes "Lists come from ..."

    def scores(self, query: Query) -> np.ndarray:
        """Shape (rows, item numbers); higher is better."""
        raise NotImplementedError

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        """Each row's best eligible items, at most k."""
        return eligible.best(self.scores(query), k)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        """The terms of one user's scores for `items`, if a score is a sum over history items or neighbours."""
        return None

    def reasons(self, query: Query, items: np.ndarray) -> list[Explanation] | None:
        """One explanation for each of one user's `items`, if the scorer has words of its own for them."""
        return None

    def details(self, query: Query, items: np.ndarray) -> Columns:
        """What else it can say of one user's `items`, such as their predicted ratings."""
        return {}

    @property
    def can_explore(self) -> bool:
        return False

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray) -> Columns:
        """One user's list with a bonus of `factor` times the uncertainty, and without the `hidden` items."""
        raise NotImplementedError
