"""Score a model of format version 1 as it was evaluated.

In that version, some of RecBole's models, such as ItemKNN and EASE, took no history and scored each user from their
training rows. Their saved weights still do so.
"""

from dataclasses import replace

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.scorers.base import Contributions


class _WithoutHistory(TrainedModel):
    def __init__(self, trained: TrainedModel) -> None:
        super().__init__(trained.model, trained.dataset)
        self.capabilities = self.capabilities.model_copy(update={"history": False, "embeddings": False})
        self.exported = None

    def scores(self, query: Query, wanted: np.ndarray | None = None) -> np.ndarray:
        return super().scores(self._with_training_rows(query), wanted)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        return super().contributions(self._with_training_rows(query), items)

    def _with_training_rows(self, query: Query) -> Query:
        return replace(query, history=self.dataset.histories.take(query.users))


def as_evaluated(trained: TrainedModel, saved: Capabilities) -> TrainedModel:
    """Return a reopened model that takes a history only if its run did."""
    return _WithoutHistory(trained) if trained.capabilities.history and not saved.history else trained
