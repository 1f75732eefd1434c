"""What a model is asked: who the users are, what they did, and what is known about them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys_plugins.core.histories import Histories

# For each feature, a matrix with a row for each user or item: its codes, from 1, padded with 0.
Codes = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Query:
    """One row for each user. User 0 is someone whom the model was not trained on."""

    users: np.ndarray
    history: Histories
    features: Codes

    @classmethod
    def of_users(cls, users: np.ndarray, histories: Histories, features: Codes) -> Self:
        return cls(users, histories.take(users), {name: codes[users] for name, codes in features.items()})

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> Self:
        features = {name: codes[rows] for name, codes in self.features.items()}
        return type(self)(self.users[rows], self.history.take(rows), features)
