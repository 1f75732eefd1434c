"""The rating model on one training set: its fit, and predictions from its draws."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.models.bayesian_pmf.covariates import Covariates, FeatureDesign, taste_basis
from recsys_plugins.models.bayesian_pmf.gibbs import fit_gibbs, gaussian_draws
from recsys_plugins.models.bayesian_pmf.likelihoods import likelihood_of
from recsys_plugins.models.bayesian_pmf.problem import SIDES, Problem, Side, predictor
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings

_BLOCK_CELLS = 2**20
# Beside exposure, the rating is a light weight, which a few draws estimate well enough.
_WEIGHT_DRAWS = 16
# On an open scale, one huge count must not put its item on every list.
_MAX_Z_SCORE = 3
_ALL = slice(None)


class RatingPosterior:
    """`arrays` is all that is learnt. Draws of users or items are rows by draws by a bias and the factors."""

    def __init__(
        self,
        histories: Histories,
        n_items: int,
        codes: dict[str, Codes],
        designs: dict[str, FeatureDesign],
        settings: BayesianSettings,
        arrays: dict[str, np.ndarray],
    ) -> None:
        self.histories, self.n_items, self.codes, self.designs = histories, n_items, codes, designs
        self.settings, self.arrays = settings, arrays
        rated = np.isfinite(histories.ratings)
        self.ratings = histories.ratings[rated].astype(np.float64)
        self.likelihood = likelihood_of(settings.likelihood, self.ratings)
        self.numbers = {"user": histories.owners[rated], "item": histories.items[rated]}
        # By number: the row among those with ratings, or -1.
        self.places = {
            side: _places(self.numbers[side], size) for side, size in zip(SIDES, (len(histories), n_items), strict=True)
        }

    def fit(self, rng: np.random.Generator) -> list[str]:
        """Returns what the user should know about the fit."""
        settings = self.settings
        self.arrays |= {
            f"{side}_basis": taste_basis(chosen, settings.taste_size, int(rng.integers(2**32)))
            for side, chosen in self._chosen.items()
        }
        problem = self.problem()
        affordable = problem.affordable_draws()
        if settings.method == "gibbs":
            draws, failures = fit_gibbs(problem, rng)
        else:
            from recsys_plugins.models.bayesian_pmf import pymc_fits

            draws, failures = (pymc_fits.fit_nuts if settings.method == "nuts" else pymc_fits.fit_advi)(problem, rng)
        self.arrays |= draws
        for side in SIDES:
            self.arrays[f"{side}_normals"] = _balanced_normals(draws[f"{side}_scales"].shape, rng)

        notes = []
        if failures:
            notes.append(f"the fit has not converged ({'; '.join(failures)}). Raise epochs above {settings.length}.")
        if affordable < settings.draws:
            notes.append(f"draws_memory_mb={settings.draws_memory_mb:g} holds {affordable} of {settings.draws} draws.")
        return notes

    def problem(self) -> Problem:
        sides = {
            side: Side(places[self.numbers[side]], self._matrices[side][places >= 0], self._covariates[side].widths)
            for side, places in self.places.items()
        }
        return Problem(sides, self.likelihood.observed(self.ratings), self.likelihood, self.settings)

    def users(self, query: Query, draws: slice = _ALL) -> np.ndarray:
        """Users who were fitted keep their draws. Others start from their prior and learn from their ratings."""
        places, history = self.places["user"][query.users], query.history
        if (places >= 0).all():
            return self.arrays["user_rows"][places, draws]
        covariates = self._covariates["user"].matrix(query.features, history.matrix(self.n_items))
        rows = self._rows("user", places, covariates, draws)
        for row in np.unique(history.owners[np.isfinite(history.ratings) & (places < 0)[history.owners]]):
            own = history.take(np.array([row]))
            rated = np.isfinite(own.ratings)
            prior_mean = self._prior_means("user", covariates[row], draws)[0]
            rows[row] = self._given_ratings(prior_mean, own.items[rated], own.ratings[rated], draws)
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
        """User numbers by draws. A new user is as noisy as the prior expects."""
        places = self.places["user"][users]
        return self.arrays["noise"] * np.where(places[:, None] < 0, 1, self.arrays["user_noise"][places, :, 0])

    def predictor(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Pairs by draws, from the draws of one user or of one for each item."""
        return self.arrays["mean"] + predictor(users, self.items(items))

    def blocks(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Pieces whose draws take little memory."""
        step = max(_BLOCK_CELLS // self.arrays["item_scales"].size, 1)
        return (values[start : start + step] for start in range(0, len(values), step))

    def mean_predictor(self, query: Query) -> np.ndarray:
        """Users by item numbers: the mean over draws, as one product of matrices."""
        draws, items = self._catalogue
        users = self.users(query, draws)
        offsets = (users[..., 0] + self.arrays["mean"][draws]).mean(axis=1, keepdims=True)
        users[..., 0] = 1
        return offsets + (users.reshape(len(users), -1) / np.float32(users.shape[1])) @ items.T

    def z_scores(self, query: Query) -> np.ndarray:
        """Users by item numbers: how far the rating is above the usual one, in standard deviations of the ratings."""
        likelihood = self.likelihood
        z_scores = (self.mean_predictor(query) - likelihood.centre) / likelihood.spread
        return np.clip(z_scores, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)

    @cached_property
    def _catalogue(self) -> tuple[slice, np.ndarray]:
        """Every item's draws side by side, thinned to the memory bound."""
        stored, width = self.arrays["item_scales"].shape
        affordable = self.settings.draws_memory_mb * 1e6 // (self.n_items * width * np.float32().nbytes)
        wanted = stored if self.settings.ranking == "rating" else _WEIGHT_DRAWS
        draws = slice(None, None, int(np.ceil(stored / np.clip(affordable, 1, wanted))))
        items = np.empty((self.n_items, len(range(stored)[draws]), width), np.float32)
        for block in self.blocks(np.arange(len(items))):
            items[block] = self.items(block, draws)
        return draws, items.reshape(len(items), -1)

    def _rows(self, side: str, places: np.ndarray, covariates: sparse.csr_matrix, draws: slice) -> np.ndarray:
        rows, new = self.arrays[f"{side}_rows"][places, draws], places < 0
        if new.any():
            # All new rows share one set of normals, so that no prediction depends on what else was asked.
            normals = self.arrays[f"{side}_normals"][draws]
            deviations = self.arrays[f"{side}_scales"][draws] * normals
            rows[new] = self._prior_means(side, covariates[new], draws) + deviations - deviations.mean(axis=0)
        return rows

    def _prior_means(self, side: str, covariates: sparse.csr_matrix, draws: slice) -> np.ndarray:
        effects = self.arrays[f"{side}_effects"][:, draws]
        return (covariates @ effects.reshape(len(effects), -1)).reshape(-1, *effects.shape[1:])

    def _given_ratings(self, mean: np.ndarray, items: np.ndarray, ratings: np.ndarray, draws: slice) -> np.ndarray:
        """One user's conditional draws, from their prior mean and each draw of the items."""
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
    present = np.bincount(numbers, minlength=size) > 0
    return np.where(present, np.cumsum(present) - 1, -1)


def _balanced_normals(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Normals whose columns have exactly mean 0 and variance 1, so that a few of them misstate no prior."""
    normals = rng.standard_normal(shape, np.float32)
    return (normals - normals.mean(axis=0)) / normals.std(axis=0) if len(normals) > 1 else normals
