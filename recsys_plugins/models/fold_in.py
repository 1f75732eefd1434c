"""The base of models that learn only item vectors, and compute a user's vector from their history ("folding in")."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from scipy.linalg import block_diag

from recsys_plugins.core.query import Query
from recsys_plugins.models.base import Embeddings, FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.scorers.base import LAST_RESORT
from recsys_plugins.pipeline.scorers.ridge import Ridge
from recsys_plugins.pipeline.scorers.vectors import Encoder


class FoldIn(Embeddings, FittedPlugin):
    """The base of plugins whose `fit` finds item vectors and passes them to `use_factors`.

    A user's vector is then the ridge regression of their history on the item vectors, so the model serves any history,
    including a visitor's.
    """

    capabilities = Capabilities(history=True, embeddings=True)
    other_parameter_name: ClassVar[list[str]] = ["item_factors", "gram", "confidence"]

    def use_factors(self, factors: np.ndarray, regularization: float, confidence: float = 1.0) -> None:
        """Store the item vectors, and prepare the regression that gives users' vectors. Call this at the end of `fit`.

        Args:
            factors: The item vectors, of shape (n_items, dimensions).
            regularization: The ridge penalty on a user's vector.
            confidence: The weight in the regression of an event of the history. An item outside the history has the
                weight 1.
        """
        popularity = self.dataset.popularity
        # Items without training rows are left out of the regression. That nobody has chosen them yet is no sign of
        # dislike.
        trained = factors[popularity > 0].astype(np.float64)
        # An extra dimension with a tiny weight orders the list by popularity when the factors give all items the same
        # score.
        last_resort = np.sqrt(LAST_RESORT) * (popularity + 1) / (popularity.max() + 1)
        self.item_factors = np.column_stack([factors, last_resort]).astype(np.float32)
        self.item_factors[0] = 0
        self.gram = block_diag(trained.T @ trained + regularization * np.eye(factors.shape[1]), 1)
        self.confidence = float(confidence)

    def item_vectors(self) -> torch.Tensor:
        return torch.from_numpy(self.item_factors)

    def user_vectors(self, query: Query) -> torch.Tensor:
        return torch.from_numpy(self._ridge.vectors(query))

    def query_encoder(self) -> Encoder:
        return self._ridge

    @cached_property
    def _ridge(self) -> Ridge:
        return Ridge(self.item_factors, self.gram, self.confidence, self.dataset.task.repeats)
