"""BayesianPMF's predictions from its fitted arrays. Imports no torch, so that a bundle can hold it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Codes, Query
from recsys_plugins.core.sparse_products import dense_product
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.models.bayesian_pmf import exposure
from recsys_plugins.models.bayesian_pmf.covariates import FeatureDesign
from recsys_plugins.models.bayesian_pmf.exploration import explore
from recsys_plugins.models.bayesian_pmf.posterior import RatingPosterior
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.pipeline.scorers.base import ItemColumns, Scorer

NO_RATINGS = "This needs ratings, and the training data has none. Name their column with dataset.columns.rating"


@dataclass(frozen=True, eq=False)
class BayesianScorer(Scorer):
    """The fitted rating and exposure models, with the training rows that give the priors of new users and items.

    Attributes:
        codes: The features of the sides "user" and "item", by number. Empty if they are not used.
        draws: What the rating model has learnt. Fitting fills it.
        exposure: What the exposure model has learnt, likewise: arrays, and the sparse matrix `neighbours`.
    """

    form = "posterior draws"

    settings: BayesianSettings
    histories: Histories
    n_items: int
    codes: dict[str, Codes]
    draws: dict[str, np.ndarray] = field(default_factory=dict)
    exposure: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def designs(self) -> dict[str, FeatureDesign]:
        return {side: FeatureDesign(codes) for side, codes in self.codes.items()}

    @cached_property
    def rated(self) -> bool:
        return bool(np.isfinite(self.histories.ratings).any())

    @cached_property
    def posterior(self) -> RatingPosterior:
        if not self.rated:
            raise UserError(f"{NO_RATINGS}.")
        return RatingPosterior(self.histories, self.n_items, self.codes, self.designs, self.settings, self.draws)

    def scores(self, query: Query) -> np.ndarray:
        if self.settings.ranking == "rating":
            return self.posterior.likelihood.expected(self.posterior.mean_predictor(query))
        scores = np.log(self._exposure_rates(query))
        if self.rated and self.settings.ranking == "both":
            scores += self.settings.rating_weight * self.posterior.z_scores(query)
        return scores

    def details(self, query: Query, items: np.ndarray) -> ItemColumns:
        return self.posterior.predict(query, np.zeros(len(items), int), items, INTERVAL_LEVEL) if self.rated else {}

    @property
    def can_explore(self) -> bool:
        return self.rated

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray) -> ItemColumns:
        return explore(self.posterior, query, np.setdiff1d(np.arange(1, self.n_items), hidden), k, factor)

    def _exposure_rates(self, query: Query) -> np.ndarray:
        """Return the exposure rates, of shape (users, n_items).

        Factors describe an item with few users poorly. So `neighbour_share` of each user's total rate is moved to the
        nearest neighbours of the items in their history.
        """
        rates = self._exposure_users(query) @ self._exposure_items.T
        if not (share := self.settings.neighbour_share):
            return rates
        nearness = dense_product(query.history.matrix(self.n_items), self.exposure["neighbours"])
        totals = nearness.sum(axis=1, keepdims=True)
        moved = np.float32(share) * (totals > 0)
        nearness *= moved * rates.sum(axis=1, keepdims=True) / np.where(totals > 0, totals, 1)
        return (1 - moved) * rates + nearness

    def _exposure_users(self, query: Query) -> np.ndarray:
        factors = exposure.fold_in(query.history.matrix(self.n_items), self.exposure)
        if (new := query.history.lengths == 0).any():
            features = self.designs["user"].matrix(query.features, len(query))[new]
            typical = np.tile(self.exposure["typical_user"], (new.sum(), 1))
            factors[new] = exposure.tilt_by_features(typical, features, self.exposure["profiles"])
        return factors

    @cached_property
    def _exposure_items(self) -> np.ndarray:
        factors, known = self.exposure["means"].copy(), np.bincount(self.histories.items, minlength=self.n_items) > 0
        features = self.designs["item"].matrix(self.codes["item"], self.n_items)
        profiles = exposure.feature_profiles(features[known], factors[known])
        factors[~known] = exposure.tilt_by_features(factors[~known], features[~known], profiles)
        return factors
