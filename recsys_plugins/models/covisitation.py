"""CoVisitation: what was clicked after, before and together with each item, kept as one sparse matrix."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import sparse

from recsys_plugins.core.covisits import count_followers, count_together, recency_weights
from recsys_plugins.core.sparse_products import bounded_slices
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights, ItemMatrixScorer, popularity_bias
from recsys_plugins.pipeline.scorers.neighbours import keep_largest
from recsys_plugins.pipeline.similarity import MatrixSimilarity
from recsys_plugins.settings import Settings

# A pair of clicks that are d clicks apart counts 1 / d to this power.
_DISTANCE_POWER = 1.5
# A hop from an item leads to at most this many neighbours.
_HOP_NEIGHBOURS = 50
# A history is read for this many half-lives, after which a click has a weight of about 0.1%.
_HALF_LIVES_READ = 10


class CoVisitationSettings(Settings):
    half_life: float = Field(
        1.4,
        ge=0.01,
        le=1000,
        description="A click in the history counts half after this many later ones. Ten half-lives are read.",
    )
    data_half_life: PositiveFloat = Field(
        0.5, description="A training click counts half when this share of all training clicks came later."
    )
    window: int = Field(
        20,
        ge=1,
        le=200,
        description="Two clicks form a pair if they are at most this far apart. For `together_weight`, distinct items "
        "are counted.",
    )
    shrink: PositiveFloat = Field(
        5.0,
        description="This is added to the total by which an item's counts are divided, to lower shares that rest on "
        "few clicks.",
    )
    after_weight: NonNegativeFloat = Field(
        0.6, description="The weight of what was clicked after an item. A pair that is d clicks apart counts 1 / d^1.5."
    )
    before_weight: NonNegativeFloat = Field(
        0.2, description="The weight of what was clicked before an item, which is counted in the same way."
    )
    together_weight: NonNegativeFloat = Field(
        0.4,
        description="The weight of what was in a session with an item. A pair counts once in a session, as 1 / "
        "sqrt(the session's distinct items).",
    )
    two_hop_weight: NonNegativeFloat = Field(
        0.6,
        description="The weight of the neighbours of an item's neighbours. Those are its best 50 by after + before / "
        "2 + together, scaled to sum to 1.",
    )
    repeat_weight: NonNegativeFloat = Field(0.15, description="The weight of the item itself.")
    repeat_rate_weight: NonNegativeFloat = Field(
        0.3, description="The weight of an item's share of the clicks that come after it."
    )
    k: PositiveInt = Field(200, description="The most weights that are kept from each item.")


class CoVisitation(FittedPlugin):
    """The next click of a session, from counts of items that were clicked near each other."""

    Settings = CoVisitationSettings
    settings: CoVisitationSettings
    capabilities = Capabilities(history=True)
    search_space: ClassVar[SearchSpace] = {
        "half_life": Range(low=0.5, high=5.0, log=True),
        "data_half_life": Range(low=0.05, high=5.0, log=True),
        "after_weight": Range(low=0.1, high=3.0, log=True),
        "two_hop_weight": Range(low=0.1, high=3.0, log=True),
        "repeat_weight": Range(low=0.01, high=1.0, log=True),
    }
    other_parameter_name: ClassVar[list[str]] = ["item_weights"]
    # Row i holds what item i, when it is in a history, adds to the score of each item.
    item_weights: sparse.csr_matrix

    def fit(self) -> None:
        settings, histories = self.settings, self.dataset.histories
        recency, distances = recency_weights(histories, settings.data_half_life), np.arange(1, settings.window + 1)
        followers = count_followers(histories, self.n_items, recency, distances**-_DISTANCE_POWER)
        repeat_rates = _row_shares(followers, settings.shrink).diagonal()
        followers -= sparse.diags(followers.diagonal())
        after, before = _row_shares(followers, settings.shrink), _row_shares(followers.T, settings.shrink)
        together = _row_shares(count_together(histories, self.n_items, recency, settings.window), settings.shrink)
        hop = _row_shares(keep_largest(after + before / 2 + together, _HOP_NEIGHBOURS))
        direct = (
            settings.after_weight * after
            + settings.before_weight * before
            + settings.together_weight * together
            + sparse.diags(settings.repeat_weight + settings.repeat_rate_weight * repeat_rates)
        ).tocsr()
        # Two hops reach far more items than are kept, so they are taken for a block of items at a time.
        blocks = [
            keep_largest(direct[rows] + settings.two_hop_weight * hop[rows] @ hop, settings.k)
            for rows in bounded_slices(hop.getnnz(axis=1) * _HOP_NEIGHBOURS)
        ]
        self.item_weights = sparse.vstack(blocks, "csr", np.float32).sorted_indices()

    def export(self) -> ItemMatrixScorer:
        half_life = self.settings.half_life
        recency = HistoryWeights(window=math.ceil(_HALF_LIVES_READ * half_life), decay=0.5 ** (1 / half_life))
        return ItemMatrixScorer(self.item_weights, recency, popularity_bias(self.dataset.popularity))

    def similarity_measure(self) -> MatrixSimilarity:
        return MatrixSimilarity("how often they are clicked near each other", self.item_weights)


def _row_shares(counts: sparse.spmatrix, shrink: float = 0) -> sparse.csr_matrix:
    """Divide each row by its sum plus `shrink`."""
    shares = counts.tocsr(copy=True)
    shares.data /= np.repeat(shares.sum(axis=1).A1 + shrink, shares.getnnz(axis=1))
    return shares
