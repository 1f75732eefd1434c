"""Fit the exposure model, which predicts which items a user interacts with, whatever their rating.

It is the Poisson factorisation of `declarations.exposure_model`, fitted by coordinate ascent variational inference
(CAVI).
"""

import numpy as np
from scipy import sparse, special

from recsys_plugins.console import track
from recsys_plugins.models.bayesian_pmf.settings import EXPOSURE_PRIOR, BayesianSettings

_FOLD_IN_STEPS = 20
_BLOCK_ROWS = 2**13
_PROFILE_PRIOR_COUNT = 5
# The fit has converged if its last pass changed the mean log rate of the observed cells by less than this.
_TOLERANCE = 0.005


def fit_cavi(
    chosen: sparse.csr_matrix, settings: BayesianSettings, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the posterior's arithmetic and geometric means of the item factors, and the checks that failed.

    `chosen` is the 0/1 matrix of users by items. The time of a pass is proportional to its non-zero cells.
    """
    (shape, rate), size = EXPOSURE_PRIOR, settings.exposure_size
    user_shapes, item_shapes = (shape + rng.random((count, size), np.float32) for count in chosen.shape)
    user_rates: np.ndarray = np.full(size, rate, np.float32)
    item_rates = user_rates
    fits = [-np.inf]
    for _ in track(range(settings.exposure_epochs), "Fitting exposure"):
        users, items = _geometric_means(user_shapes, user_rates), _geometric_means(item_shapes, item_rates)
        ratios = _ratios(chosen, users, items)
        user_shapes, user_rates = shape + users * (ratios @ items), rate + item_shapes.sum(axis=0) / item_rates
        item_shapes, item_rates = shape + items * (ratios.T @ users), rate + user_shapes.sum(axis=0) / user_rates
        fits.append(-np.log(ratios.data).mean())
    failures = ["its rates were still moving"] if abs(fits[-1] - fits[-2]) > _TOLERANCE else []
    return {"means": item_shapes / item_rates, "geometric_means": _geometric_means(item_shapes, item_rates)}, failures


def fold_in(chosen: sparse.csr_matrix, fitted: dict[str, np.ndarray]) -> np.ndarray:
    """Return the posterior mean of the factors of users with these histories, given the fitted item factors."""
    (shape, rate), items = EXPOSURE_PRIOR, fitted["geometric_means"]
    shapes, rates = np.ones((chosen.shape[0], items.shape[1]), np.float32), rate + fitted["means"].sum(axis=0)
    for _ in range(_FOLD_IN_STEPS):
        users = _geometric_means(shapes, rates)
        shapes = shape + users * (_ratios(chosen, users, items) @ items)
    return shapes / rates


def feature_profiles(features: sparse.csr_matrix, factors: np.ndarray) -> np.ndarray:
    """Return, for each feature value, how much more than average the rows with that value load on each factor."""
    shares = factors / factors.sum(axis=1, keepdims=True)
    holders = np.asarray(features.sum(axis=0)).T
    profiles = (features.T @ shares / shares.mean(axis=0) + _PROFILE_PRIOR_COUNT) / (holders + _PROFILE_PRIOR_COUNT)
    return profiles.astype(np.float32)


def tilt_by_features(factors: np.ndarray, features: sparse.csr_matrix, profiles: np.ndarray) -> np.ndarray:
    """Shift the factors of rows without interactions towards the profiles of their features, keeping their sum."""
    tilted = factors * np.exp(features @ np.log(profiles) / np.sqrt(np.maximum(features.getnnz(axis=1), 1))[:, None])
    return tilted * (factors.sum(axis=1) / tilted.sum(axis=1))[:, None]


def _geometric_means(shapes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    return np.exp(special.digamma(shapes)) / rates


def _ratios(chosen: sparse.csr_matrix, users: np.ndarray, items: np.ndarray) -> sparse.csr_matrix:
    """Return `chosen` with each non-zero cell divided by its Poisson rate."""
    owners = np.repeat(np.arange(len(users)), np.diff(chosen.indptr))
    rates = np.empty(chosen.nnz, np.float32)
    for start in range(0, chosen.nnz, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        rates[block] = np.einsum("nk,nk->n", users.take(owners[block], 0), items.take(chosen.indices[block], 0))
    return sparse.csr_matrix((chosen.data / rates, chosen.indices, chosen.indptr), chosen.shape)
