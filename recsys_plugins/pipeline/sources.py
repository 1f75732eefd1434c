"""The one rule that decides what a user's list is based on."""

from dataclasses import replace
from enum import IntEnum

import numpy as np
from pydantic import Field

from recsys_plugins.core.query import Query
from recsys_plugins.settings import Settings


class Source(IntEnum):
    """What a list is based on, from the most personal to the least."""

    MODEL = 0
    HISTORY = 1
    FEATURES = 2
    POPULARITY = 3

    @property
    def label(self) -> str:
        """The name that answers and tables use for this source, such as "history"."""
        return self.name.lower()


class AcceptedInputs(Settings):
    """What a model can make a list from, for a user whom it was not trained on."""

    history: bool = Field(False, description="Scores any history without retraining.")
    features: bool = Field(False, description="Scores a new user from their features alone.")
    anyone: bool = Field(False, description="Needs to know nothing about the user.")

    def sources(self, query: Query) -> np.ndarray:
        """Return the `Source` of each row's list. Users whom the model was not trained on must have the number 0."""
        sources = np.where(query.users | self.anyone, Source.MODEL.value, Source.POPULARITY.value)
        if self.history:
            np.minimum(sources, Source.HISTORY.value, out=sources, where=query.history.lengths > 0)
        if self.features and sources.max(initial=0) == Source.POPULARITY.value:
            for codes in query.features.values():
                np.minimum(sources, Source.FEATURES.value, out=sources, where=codes.any(axis=1))
        return sources

    def user_sources(self, all_users: Query, trained: np.ndarray) -> np.ndarray:
        """Return the `Source` for each user number. The mask `trained` marks the users who have training rows."""
        return self.sources(replace(all_users, users=all_users.users * trained)).astype(np.int8)
