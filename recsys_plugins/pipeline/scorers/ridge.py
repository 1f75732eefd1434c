"""User vectors from histories by ridge regression."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack
from threadpoolctl import ThreadpoolController

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.scorers.base import Contributions
from recsys_plugins.pipeline.scorers.vectors import Encoder

_THREADS = ThreadpoolController()


@dataclass(frozen=True, eq=False)
class Ridge(Encoder):
    """A user's vector predicts 1 for the history's items, each with the weight `confidence`, and 0 for the other
    trained items. With `H = item_factors[history]`, it solves

        (gram + (confidence - 1) * H.T @ H) @ vector = confidence * H.sum(axis=0)
    """

    item_factors: np.ndarray  # float32, by item number; row 0 is zeros
    gram: np.ndarray  # float64: the trained items' Gram matrix, with the regularisation on its diagonal
    confidence: float  # at least 1

    def vectors(self, query: Query) -> np.ndarray:
        history = query.history
        # The systems are too small to gain from threads, and idle BLAS threads would spin against torch's.
        with _THREADS.limit(limits=1, user_api="blas") if len(query) > 1 else nullcontext():
            solved = np.stack([self._solve(items) for items in np.split(history.items, history.offsets[1:-1])])
            return (solved @ self._whitening.T).astype(np.float32)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions:
        known = self.item_factors[query.history.items].astype(np.float64)
        system = self.gram + (self.confidence - 1) * known.T @ known
        terms = self.confidence * known @ np.linalg.solve(system, self.item_factors[items].T)
        return Contributions("items", query.history.items, terms)

    @cached_property
    def _whitening(self) -> np.ndarray:
        """The change of basis that turns `gram` into the identity, and leaves a system that suits float32."""
        return np.linalg.inv(np.linalg.cholesky(self.gram).T)

    @cached_property
    def _white_factors(self) -> np.ndarray:
        return (self.item_factors @ self._whitening).astype(np.float32)

    def _solve(self, items: np.ndarray) -> np.ndarray:
        known = self._white_factors[items]
        if self.confidence == 1 or not len(known):
            return known.sum(axis=0)
        # A short history has an equivalent system of its own size.
        short = len(known) < known.shape[1]
        system = blas.ssyrk(self.confidence - 1, known.T, trans=short, lower=True)
        system.flat[:: len(system) + 1] += 1
        sums = np.ones(len(known), np.float32) if short else known.sum(axis=0)
        _, solution, _ = lapack.sposv(system, sums, lower=True, overwrite_a=True)
        return self.confidence * (solution @ known if short else solution)
