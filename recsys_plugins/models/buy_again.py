"""BuyAgain, which ranks the items that a user has bought by how often and how recently they bought them."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from recsys_plugins.core.trends import in_time_unit
from recsys_plugins.data.event_kinds import purchase_events
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.scorers.repurchases import Repurchases
from recsys_plugins.settings import Settings

_DEFAULT_DAYS = {"half_life": 180.0, "popularity_half_life": 14.0}
# Each item's rebuy rate is smoothed with this many imaginary purchases at the overall rate, so that a few real ones do
# not decide it.
_PRIOR_PURCHASES = 20
# The number of recent baskets is taken to be at least this. Otherwise, in a small shop, a single purchase by someone
# else would make an item popular enough to outrank what the user buys regularly.
_FEWEST_BASKETS = 100


class BuyAgainSettings(Settings):
    half_life: PositiveFloat | None = Field(
        default=None,
        description="The age at which one of the user's purchases counts half, measured from their latest event. By "
        "default it is 180 days. For times that are counters, see Trending.",
    )
    rebuy_power: NonNegativeFloat = Field(
        default=0.5,
        description="The power of an item's rebuy rate, relative to all items'. With 0, all are treated alike. The "
        "rate is the share of its purchases that were not the buyer's first, drawn towards the overall rate by 20 "
        "purchases.",
    )
    popularity_weight: PositiveFloat = Field(
        default=7.0,
        description="How many of the user's purchases it is worth if an item is in everyone's recent baskets. At "
        "least 100 baskets are assumed.",
    )
    popularity_half_life: PositiveFloat | None = Field(
        default=None, description="The half-life of that popularity: by default 14 days."
    )


class BuyAgain(FittedPlugin):
    """The user's own items, by faded frequency and how often each is rebought, filled with what is popular."""

    Settings = BuyAgainSettings
    settings: BuyAgainSettings
    capabilities = Capabilities(history=True)
    search_space: ClassVar[SearchSpace] = {
        "half_life": Range(low=7.0, high=2000.0, log=True),
        "rebuy_power": Range(low=0.0, high=1.5),
        "popularity_weight": Range(low=0.1, high=50.0, log=True),
        "popularity_half_life": Range(low=1.0, high=365.0, log=True),
    }

    def fit(self) -> None:
        self.settings = self.settings.model_copy(update={name: self._half_life(name) for name in _DEFAULT_DAYS})
        if not self.dataset.task.repeats:
            self.notes = [
                "may not list a user's own items here, which leaves only popularity. "
                "Use --protocol next-basket or --set protocol.repeats=true."
            ]

    def export(self) -> Repurchases:
        return self._scorer

    @cached_property
    def _scorer(self) -> Repurchases:
        histories = self.dataset.histories
        popularity = self.dataset.popular_items(self._half_life("popularity_half_life"))
        basket_size = len(histories.items) / np.count_nonzero(histories.instant_starts())
        # This scale turns an item's count into the share of recent baskets that hold it.
        scale = self.settings.popularity_weight / max(float(popularity.counts.sum()) / basket_size, _FEWEST_BASKETS)
        weights = (self._relative_rebuy_rates() ** self.settings.rebuy_power).astype(np.float32)
        only_purchases = purchase_events(self.dataset.event_kinds) == self.dataset.event_kinds
        return Repurchases(self._half_life("half_life"), weights, popularity, scale, only_purchases)

    def _relative_rebuy_rates(self) -> np.ndarray:
        """Return each item's rebuy rate divided by the overall rate. The rate is the share of repeat purchases."""
        purchases = self.dataset.popularity
        rebought = purchases - self.dataset.histories.matrix(self.n_items).getnnz(axis=0)
        if not (overall := rebought.sum() / purchases.sum()):
            return np.ones(self.n_items)
        return (rebought / overall + _PRIOR_PURCHASES) / (purchases + _PRIOR_PURCHASES)

    def _half_life(self, name: str) -> float:
        return getattr(self.settings, name) or in_time_unit(_DEFAULT_DAYS[name], self.dataset.histories)
