"""Trending, which ranks items by a count of their events in which older events weigh less."""

from functools import cached_property
from typing import ClassVar

from pydantic import Field, PositiveFloat

from recsys_plugins.core.trends import TRENDING_DAYS, in_time_unit
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.settings import Settings


class TrendingSettings(Settings):
    half_life: PositiveFloat | None = Field(
        default=None,
        description=f"The age at which an event counts a half: by default {TRENDING_DAYS:g} days. Where times are "
        "mere counters it is in their unit, and by default the same share of their span as of a year.",
    )


class Trending(FittedPlugin):
    """What is popular of late: each training event counts less as it ages."""

    capabilities = Capabilities(popularity=True)
    Settings = TrendingSettings
    settings: TrendingSettings
    search_space: ClassVar[SearchSpace] = {"half_life": Range(low=0.5, high=365.0, log=True)}

    def fit(self) -> None:
        if self.dataset.histories.times is None:
            raise UserError("Trending needs times. Name their column with --set dataset.columns.time=NAME, or use Pop.")
        self.settings = TrendingSettings(half_life=self._half_life)

    def export(self) -> Popularity:
        return self._scorer

    @cached_property
    def _scorer(self) -> Popularity:
        return self.dataset.popular_items(self._half_life)

    @property
    def _half_life(self) -> float:
        return self.settings.half_life or in_time_unit(TRENDING_DAYS, self.dataset.histories)
