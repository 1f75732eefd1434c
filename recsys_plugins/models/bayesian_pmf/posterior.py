"""Fit the rating model on one training set, and predict from its posterior draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.models.bayesian_pmf.covariates import Covariates, FeatureDesign, taste_basis
from recsys_plugins.models.bayesian_pmf.gibbs import fit_gibbs, gaussian_draws
from recsys_plugins.models.bayesian_pmf.likelihoods import likelihood_of
from recsys_plugins.models.bayesian_pmf.problem import SIDES, RatedRows, RatingProblem, predictor
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings

_BLOCK_CELLS = 2**20
# When ranking combines exposure and rating, the rating has little weight, so this few draws estimate it well enough.
_WEIGHT_DRAWS = 16
# Z-scores are clipped to this, so that on an unbounded scale one huge rating does not put its item on every list.
_MAX_Z_SCORE = 3
_ALL = slice(None)


@dataclass(eq=False)
class RatingPosterior:
    """The posterior of the rating model. `arrays` holds everything that is learnt, and `fit` fills it.

    The draws of users or items have the shape (rows, draws, 1 + embedding_size). On the last axis, the bias comes first
    and the factors follow.
    """

    histories: Histories
    n_items: int
    codes: dict[str, Codes]
    designs: dict[str, FeatureDesign]
    settings: BayesianSettings
    arrays: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        histories = self.histories
        rated = np.isfinite(histories.ratings)
        self.ratings = histories.ratings[rated].astype(np.float64)
        self.likelihood = likelihood_of(self.settings.likelihood, self.ratings)
        self.numbers = {"user": histories.owners[rated], "item": histories.items[rated]}
        # This maps a user's or item's number to its row in the draws, or to -1 if it has no ratings.
        sizes = {"user": len(histories), "item": self.n_items}
        self.places = {side: _places(self.numbers[side], sizes[side]) for side in SIDES}

    def fit(self, rng: np.random.Generator) -> list[str]:
        """Fit the model, and return notes for the user, such as that the fit has not converged."""
        settings = self.settings
        self.arrays |= {
            f"{side}_basis": taste_basis(chosen, settings.taste_size, int(rng.integers(2**32)))
            for side, chosen in self._chosen.items()
        }
        problem = self.problem()
        affordable = problem.affordable_draws()
        if settings.inference == "gibbs":
            draws, failures = fit_gibbs(problem, rng)
        else:
            from recsys_plugins.models.bayesian_pmf import pymc_fits

            draws, failures = (pymc_fits.fit_nuts if settings.inference == "nuts" else pymc_fits.fit_advi)(problem, rng)
        self.arrays |= draws
        for side in SIDES:
            self.arrays[f"{side}_normals"] = _balanced_normals(draws[f"{side}_scales"].shape, rng)

        notes = []
        if failures:
            notes.append(f"the fit has not converged ({'; '.join(failures)}). Raise epochs above {settings.length}.")
        if affordable < settings.draws:
            notes.append(f"draws_memory_mb={settings.draws_memory_mb:g} holds {affordable} of {settings.draws} draws.")
        return notes

    def problem(self) -> RatingProblem:
        sides = {
            side: RatedRows(
                places[self.numbers[side]], self._matrices[side][places >= 0], self._covariates[side].widths
            )
            for side, places in self.places.items()
        }
        return RatingProblem(sides, self.likelihood.observed(self.ratings), self.likelihood, self.settings)

    def users(self, query: Query, draws: slice = _ALL) -> np.ndarray:
        """Return the draws of a query's users.

        A user who had ratings in training keeps the fitted draws. Any other user's are drawn from the prior, updated
        with the ratings in their history.
        """
        places, history = self.places["user"][query.users], query.history
        if (places >= 0).all():
            return self.arrays["user_rows"][places, draws]
        covariates = self._covariates["user"].matrix(query.features, history.matrix(self.n_items))
        rows = self._rows("user", places, covariates, draws)
        for row in np.unique(history.owners[np.isfinite(history.ratings) & (places < 0)[history.owners]]):
            events = history.take(np.array([row]))
            rated = np.isfinite(events.ratings)
            prior_mean = self._prior_means("user", covariates[row], draws)[0]
            rows[row] = self._fold_in_user(prior_mean, events.items[rated], events.ratings[rated], draws)
        return rows

    def items(self, numbers: np.ndarray, draws: slice = _ALL) -> np.ndarray:
        return self._rows("item", self.places["item"][numbers], self._matrices["item"][numbers], draws)

    def predict(self, query: Query, rows: np.ndarray, items: np.ndarray, level: float) -> dict[str, np.ndarray]:
        columns = {name: np.empty(len(rows)) for name in ("rating", "low", "high")}
        for block in self.blocks(np.argsort(rows, kind="stable")):
            asked, row = np.unique(rows[block], return_inverse=True)
            draws = self.predictor(self.users(query.take(asked))[row], items[block])
            for name, values in self.likelihood.summarise(draws, self.noise(query.users[rows[block]]), level).items():
                columns[name][block] = values
        return columns

    def noise(self, users: np.ndarray) -> np.ndarray:
        """Return the noise of these users, of shape (users, draws). A new user gets the prior mean."""
        places = self.places["user"][users]
        return self.arrays["noise"] * np.where(places[:, None] < 0, 1, self.arrays["user_noise"][places, :, 0])

    def predictor(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the linear predictor, of shape (items, draws). `users` has one row, or one for each item."""
        return self.arrays["mean"] + predictor(users, self.items(items))

    def blocks(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Split `values` into blocks that are small enough for their draws to take little memory."""
        step = max(_BLOCK_CELLS // self.arrays["item_scales"].size, 1)
        return (values[start : start + step] for start in range(0, len(values), step))

    def mean_predictor(self, query: Query) -> np.ndarray:
        """Return the linear predictor's mean over the draws, of shape (users, n_items)."""
        draws, items = self._thinned_item_draws
        users = self.users(query, draws)
        offsets = (users[..., 0] + self.arrays["mean"][draws]).mean(axis=1, keepdims=True)
        users[..., 0] = 1
        return offsets + (users.reshape(len(users), -1) / np.float32(users.shape[1])) @ items.T

    def z_scores(self, query: Query) -> np.ndarray:
        """Return how far each predicted rating lies above the typical one, in standard deviations of the ratings."""
        likelihood = self.likelihood
        z_scores = (self.mean_predictor(query) - likelihood.centre) / likelihood.spread
        return np.clip(z_scores, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)

    @cached_property
    def _thinned_item_draws(self) -> tuple[slice, np.ndarray]:
        """The slice of the draws that fits the memory limit, and a matrix with those draws of each item in one row."""
        stored, width = self.arrays["item_scales"].shape
        affordable = self.settings.draws_memory_mb * 1e6 // (self.n_items * width * np.float32().nbytes)
        wanted = stored if self.settings.ranking == "rating" else _WEIGHT_DRAWS
        draws = slice(None, None, int(np.ceil(stored / np.clip(affordable, 1, wanted))))
        items = np.empty((self.n_items, len(range(stored)[draws]), width), np.float32)
        for block in self.blocks(np.arange(len(items))):
            items[block] = self.items(block, draws)
        return draws, items.reshape(len(items), -1)

    def _rows(self, side: str, places: np.ndarray, covariates: sparse.csr_matrix, draws: slice) -> np.ndarray:
        """Return the draws of users or items. Those whose entry in `places` is -1 are drawn from their prior."""
        rows, new = self.arrays[f"{side}_rows"][places, draws], places < 0
        if new.any():
            # All new rows use the same stored normal numbers, so that a prediction does not depend on what else is in
            # the query.
            normals = self.arrays[f"{side}_normals"][draws]
            deviations = self.arrays[f"{side}_scales"][draws] * normals
            rows[new] = self._prior_means(side, covariates[new], draws) + deviations - deviations.mean(axis=0)
        return rows

    def _prior_means(self, side: str, covariates: sparse.csr_matrix, draws: slice) -> np.ndarray:
        effects = self.arrays[f"{side}_effects"][:, draws]
        return (covariates @ effects.reshape(len(effects), -1)).reshape(-1, *effects.shape[1:])

    def _fold_in_user(self, mean: np.ndarray, items: np.ndarray, ratings: np.ndarray, draws: slice) -> np.ndarray:
        """Return one new user's draws, given their prior mean, their ratings and each draw of the rated items."""
        design = self.items(items, draws).astype(np.float64)
        values, weights = self.likelihood.as_normal(ratings, self.arrays["noise"][draws])
        targets = values[:, None] - self.arrays["mean"][draws] - design[..., 0]
        design[..., 0] = 1
        weighted, prior = design * weights[..., None], self.arrays["user_scales"][draws] ** -2
        precision = weighted.transpose(1, 2, 0) @ design.transpose(1, 0, 2) + prior[..., None] * np.eye(prior.shape[1])
        shift = np.einsum("nsd,ns->sd", weighted, targets) + prior * mean
        return gaussian_draws(precision.T, shift.T, self.arrays["user_normals"][draws].T).T

    @cached_property
    def _chosen(self) -> dict[str, sparse.csr_matrix]:
        chosen = self.histories.matrix(self.n_items)
        return {"user": chosen, "item": chosen.T.tocsr()}

    @cached_property
    def _covariates(self) -> dict[str, Covariates]:
        return {
            side: Covariates(self.designs[side], chosen.getnnz(axis=1), self.arrays[f"{side}_basis"])
            for side, chosen in self._chosen.items()
        }

    @cached_property
    def _matrices(self) -> dict[str, sparse.csr_matrix]:
        return {side: self._covariates[side].matrix(self.codes[side], self._chosen[side]) for side in SIDES}


def _places(numbers: np.ndarray, size: int) -> np.ndarray:
    """Return each number's rank among the distinct `numbers`, or -1 if it is not among them."""
    present = np.bincount(numbers, minlength=size) > 0
    return np.where(present, np.cumsum(present) - 1, -1)


def _balanced_normals(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw normal numbers whose columns have exactly mean 0 and variance 1, so that even a few match the prior."""
    normals = rng.standard_normal(shape, np.float32)
    return (normals - normals.mean(axis=0)) / normals.std(axis=0) if len(normals) > 1 else normals
