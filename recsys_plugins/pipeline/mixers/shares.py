"""Mix ranked lists by giving each member a share of the slots."""

from collections.abc import Iterator, Mapping
from itertools import combinations, cycle, pairwise
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.settings import Settings


class Shares(Settings):
    """In each round, each member in turn adds its share of items that are not yet in the list."""

    method: Literal["shares"] = "shares"
    shares: dict[str, NonNegativeInt] = Field(description="Each member's slots in a round, in the order of turns.")

    @model_validator(mode="after")
    def _someone_has_a_share(self) -> Self:
        if not any(self.shares.values()):
            raise ValueError("at least one share must be above zero")
        return self

    @property
    def members(self) -> list[str]:
        return list(self.shares)

    def pruned(self) -> Self:
        """The same mix, without the members that have no share."""
        return self.model_copy(update={"shares": {model: own for model, own in self.shares.items() if own}})

    def describe(self) -> str:
        return ", ".join(f"{model} {share}" for model, share in self.shares.items())

    def mix(self, lists: Mapping[str, Lists], k: int, context: Context | None = None) -> MixedLists:
        """Row by row, from each member's first k items. The score is 1 / rank, since members' do not compare."""
        unused = {
            place: lists[model].items[:, :k].copy() for place, model in enumerate(self.shares) if self.shares[model]
        }
        turns = [place for place, share in enumerate(self.shares.values()) for _ in range(min(share, k))]
        n_rows = len(unused[turns[0]])
        items, sources = np.zeros((n_rows, k), np.int32), np.zeros((n_rows, k), np.int16)
        filled, rows = np.zeros(n_rows, np.int64), np.arange(n_rows)
        idle_turns = 0
        for place in cycle(turns):
            offer = unused[place][rows, (unused[place] > 0).argmax(axis=1)]
            takers = np.flatnonzero((offer > 0) & (filled < k))
            items[takers, filled[takers]], sources[takers, filled[takers]] = offer[takers], place
            filled[takers] += 1
            idle_turns = 0 if len(takers) else idle_turns + 1
            if idle_turns == len(turns) or (filled == k).all():
                break
            for remaining in unused.values():
                remaining[remaining == offer[:, None]] = 0
        scores = (items > 0) / np.arange(1, k + 1, dtype=np.float32)
        return MixedLists(items, scores, sources, self.members)


def all_splits(slots: int, members: int) -> Iterator[tuple[int, ...]]:
    """Every way to give `slots` to `members`, zero shares included."""
    for bars in combinations(range(slots + members - 1), members - 1):
        yield tuple(right - left - 1 for left, right in pairwise([-1, *bars, slots + members - 1]))
