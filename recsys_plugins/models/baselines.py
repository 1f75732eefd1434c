"""Pop and Random, in place of RecBole's, whose figures change with the batch size."""

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import TrainingSettings


class _Baseline(FittedPlugin):
    # Settings written for RecBole's models of the same names stay valid.
    Settings = TrainingSettings

    def fit(self) -> None:
        """There is nothing to learn beyond what the training set knows."""


class Pop(_Baseline):
    """Ranks by the number of training interactions."""

    def score(self, query: Query) -> np.ndarray:
        return np.tile(self.dataset.popularity, (len(query), 1))


class Random(_Baseline):
    """Gives each user their own random order."""

    capabilities = Capabilities(anyone=True, new_items=True)

    def score(self, query: Query) -> np.ndarray:
        # New users all have number 0, so what is known of them tells them apart.
        keys = np.column_stack([query.users, query.history.latest(1), *query.features.values()])
        return np.stack([np.random.default_rng([self.config["seed"], *key]).random(self.n_items) for key in keys])
