"""The rating and exposure models in PyMC. The faster fits are tested against these."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse

from recsys_plugins.models.bayesian_pmf.problem import RatedRows, RatingProblem
from recsys_plugins.models.bayesian_pmf.settings import (
    EFFECT_PRIOR,
    EXPOSURE_PRIOR,
    MEAN_PRIOR_SD,
    NOISE_PRIOR,
    ROW_PRIOR,
    USER_NOISE_PRIOR,
)

_CLASSIC_MEAN_PRIOR = (2, 0.5)
_OVERDISPERSION_SD = 1.0


def rating_model(problem: RatingProblem, centred: bool, batch_size: int | None = None) -> pm.Model:
    """Declare the rating model, with a variable for each entry of a `Draw`.

    `centred` chooses the parametrisation, which does not change the posterior. With a `batch_size`, the likelihood is
    estimated from minibatches.
    """
    likelihood, name = problem.likelihood, problem.settings.likelihood
    data = (problem.sides["user"].index, problem.sides["item"].index, problem.observed)
    n_ratings = len(problem.observed)
    with pm.Model() as model:
        if problem.settings.preset == "classic":
            rating = pm.Gamma("mean_rating", *_CLASSIC_MEAN_PRIOR) - likelihood.origin
            fitted = rating / likelihood.unit
            mean = pm.Deterministic("mean", fitted if name == "normal" else pt.log(fitted))
            prior = _classic_rows
        else:
            mean = pm.Normal("mean", likelihood.centre, MEAN_PRIOR_SD)
            prior = _hierarchical_rows
        user_rows, item_rows = (prior(label, side, problem.width, centred) for label, side in problem.sides.items())

        batched = batch_size is not None and batch_size < n_ratings
        user, item, observed = pm.Minibatch(*data, batch_size=batch_size) if batched else data
        users, items = user_rows[user], item_rows[item]
        predictor = mean + users[:, 0] + items[:, 0] + (users[:, 1:] * items[:, 1:]).sum(axis=1)
        given = {"observed": observed, "total_size": n_ratings if batched else None}
        shape = (len(problem.sides["user"]), 1)
        weights = pm.Gamma("user_weights", *USER_NOISE_PRIOR, shape=shape) if name == "normal" else pt.ones(shape)
        user_noise = pm.Deterministic("user_noise", 1 / weights)
        if name == "normal":
            noise = pm.Deterministic("noise", 1 / pm.Gamma("noise_precision", *NOISE_PRIOR))
            pm.Normal("ratings", predictor, pt.sqrt(noise * user_noise[:, 0][user]), **given)
        elif name == "poisson":
            pm.Deterministic("noise", 0 * mean)
            pm.Poisson("ratings", pt.exp(predictor), **given)
        else:
            noise = pm.HalfNormal("noise", _OVERDISPERSION_SD)
            pm.NegativeBinomial("ratings", mu=pt.exp(predictor), alpha=1 / noise, **given)
    return model


def exposure_model(chosen: sparse.csr_matrix, size: int) -> pm.Model:
    """Declare the exposure model: each cell of the 0/1 matrix is Poisson, at a dot product of Gamma factors."""
    user, item = chosen.nonzero()
    with pm.Model() as model:
        users = pm.Gamma("user", *EXPOSURE_PRIOR, shape=(chosen.shape[0], size))
        items = pm.Gamma("item", *EXPOSURE_PRIOR, shape=(chosen.shape[1], size))
        # An empty cell adds only minus its rate, and the sum of all rates is a product of two sums.
        chosen_cells = pt.log((users[user] * items[item]).sum(axis=1)).sum()
        pm.Potential("cells", chosen_cells - (users.sum(axis=0) * items.sum(axis=0)).sum())
    return model


def _hierarchical_rows(label: str, side: RatedRows, width: int, centred: bool) -> Any:
    group = np.repeat(np.arange(len(side.widths)), side.widths)
    effect_precisions = pm.Gamma(f"{label}_effect_precisions", *EFFECT_PRIOR, shape=(len(side.widths), width))
    effects = _normal(f"{label}_effects", 0, effect_precisions[group] ** -0.5, (len(group), width), centred)
    scales = pm.Deterministic(f"{label}_scales", pm.Gamma(f"{label}_precisions", *ROW_PRIOR, shape=width) ** -0.5)
    covariates = pytensor.sparse.as_sparse_variable(side.covariates.astype(np.float64))
    means = pytensor.sparse.structured_dot(covariates, effects)
    return _normal(f"{label}_rows", means, scales, (len(side), width), centred)


def _classic_rows(label: str, side: RatedRows, width: int, centred: bool) -> Any:
    """Declare the classic priors. A bias has variance 1/sqrt(number of ratings), and that of a new row has 1."""
    factor_scales = pt.ones(width) * pm.HalfCauchy(f"{label}_factor_scale", 1)
    scales = pm.Deterministic(f"{label}_scales", pt.where(np.arange(width) == 0, 1, factor_scales))
    pm.Deterministic(f"{label}_effects", 0 * scales[None])
    narrowing = np.ones((len(side), width))
    narrowing[:, 0] = np.bincount(side.index) ** -0.25
    return _normal(f"{label}_rows", 0, scales * narrowing, narrowing.shape, centred)


def _normal(name: str, mean: Any, scale: Any, shape: tuple[int, int], centred: bool) -> Any:
    if centred:
        return pm.Normal(name, mean, scale, shape=shape)
    return pm.Deterministic(name, mean + scale * pm.Normal(f"{name}_standard", shape=shape))
