"""What a model can do, so that no caller has to know its name."""

from enum import IntEnum

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.settings import Settings


class Source(IntEnum):
    """What a list rests on."""

    MODEL = 0
    HISTORY = 1
    FEATURES = 2
    POPULARITY = 3

    @property
    def label(self) -> str:
        return self.name.lower()


class Capabilities(Settings):
    history: bool = False  # scores any history without retraining
    features: bool = False  # scores a new user from features alone
    new_items: bool = False  # scores items that had no training rows
    embeddings: bool = False  # the score is a dot product, which FAISS can search
    ratings: bool = False  # predicts ratings on their own scale
    uncertainty: bool = False  # gives intervals with them
    anyone: bool = False  # needs to know nothing about the user

    def sources(self, query: Query) -> np.ndarray:
        """The `Source` of each user's list. Whoever the model cannot serve gets popularity."""
        described = np.zeros(len(query), bool)
        for codes in query.features.values():
            described |= codes.any(axis=1)
        sources = np.where(described & self.features, Source.FEATURES.value, Source.POPULARITY.value)
        sources[(query.history.lengths > 0) & self.history] = Source.HISTORY.value
        sources[(query.users > 0) | self.anyone] = Source.MODEL.value
        return sources
