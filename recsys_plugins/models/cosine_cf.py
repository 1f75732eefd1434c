"""CosineCF: user-based and item-based collaborative filtering by cosine similarity."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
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
# Below this many multiplications, SciPy finds the neighbours in less time than numba takes to load.
_COMPILED_FROM = 100_000_000
_MULTIPLICATIONS_PER_ITEM = 3000  # Selecting one item's neighbours in NumPy takes as long as this many.


class CosineCFSettings(Settings):
    knn_method: Literal["item", "user"] = Field("item", description="Whether neighbours are items or users.")
    k: PositiveInt | None = Field(100, description="The number of neighbours, or null for all.")
    shrink: NonNegativeFloat = Field(10.0, description="Lowers similarities that rest on few interactions.")
    strength: Strength = Field(
        "damped",
        description="How much an event weighs. `raw` is its rating, and `binary` is 1. `damped` is 1.5 - median / "
        "(rating + median), so that a very high count cannot dominate. An event without a rating gets the median, and "
        "repeats add up.",
    )
    mean_centring: bool = Field(False, description="Subtract each user's mean strength.")
    max_user_events: PositiveInt | None = Field(
        5000,
        description="In the item form, only this many of a user's latest events shape the similarities, since the "
        "work grows with their square. Lists use the whole history. Null means all.",
    )
    repeat_weight: NonNegativeFloat = Field(
        4.0, description="An item's similarity to itself, in the item form with `protocol.repeats`."
    )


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
    # Column i holds the similarities of item i's neighbours. This is None in the user form, which finds a user's
    # neighbours when it is asked for scores.
    item_weights: sparse.csr_matrix | None = None

    def fit(self) -> None:
        """Compute the similarities of items. The user-based method needs no fit, as it finds neighbours when asked."""
        unrated = np.isnan(self.dataset.histories.ratings).all()
        if self.settings.mean_centring and (unrated or not self._trained.count_nonzero()):
            raise UserError("CosineCF.mean_centring needs ratings that differ within a user. Turn it off.")
        if self.settings.knn_method == "item":
            self.item_weights = self._similarities()
            if self.dataset.task.repeats:
                self.item_weights += self.settings.repeat_weight * sparse.eye(self.n_items, dtype=np.float32)
            limit = self.settings.max_user_events
            if limit and (cut := np.count_nonzero(self.dataset.histories.lengths > limit)):
                users = "users" if cut > 1 else "user"
                self.notes = [f"similarities use only the latest {limit:,} events of {cut:,} {users}."]

    def export(self) -> Scorer:
        return self._scorer

    def similarity_measure(self) -> Similarity:
        return InteractionSimilarity(SHARED_USERS, self._trained, self.settings.shrink)

    def _similarities(self) -> sparse.csr_matrix:
        items = Neighbours(self._trained.T.tocsr(), self.settings.k, self.settings.shrink)
        if items.reach(items.rows).clip(max=items.k or self.n_items).sum() > MAX_STORED_PAIRS:
            raise UserError(f"CosineCF would store over {MAX_STORED_PAIRS:,} similarities. Lower CosineCF.k.")
        return nearest_items(items)

    @cached_property
    def _scorer(self) -> Scorer:
        bias = popularity_bias(self.dataset.popularity)
        if self.item_weights is None:
            return UserNeighbourScorer(self._trained, self._weights, self.settings.k, self.settings.shrink, bias)
        return ItemMatrixScorer(self.item_weights, self._weights, bias)

    @cached_property
    def _trained(self) -> sparse.csr_matrix:
        # The work grows with the square of a user's number of events, so without this limit one robot could cost more
        # than all other users.
        window = self.settings.max_user_events if self.settings.knn_method == "item" else None
        return self._weights.model_copy(update={"window": window}).matrix(self.dataset.histories, self.n_items)

    @cached_property
    def _weights(self) -> HistoryWeights:
        ratings, settings = self.dataset.histories.ratings, self.settings
        usual = float(np.median(ratings[ratings > 0])) if (ratings > 0).any() else 1.0
        return HistoryWeights(strength=settings.strength, usual_rating=usual, mean_centring=settings.mean_centring)


def nearest_items(items: Neighbours) -> sparse.csr_matrix:
    """Return a square matrix of items by items, whose column `i` holds the similarities of item `i`'s neighbours."""
    work = np.square(items.columns.getnnz(axis=1), dtype=float).sum() + _MULTIPLICATIONS_PER_ITEM * len(items.lengths)
    if items.k and work > _COMPILED_FROM:
        # This is imported late, because numba is slow to load.
        from recsys_plugins.models.item_neighbours import all_neighbours

        return all_neighbours(items, torch.get_num_threads()).T.tocsr()
    return sparse.vstack(list(items.blocks(items.rows, np.arange(items.rows.shape[0])))).T.tocsr()
