"""What a list rests on, and whom a model can serve."""

from enum import IntEnum

import numpy as np
from pydantic import Field

from recsys_plugins.core.query import Query
from recsys_plugins.settings import Settings


class Source(IntEnum):
    """What a list rests on, the most personal first."""

    MODEL = 0
    HISTORY = 1
    FEATURES = 2
    POPULARITY = 3

    @property
    def label(self) -> str:
        return self.name.lower()


class AcceptedInputs(Settings):
    """Whom a model can serve, beside the users that it was trained on."""

    history: bool = Field(False, description="Scores any history without retraining.")
    features: bool = Field(False, description="Scores a new user from their features alone.")
    anyone: bool = Field(False, description="Needs to know nothing about the user.")

    def sources(self, query: Query) -> np.ndarray:
        """The `Source` of each user's list. Whoever the model cannot serve gets popularity."""
        sources = np.where(query.users | self.anyone, Source.MODEL.value, Source.POPULARITY.value)
        if self.history:
            np.minimum(sources, Source.HISTORY.value, out=sources, where=query.history.lengths > 0)
        if self.features and sources.max(initial=0) == Source.POPULARITY.value:
            for codes in query.features.values():
                np.minimum(sources, Source.FEATURES.value, out=sources, where=codes.any(axis=1))
        return sources
