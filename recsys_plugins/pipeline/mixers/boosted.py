"""Rank the members' candidates by boosted trees, which also see the items and the user's history."""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.core.ranking import rank
from recsys_plugins.data.protocols import Depth
from recsys_plugins.pipeline.mixers import trees
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.pipeline.mixers.features import AGREEMENT, RANK, Candidates
from recsys_plugins.settings import Settings
from recsys_plugins.storage import fingerprint

ROWS_AT_ONCE = 1024


class Ranker(Settings):
    """Trees that correct the members' agreement on each candidate."""

    importances: dict[str, float] = Field(description="Each feature's share of the gain, in the trees' order.")
    repeats: bool = Field(description="Whether a user's own items can be candidates.")
    by_period: bool = Field(description="Whether users are asked at the end of the data, not at their latest event.")
    anchor: float = Field(0, ge=0, description="The weight of the strongest member's own order, beside the trees'.")
    digest: str = Field(description="Of the features' names and the trees, since LightGBM can crash on damaged ones.")
    trees: str = Field(repr=False, description="In LightGBM's text format.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.digest != fingerprint(list(self.importances), self.trees):
            raise ValueError("the trees or their features were changed. Make them again with: recsys tune-hybrid")
        return self

    def scores(self, candidates: Candidates) -> np.ndarray:
        features = candidates.features(self.repeats, self.by_period)
        learnt = prior(features[AGREEMENT]) + trees.predict(self.trees, as_table(features, list(self.importances)))
        if not self.anchor:
            return learnt
        # The feature is 1 + log(depth / rank), and 0 for an item that is not listed, which so ranks far down.
        strongest = features[RANK.format(next(iter(candidates.pool.lists)))]
        return learnt + self.anchor * prior(candidates.vote(strongest - 1))


class Boosted(Settings):
    """The items that any member has among its first `depth` are ranked by `ranker`, and any others follow."""

    method: Literal["boosted"] = "boosted"
    members: list[str] = Field(min_length=1, description="The strongest first.")
    depth: Depth = Field(description="How far down each member's list the candidates reach.")
    ranker: Ranker | None = Field(None, description="Without one, the mix is its first member alone.")

    def pruned(self) -> Self:
        """The same mix, without the members that have no say."""
        return self if self.ranker else self.model_copy(update={"members": self.members[:1]})

    def describe(self) -> str:
        return f"boosted trees on {', '.join(self.members)}" if self.ranker else f"{self.members[0]} alone"

    def mix(self, lists: Mapping[str, Lists], k: int, context: Context) -> MixedLists:
        """Row by row. A slot's source is the member that ranks its item highest."""
        n_rows, heard = len(context.query), self.pruned().members
        mixed = MixedLists.blank(n_rows, k, self.members)
        for start in range(0, n_rows, ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, n_rows))
            offers = {model: lists[model].take(slice(start, start + ROWS_AT_ONCE)) for model in heard}
            candidates = Candidates.of(offers, self.depth, k, context if len(rows) == n_rows else context.take(rows))
            mixed.items[rows], mixed.scores[rows], mixed.sources[rows] = self._best(candidates, k)
        return mixed

    def _best(self, candidates: Candidates, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pool, scores = candidates.pool, -candidates.best_ranks.astype(np.float32)
        if self.ranker:
            learnt = np.zeros_like(scores)
            learnt.ravel()[candidates.cells] = self.ranker.scores(candidates)
            # What the trees do not judge goes below all that they do, in the order of its best rank.
            scores += learnt.min(axis=1, keepdims=True)
            scores.ravel()[candidates.cells] = learnt.ravel()[candidates.cells]
        best = rank(scores, k, allowed=pool.items > 0).resized(k)
        return pool.items_at(best.items), best.scores, np.take_along_axis(candidates.best_members, best.items, axis=1)


def prior(agreement: np.ndarray) -> np.ndarray:
    """The score that the trees start from, so that with little to learn from they stay near a plain fusion."""
    return np.log(agreement)


def as_table(features: Mapping[str, np.ndarray], names: list[str]) -> np.ndarray:
    """float32 of shape (candidates, names). A feature that newer data no longer has is missing."""
    table = np.full((len(names), len(features[AGREEMENT])), np.nan, np.float32)
    for column, name in zip(table, names, strict=True):
        if name in features:
            column[:] = features[name]
    return table.T
