"""What a model is asked: who the users are, what they did, and what is known about them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys_plugins.core.histories import Histories

# For each feature, a matrix with a row for each user or item: its codes, from 1, padded with 0.
Codes = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Query:
    """One row for each user.

    Attributes:
        users: User numbers, with 0 for someone whom the model was not trained on. Shape (rows,).
        history: Each user's items, oldest first.
        features: For each user feature, its codes, with 0 for a missing value. Shape (rows, values).
        stored: If the rows are users of a pipeline's snapshot with nothing added, their numbers there. What was
            worked out for them at export can then be used.
    """

    users: np.ndarray
    history: Histories
    features: Codes
    stored: np.ndarray | None = None

    @classmethod
    def of_users(cls, users: np.ndarray, histories: Histories, features: Codes) -> Self:
        """These users, from histories and features that are indexed by user number."""
        return cls(users, histories.take(users), {name: codes[users] for name, codes in features.items()})

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> Self:
        """These rows, in this order."""
        features = {name: codes[rows] for name, codes in self.features.items()}
        stored = None if self.stored is None else self.stored[rows]
        return type(self)(self.users[rows], self.history.take(rows), features, stored)
