"""A blocked Gibbs sampler for the Normal model of `declarations.rating_model`."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from recsys_plugins.console import track
from recsys_plugins.models.bayesian_pmf.diagnostics import Probes, chain_failures
from recsys_plugins.models.bayesian_pmf.problem import Draw, DrawStore, RatedRows, RatingProblem
from recsys_plugins.models.bayesian_pmf.settings import (
    EFFECT_PRIOR,
    MEAN_PRIOR_SD,
    NOISE_PRIOR,
    ROW_PRIOR,
    START_SD,
    USER_NOISE_PRIOR,
)

_BURN_IN = 0.2
_BLOCK_CELLS = 2**18


def fit_gibbs(problem: RatingProblem, rng: np.random.Generator) -> tuple[Draw, list[str]]:
    """Run the sampler, and return the draws that are kept and the convergence checks that failed."""
    sweeps, n_ratings = problem.settings.length, len(problem.observed)
    burn_in = int(sweeps * _BURN_IN)
    store, probes, predictions = DrawStore(problem, sweeps - burn_in), Probes(problem, rng), []
    users = _SideSampler(problem, problem.sides["user"], problem.sides["item"], rng)
    items = _SideSampler(problem, problem.sides["item"], problem.sides["user"], rng)
    counts, everyone = np.bincount(problem.sides["user"].index), np.ones(len(items.rows))
    mean, precision, weights = 0.0, 1.0, np.ones(len(counts))
    for sweep in track(range(sweeps), "Sampling ratings"):
        items.sample(users.rows, mean, everyone, precision * weights)
        totals, squares = users.sample(items.rows, mean, precision * weights, everyone)
        weights = _precision(USER_NOISE_PRIOR, counts, precision * squares, rng)
        precision = float(_precision(NOISE_PRIOR, n_ratings, weights @ squares, rng))
        certainty = precision * weights @ counts + MEAN_PRIOR_SD**-2
        mean = float(rng.normal(precision * weights @ (totals + counts * mean) / certainty, certainty**-0.5))
        users.sample_prior()
        items.sample_prior()
        if sweep >= burn_in:
            draw = users.draw("user") | items.draw("item")
            draw |= {"mean": np.array(mean), "noise": np.array(1 / precision), "user_noise": 1 / weights[:, None]}
            store.offer(sweep - burn_in, draw)
            predictions.append(probes(draw))
    return store.arrays, chain_failures(np.array(predictions))


class _SideSampler:
    """The sampler's state for the users, or for the items: their biases and factors, and their shared prior."""

    def __init__(self, problem: RatingProblem, side: RatedRows, other: RatedRows, rng: np.random.Generator) -> None:
        self.rng, width = rng, problem.width
        ratings = sparse.csr_matrix((problem.observed, (side.index, other.index)), (len(side), len(other)))
        step = max(_BLOCK_CELLS // width**2, 1)
        self.blocks = [(slice(at, at + step), ratings[at : at + step]) for at in range(0, len(side), step)]
        self.covariates = side.covariates.astype(np.float64)
        self.gram = (self.covariates.T @ self.covariates).toarray()
        self.groups = [slice(*ends) for ends in pairwise(np.cumsum([0, *side.widths]))]
        self.spectra = [np.linalg.eigh(self.gram[group, group]) for group in self.groups]

        self.rows = rng.normal(0, START_SD, (len(side), width))
        self.prior_means = np.zeros_like(self.rows)
        self.precisions = np.full(width, ROW_PRIOR[0] / ROW_PRIOR[1])
        self.effects = np.zeros((len(self.gram), width))
        self.effect_precisions = np.full((len(self.groups), width), START_SD**-2)

    def draw(self, side: str) -> Draw:
        return {f"{side}_rows": self.rows, f"{side}_effects": self.effects, f"{side}_scales": self.precisions**-0.5}

    def sample(self, others: np.ndarray, mean: float, weights: np.ndarray, other_weights: np.ndarray) -> np.ndarray:
        """Draw every row's bias and factors, given the rows `others` of the other side.

        The precision of a rating is the product of its row's entry in `weights` and the other row's entry in
        `other_weights`. The result holds each row's sum of residuals and sum of squared residuals, both weighted by
        `other_weights`.
        """
        width = others.shape[1]
        design = np.column_stack([np.ones(len(others)), others[:, 1:]])
        first, second = np.tril_indices(width)
        products = design.take(first, axis=1)
        products *= design.take(second, axis=1)
        offsets, diagonal = mean + others[:, 0], np.arange(width)
        sums = np.empty((2, len(self.rows)))
        for block, ratings in self.blocks:
            targets = ratings.data - offsets[ratings.indices]
            given = other_weights[ratings.indices]
            moments = (_with_values(ratings, given * targets) @ design).T
            gram = np.empty((width, width, ratings.shape[0]))
            gram[first, second] = gram[second, first] = (_with_values(ratings, given) @ products).T
            precision = weights[block] * gram
            precision[diagonal, diagonal] += self.precisions[:, None]
            shift = weights[block] * moments + (self.prior_means[block] * self.precisions).T
            rows = gaussian_draws(precision, shift, self.rng.standard_normal(shift.shape))
            self.rows[block] = rows.T
            fitted = np.einsum("ijn,jn->in", gram, rows)
            squares = np.add.reduceat(given * targets**2, ratings.indptr[:-1])
            sums[:, block] = moments[0] - fitted[0], squares + (rows * (fitted - 2 * moments)).sum(axis=0)
        return sums

    def sample_prior(self) -> None:
        """Draw the effects of each group of covariates, and then the precisions of the prior.

        A group's effects are drawn in the eigenbasis of its Gram matrix, where they are independent.
        """
        moments = self.covariates.T @ self.rows
        for number, (group, (values, vectors)) in enumerate(zip(self.groups, self.spectra, strict=True)):
            self.effects[group] = 0
            shift = vectors.T @ (moments[group] - self.gram[group] @ self.effects) * self.precisions
            certainty = values[:, None] * self.precisions + self.effect_precisions[number]
            effects = self.effects[group] = vectors @ self.rng.normal(shift / certainty, certainty**-0.5)
            self.effect_precisions[number] = _precision(EFFECT_PRIOR, len(effects), (effects**2).sum(0), self.rng)
        self.prior_means = self.covariates @ self.effects
        squares = ((self.rows - self.prior_means) ** 2).sum(axis=0)
        self.precisions = _precision(ROW_PRIOR, len(self.rows), squares, self.rng)


def gaussian_draws(precision: np.ndarray, shift: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Draw from N(precision⁻¹ shift, precision⁻¹), once for each index of the last axis. This overwrites `precision`.

    `normals` are the standard normal numbers to use. The Cholesky solve is written out to run across all systems at
    once, because for such small matrices the overhead of calling LAPACK exceeds the work.
    """
    lower, values = precision, np.array(shift, order="C")
    for j in range(len(lower)):
        lower[j:, j] -= np.einsum("ikn,kn->in", lower[j:, :j], lower[j, :j])
        lower[j:, j] /= np.sqrt(lower[j, j])
        values[j] = (values[j] - np.einsum("kn,kn->n", lower[j, :j], values[:j])) / lower[j, j]
    values += normals
    for j in reversed(range(len(lower))):
        values[j] = (values[j] - np.einsum("kn,kn->n", lower[j + 1 :, j], values[j + 1 :])) / lower[j, j]
    return values


def _precision(
    prior: tuple[float, float], count: np.ndarray | int, squares: np.ndarray | float, rng: np.random.Generator
) -> np.ndarray:
    """Draw a precision from its Gamma posterior, given the number of residuals and their sum of squares."""
    return np.asarray(rng.gamma(prior[0] + count / 2, 1 / (prior[1] + squares / 2)))


def _with_values(matrix: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)
