"""The input of a scorer: who the users are, what they did, and what is known about them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys_plugins.core.histories import Histories

# Maps each feature's name to a matrix with a row for each user or item. The row holds the codes of its values, which
# start at 1, and is padded with 0.
Codes = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Query:
    """A batch of users to score items for, with one row for each user.

    Attributes:
        users: User numbers, with 0 for someone whom the model was not trained on. Shape (rows,).
        history: Each user's items, oldest first.
        features: For each user feature, the codes of its values, with 0 for a missing value. Shape (rows, values).
        stored: The users' numbers in the pipeline's `DataSnapshot`, if their histories and features are exactly those
            that it stores, and otherwise None. With it, a scorer can reuse what it computed for them at export.
    """

    users: np.ndarray
    history: Histories
    features: Codes
    stored: np.ndarray | None = None

    @classmethod
    def of_users(cls, users: np.ndarray, histories: Histories, features: Codes) -> Self:
        """Build a query for known users.

        Args:
            users: The numbers of the users to ask about.
            histories: The histories of all users, indexed by user number.
            features: The feature codes of all users, indexed by user number.
        """
        return cls(users, histories.take(users), {name: codes[users] for name, codes in features.items()})

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> Self:
        """Return a query that holds only the rows at the positions `rows`, in that order."""
        features = {name: codes[rows] for name, codes in self.features.items()}
        stored = None if self.stored is None else self.stored[rows]
        return type(self)(self.users[rows], self.history.take(rows), features, stored)
