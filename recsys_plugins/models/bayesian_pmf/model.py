"""BayesianPMF, which predicts ratings with intervals, and ranks by them and by how likely an item is to be chosen."""

import logging
import warnings
from typing import Any, ClassVar

import numpy as np

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.models.base import FittedPlugin, Ratings
from recsys_plugins.models.bayesian_pmf import exposure
from recsys_plugins.models.bayesian_pmf.scorer import NO_RATINGS, BayesianScorer
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.cosine_cf import CosineCFSettings, nearest_items
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights
from recsys_plugins.pipeline.scorers.neighbours import Neighbours


class BayesianPMF(Ratings, FittedPlugin):
    """Bayesian matrix factorisation: ratings with intervals, and lists that can explore."""

    Settings = BayesianSettings
    settings: BayesianSettings
    capabilities = Capabilities(history=True, features=True, new_items=True, ratings=True, uncertainty=True)
    search_space: ClassVar[SearchSpace] = {
        "exposure_size": Range(low=5, high=80, log=True),
        "rating_weight": Range(low=0.0, high=1.5),
        "neighbour_share": Range(low=0.0, high=0.95),
        "embedding_size": [5, 10, 20],
    }

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)
        histories, tables = dataset.histories, {"user": dataset.users, "item": dataset.items}
        rated = np.isfinite(histories.ratings)
        rows = sum(np.count_nonzero(np.bincount(numbers[rated])) for numbers in (histories.owners, histories.items))
        self.settings = settings = self.settings.resolved(float(rated.sum() / max(rows, 1)))
        codes = {side: table.codes if settings.use_features else {} for side, table in tables.items()}
        self.scorer = scorer = BayesianScorer(settings, histories, self.n_items, codes)
        if settings.ranking == "rating" and not scorer.rated:
            raise UserError(f"{NO_RATINGS}, or leave out ranking=rating.")
        self.capabilities = Capabilities(
            history=True,
            features=bool(scorer.designs["user"].values),
            new_items=bool(scorer.designs["item"].values),
            ratings=scorer.rated,
            uncertainty=scorer.rated,
        )
        self.notes: list[str] = []

    def fit(self) -> None:
        """Fit the model of ratings if the data has ratings, and the model of exposure if the ranking uses it."""
        if self.scorer.rated and self.settings.inference != "gibbs":
            _require_compiler(
                self.settings.inference, "the Gibbs sampler, with the default likelihood, preset and inference"
            )
        if self.settings.ranking != "rating" and self.settings.exposure_inference == "advi":
            _require_compiler("advi", "BayesianPMF.exposure_inference=cavi")
        for_ratings, for_exposure = np.random.default_rng(self.config["seed"]).spawn(2)
        if self.scorer.rated:
            self.notes += self.scorer.posterior.fit(for_ratings)
        if self.settings.ranking != "rating":
            self._fit_exposure(for_exposure)

    def other_parameter(self) -> dict[str, Any]:
        return {f"{part}.{name}": array for part, arrays in self._learnt.items() for name, array in arrays.items()}

    def load_other_parameter(self, para: dict[str, Any]) -> None:
        for key, array in para.items():
            part, name = key.split(".")
            self._learnt[part][name] = array

    def export(self) -> BayesianScorer:
        return self.scorer

    def predict_ratings(
        self, query: Query, rows: np.ndarray, items: np.ndarray, level: float = INTERVAL_LEVEL
    ) -> dict[str, np.ndarray]:
        return self.scorer.posterior.predict(query, rows, items, level)

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray | None = None) -> dict[str, np.ndarray]:
        return self.scorer.explore(query, k, factor, query.history.items if hidden is None else hidden)

    @property
    def _learnt(self) -> dict[str, dict[str, Any]]:
        return {"exposure": self.scorer.exposure, "posterior": self.scorer.draws}

    def _fit_exposure(self, rng: np.random.Generator) -> None:
        """Fit the exposure model, which predicts which items a user interacts with, however they then rate them.

        This also stores what is needed to score a new user: the average user's factors, and a regression of the factors
        on user features. If `neighbour_share` is above 0, part of the score comes from each item's nearest neighbours
        by cosine, which helps on sparse data.
        """
        users = np.flatnonzero(self.dataset.trained_users)
        chosen = self.dataset.histories.matrix(self.n_items)[users]
        if self.settings.exposure_inference == "advi":
            from recsys_plugins.models.bayesian_pmf.pymc_fits import fit_exposure_advi

            fitted, failures = fit_exposure_advi(chosen, self.settings, rng)
        else:
            fitted, failures = exposure.fit_cavi(chosen, self.settings, rng)
        self.notes += [
            f"the exposure fit has not converged ({failure}). Raise exposure_epochs." for failure in failures
        ]
        factors = exposure.fold_in(chosen, fitted)
        features = self.scorer.designs["user"].matrix(self.dataset.users.codes, self.n_users)[users]
        self.scorer.exposure.update(
            fitted, typical_user=factors.mean(axis=0), profiles=exposure.feature_profiles(features, factors)
        )
        if self.settings.neighbour_share:
            cosine = CosineCFSettings()
            latest = HistoryWeights(window=cosine.max_user_events).matrix(self.dataset.histories, self.n_items).sign()
            self.scorer.exposure["neighbours"] = nearest_items(Neighbours(latest.T.tocsr(), cosine.k, cosine.shrink))


def _require_compiler(method: str, alternative: str) -> None:
    """Raise an error if there is no C++ compiler, without which PyMC would run in plain Python for hours."""
    # PyTensor's warning about a missing compiler is silenced, because the error below also gives the fix.
    logging.getLogger("pytensor.configdefaults").setLevel(logging.ERROR)
    # Importing PyMC would print this notice once a day.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import pytensor

    if not pytensor.config.cxx:
        raise UserError(
            f"BayesianPMF needs a C++ compiler for {method.upper()}, and there is none. "
            f"Install g++ or clang++, or use {alternative}, which needs no compiler."
        )
