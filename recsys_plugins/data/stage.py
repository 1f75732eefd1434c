"""One stage of an evaluation: its users, their histories and their targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Codes, Query

StageName = Literal["valid", "test"]
STAGES: tuple[StageName, ...] = ("valid", "test")


@dataclass(frozen=True, eq=False)
class Stage:
    """Everything needed to evaluate a model on the validation or the test set.

    All matrices have a row for each user number and a column for each item number. Under next-click, each graded click
    takes the place of a user, here and in the stage's lists.

    Attributes:
        name: "valid" or "test".
        users: The numbers of the users who get a list.
        targets: The held-out items, which a good list should hold.
        history: The histories that are given to a model that takes one.
        had: The items that each user interacted with before this stage.
        seen: The items that must not be listed, which `Split.seen` describes.
        candidates: Under sampled ranking, the only items that each user's list may hold. Otherwise None.
        pool: A mask of the only items that may be listed to anyone, or None for the whole catalogue.
        sessions: Under next-click, the user number of each click's session. Otherwise None.
        values: If the data has prices, the value of the lines behind each target. Otherwise None.
    """

    name: StageName
    users: np.ndarray
    targets: sparse.csr_matrix
    history: Histories
    had: sparse.csr_matrix
    seen: sparse.csr_matrix
    candidates: sparse.csr_matrix | None
    pool: np.ndarray | None
    sessions: np.ndarray | None = None
    values: sparse.csr_matrix | None = None

    @cached_property
    def evaluated(self) -> np.ndarray:
        """The numbers of the users who have a target. Every metric is a mean over them."""
        return np.flatnonzero(self.targets.getnnz(axis=1))

    @property
    def clusters(self) -> np.ndarray | None:
        """The session of each of `evaluated`, for statistics, or None if those are independent users."""
        return None if self.sessions is None else self.sessions[self.evaluated]

    def user_numbers(self, rows: np.ndarray) -> np.ndarray:
        """Return the split's user number for each of these rows of the stage, which for a click is its session's."""
        return rows if self.sessions is None else self.sessions[rows]

    def count_users(self, rows: np.ndarray) -> int:
        """Return the number of users, or of sessions, that these rows of the stage belong to."""
        return len(np.unique(self.user_numbers(rows)))

    def query(self, features: Codes, rows: np.ndarray | None = None) -> Query:
        """Return what is known at this stage about some rows, or about all. `features` is indexed by user number."""
        users = self.user_numbers(np.arange(len(self.history)) if rows is None else rows)
        history = self.history if rows is None else self.history.take(rows)
        return Query(users, history, {name: codes[users] for name, codes in features.items()})
