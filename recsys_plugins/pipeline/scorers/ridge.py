"""An encoder that computes a user's vector from their history by ridge regression."""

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
    """Finds the user vector that best predicts 1 for the history's items and 0 for all other trained items.

    The history's items have the weights `c`, and all others the weight 1. With `H = item_factors[history]`, it solves

        (gram + H.T @ diag(c - 1) @ H) @ vector = H.T @ c

    Attributes:
        item_factors: The items' vectors as float32, of shape (item numbers, dimensions). Row 0 is zeros.
        gram: The trained items' Gram matrix, as float64, with the regularisation added to its diagonal.
        confidence: The weight of one event, at least 1.
        repeats: Whether a history may hold an item several times. The item then has the weight of all its events.
    """

    item_factors: np.ndarray
    gram: np.ndarray
    confidence: float
    repeats: bool = False

    def vectors(self, query: Query) -> np.ndarray:
        history = query.history
        # The systems are too small to gain from threads, and idle BLAS threads would take processor time from torch's.
        with _THREADS.limit(limits=1, user_api="blas") if len(query) > 1 else nullcontext():
            solved = np.stack([self._solve(items) for items in np.split(history.items, history.offsets[1:-1])])
            return (solved @ self._whitening.T).astype(np.float32)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions:
        distinct, counts = np.unique(query.history.items, return_counts=True)
        factors, weights = self.item_factors[distinct].astype(np.float64), self.confidence * counts[:, None]
        system = self.gram + factors.T @ ((weights - 1) * factors)
        terms = weights * factors @ np.linalg.solve(system, self.item_factors[items].T)
        return Contributions("items", distinct, terms)

    @cached_property
    def _whitening(self) -> np.ndarray:
        """The change of basis that turns `gram` into the identity. After it, float32 is precise enough."""
        return np.linalg.inv(np.linalg.cholesky(self.gram).T)

    @cached_property
    def _whitened_factors(self) -> np.ndarray:
        return (self.item_factors @ self._whitening).astype(np.float32)

    def _solve(self, items: np.ndarray) -> np.ndarray:
        """Return the vector for one history's items, in the basis of `_whitening`."""
        if self.repeats:
            distinct, counts = np.unique(items, return_counts=True)
            if len(distinct) < len(items):
                return self._solve_weighted(distinct, self.confidence * counts)
        factors = self._whitened_factors[items]
        if self.confidence == 1 or not len(factors):
            return factors.sum(axis=0)
        # With fewer items than dimensions, an equivalent system with one equation for each item is smaller.
        short = len(factors) < factors.shape[1]
        system = blas.ssyrk(self.confidence - 1, factors.T, trans=short, lower=True)
        system.flat[:: len(system) + 1] += 1
        sums = np.ones(len(factors), np.float32) if short else factors.sum(axis=0)
        _, solution, _ = lapack.sposv(system, sums, lower=True, overwrite_a=True)
        return self.confidence * (solution @ factors if short else solution)

    def _solve_weighted(self, items: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Do the same as `_solve` for distinct items that each have a different weight."""
        # This uses float64, because the weights can differ by many orders of magnitude.
        factors = self._whitened_factors[items].astype(np.float64)
        system = blas.dsyrk(1.0, factors.T * np.sqrt(weights - 1), lower=True)
        system.flat[:: len(system) + 1] += 1
        return lapack.dposv(system, weights @ factors, lower=True, overwrite_a=True)[1].astype(np.float32)
