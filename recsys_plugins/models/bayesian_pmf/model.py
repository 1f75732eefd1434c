"""BayesianPMF: ratings with intervals, ranked together with what people choose to look at."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.models.base import FittedPlugin, Ratings
from recsys_plugins.models.bayesian_pmf import exposure
from recsys_plugins.models.bayesian_pmf.covariates import Kinds
from recsys_plugins.models.bayesian_pmf.exploration import explore
from recsys_plugins.models.bayesian_pmf.posterior import RatingPosterior
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace

_NO_RATINGS = "This needs ratings, and the training data has none. Name their column with dataset.columns.rating"


class BayesianPMF(Ratings, FittedPlugin):
    """Bayesian matrix factorisation: ratings with intervals, and lists that can explore."""

    Settings = BayesianSettings
    settings: BayesianSettings
    capabilities = Capabilities(history=True, features=True, new_items=True, ratings=True, uncertainty=True)
    search_space: ClassVar[SearchSpace] = {
        "exposure_size": Range(low=5, high=80, log=True),
        "rating_weight": Range(low=0.0, high=1.5),
        "embedding_size": [5, 10, 20],
    }

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)
        settings, rated = self.settings, bool(np.isfinite(dataset.histories.ratings).any())
        if settings.ranking == "rating" and not rated:
            raise UserError(f"{_NO_RATINGS}, or leave out ranking=rating.")
        tables = {"user": dataset.users, "item": dataset.items}
        self.kinds = {side: Kinds(table.codes if settings.use_features else {}) for side, table in tables.items()}
        self.capabilities = Capabilities(
            history=True,
            features=bool(self.kinds["user"].values),
            new_items=bool(self.kinds["item"].values),
            ratings=rated,
            uncertainty=rated,
        )
        self.posterior = RatingPosterior(dataset, settings, self.kinds) if rated else None
        self.exposure: dict[str, np.ndarray] = {}
        self.notes: list[str] = []

    def fit(self) -> None:
        for_ratings, for_exposure = np.random.default_rng(self.config["seed"]).spawn(2)
        if self.posterior:
            self.notes += self.posterior.fit(for_ratings)
        if self.settings.ranking != "rating":
            self._fit_exposure(for_exposure)

    def other_parameter(self) -> dict[str, Any]:
        parts = {"exposure": self.exposure, "posterior": self.posterior.arrays if self.posterior else {}}
        return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}

    def load_other_parameter(self, para: dict[str, Any]) -> None:
        for key, array in para.items():
            part, name = key.split(".")
            (self.exposure if part == "exposure" else self._rated.arrays)[name] = array

    def score(self, query: Query) -> np.ndarray:
        if self.settings.ranking == "rating":
            return self._rated.likelihood.expected(self._rated.mean_predictor(query))
        scores = np.log(self._exposure_users(query) @ self._exposure_items.T)
        if self.posterior and self.settings.ranking == "both":
            scores += self.settings.rating_weight * self.posterior.standing(query)
        return scores

    def predict_ratings(
        self, query: Query, rows: np.ndarray, items: np.ndarray, level: float = INTERVAL_LEVEL
    ) -> dict[str, np.ndarray]:
        return self._rated.predict(query, rows, items, level)

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray | None = None) -> dict[str, np.ndarray]:
        unseen = np.setdiff1d(np.arange(1, self.n_items), query.history.items if hidden is None else hidden)
        return explore(self._rated, query, unseen, k, factor)

    @property
    def _rated(self) -> RatingPosterior:
        if self.posterior is None:
            raise UserError(f"{_NO_RATINGS}.")
        return self.posterior

    def _fit_exposure(self, rng: np.random.Generator) -> None:
        users = np.flatnonzero(self.dataset.trained_users)
        chosen = self.dataset.histories.matrix(self.n_items)[users]
        if self.settings.exposure_inference == "advi":
            from recsys_plugins.models.bayesian_pmf.pymc_fits import fit_exposure_advi

            self.exposure, doubts = fit_exposure_advi(chosen, self.settings, rng)
        else:
            self.exposure, doubts = exposure.fit_cavi(chosen, self.settings, rng)
        self.notes += [f"the exposure fit has not converged ({doubt}). Raise exposure_epochs." for doubt in doubts]
        factors = exposure.fold_in(chosen, self.exposure)
        kinds = self.kinds["user"].matrix(self.dataset.users.codes, self.n_users)[users]
        self.exposure |= {"typical_user": factors.mean(axis=0), "profiles": exposure.kind_profiles(kinds, factors)}

    def _exposure_users(self, query: Query) -> np.ndarray:
        factors = exposure.fold_in(query.history.matrix(self.n_items), self.exposure)
        if (new := query.history.lengths == 0).any():
            kinds = self.kinds["user"].matrix(query.features, len(query))[new]
            typical = np.tile(self.exposure["typical_user"], (new.sum(), 1))
            factors[new] = exposure.lean_to_kind(typical, kinds, self.exposure["profiles"])
        return factors

    @cached_property
    def _exposure_items(self) -> np.ndarray:
        factors, known = self.exposure["means"].copy(), self.dataset.popularity > 0
        kinds = self.kinds["item"].matrix(self.dataset.items.codes, self.n_items)
        profiles = exposure.kind_profiles(kinds[known], factors[known])
        factors[~known] = exposure.lean_to_kind(factors[~known], kinds[~known], profiles)
        return factors
