"""CosineCF: user-based and item-based collaborative filtering by cosine similarity."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt
from scipy import sparse

from recsys_plugins.errors import UserError
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights, ItemMatrixScorer, Strength, popularity_bias
from recsys_plugins.pipeline.scorers.neighbours import Neighbours
from recsys_plugins.pipeline.scorers.user_neighbours import UserNeighbourScorer
from recsys_plugins.pipeline.similarity import SHARED_USERS, InteractionSimilarity, Similarity
from recsys_plugins.settings import Settings

MAX_STORED_PAIRS = 200_000_000


class CosineCFSettings(Settings):
    knn_method: Literal["item", "user"] = "item"
    k: PositiveInt | None = 100  # null: all neighbours
    shrink: NonNegativeFloat = 10.0
    strength: Strength = "damped"
    mean_centring: bool = False


class CosineCF(FittedPlugin):
    """Cosine neighbours, of items or of users, weighted by interaction strength."""

    Settings = CosineCFSettings
    settings: CosineCFSettings
    capabilities = Capabilities(history=True)
    search_space: ClassVar[SearchSpace] = {
        "knn_method": ["item", "user"],
        "k": Range(low=10, high=1000, log=True),
        "shrink": Range(low=0.1, high=300.0, log=True),
        "strength": ["damped", "raw", "binary"],
    }
    other_parameter_name: ClassVar[list[str]] = ["item_weights"]
    # Column i holds the similarities of item i's neighbours. The user form finds its neighbours when asked.
    item_weights: sparse.csr_matrix | None = None

    def fit(self) -> None:
        unrated = np.isnan(self.dataset.histories.ratings).all()
        if self.settings.mean_centring and (unrated or not self._trained.count_nonzero()):
            raise UserError("CosineCF.mean_centring needs ratings that differ within a user. Turn it off.")
        if self.settings.knn_method == "item":
            items = Neighbours(self._trained.T.tocsr(), self.settings.k, self.settings.shrink)
            if items.reach(items.rows).clip(max=self.settings.k or self.n_items).sum() > MAX_STORED_PAIRS:
                raise UserError(f"CosineCF would store over {MAX_STORED_PAIRS:,} similarities. Lower CosineCF.k.")
            self.item_weights = sparse.vstack(list(items.blocks(items.rows, np.arange(self.n_items)))).T.tocsr()

    def export(self) -> Scorer:
        return self._scorer

    def similarity_measure(self) -> Similarity:
        return InteractionSimilarity(SHARED_USERS, self._trained, self.settings.shrink)

    @cached_property
    def _scorer(self) -> Scorer:
        bias = popularity_bias(self.dataset.popularity)
        if self.item_weights is None:
            return UserNeighbourScorer(self._trained, self._weights, self.settings.k, self.settings.shrink, bias)
        return ItemMatrixScorer(self.item_weights, self._weights, bias)

    @cached_property
    def _trained(self) -> sparse.csr_matrix:
        return self._weights.matrix(self.dataset.histories, self.n_items)

    @cached_property
    def _weights(self) -> HistoryWeights:
        ratings, settings = self.dataset.histories.ratings, self.settings
        usual = float(np.median(ratings[ratings > 0])) if (ratings > 0).any() else 1.0
        return HistoryWeights(strength=settings.strength, usual_rating=usual, mean_centring=settings.mean_centring)
