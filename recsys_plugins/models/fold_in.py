"""User vectors from a history by ridge regression, so that no user needs training."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from scipy import linalg

from recsys_plugins.data.query import Query
from recsys_plugins.models.base import Embeddings, FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.evidence import Contributions


class FoldIn(Embeddings, FittedPlugin):
    """A plugin whose `fit` finds item vectors and hands them to `use_factors`.

    A user's vector predicts 1 for the history's items, each with the weight `confidence`, and 0 for the other
    trained items. With `H = item_factors[history]`, it solves

        (gram + (confidence - 1) * H.T @ H) @ vector = confidence * H.sum(axis=0)
    """

    capabilities = Capabilities(history=True, embeddings=True)
    other_parameter_name: ClassVar[list[str]] = ["item_factors", "gram", "confidence"]
    item_factors: np.ndarray  # float32, by item number; row 0 is zeros
    gram: np.ndarray  # float64: the trained items' Gram matrix, with the regularisation on its diagonal
    confidence: float  # at least 1

    def use_factors(self, item_factors: np.ndarray, regularization: float, confidence: float = 1.0) -> None:
        self.item_factors, self.confidence = item_factors.astype(np.float32), float(confidence)
        self.item_factors[0] = 0
        # That nobody has chosen a new item says nothing about anyone's taste.
        trained = self.item_factors[self.dataset.popularity > 0].astype(np.float64)
        self.gram = trained.T @ trained + regularization * np.eye(trained.shape[1])

    def item_vectors(self) -> torch.Tensor:
        return torch.from_numpy(self.item_factors)

    def user_vectors(self, query: Query) -> torch.Tensor:
        history = query.history
        if self.confidence == 1:
            solved = history.matrix(self.n_items) @ self._white_factors
        else:
            solved = np.stack([self._solve(items) for items in np.split(history.items, history.offsets[1:-1])])
        return torch.from_numpy((solved @ self._whitening.T).astype(np.float32))

    def contributions(self, query: Query, items: np.ndarray) -> Contributions:
        known = self.item_factors[query.history.items].astype(np.float64)
        system = self.gram + (self.confidence - 1) * known.T @ known
        terms = self.confidence * known @ np.linalg.solve(system, self.item_factors[items].T)
        return Contributions("items", query.history.items, terms)

    @cached_property
    def _whitening(self) -> np.ndarray:
        """The change of basis that turns `gram` into the identity, and leaves a system that suits float32."""
        return np.linalg.inv(linalg.cholesky(self.gram))

    @cached_property
    def _white_factors(self) -> np.ndarray:
        return (self.item_factors @ self._whitening).astype(np.float32)

    def _solve(self, items: np.ndarray) -> np.ndarray:
        known = self._white_factors[items]
        # A short history has an equivalent system of its own size.
        short = len(known) < known.shape[1]
        system = (self.confidence - 1) * (known @ known.T if short else known.T @ known)
        system.flat[:: len(system) + 1] += 1
        if short:
            return self.confidence * np.linalg.solve(system, np.ones(len(known), np.float32)) @ known
        return self.confidence * np.linalg.solve(system, known.sum(axis=0))
