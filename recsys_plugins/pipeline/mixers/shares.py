"""Mix ranked lists by giving each member a share of the slots."""

from collections.abc import Iterator, Mapping
from itertools import combinations, cycle, pairwise
from math import comb
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from recsys_plugins.core.lists import Lists, MixedLists
from recsys_plugins.data.split import Split
from recsys_plugins.pipeline.mixers.base import Folds, TuningData, WeightedMixer
from recsys_plugins.pipeline.mixers.context import Context

# Tuning tries every way to divide the slots, up to this many ways. Ten slots give 3,003 for six members, and 8,008
# for seven.
MAX_EXHAUSTIVE = 3003


class Shares(WeightedMixer):
    """In each round, each member in turn adds its share of items that are not yet in the list."""

    weights_field = "shares"

    method: Literal["shares"] = "shares"
    shares: dict[str, NonNegativeInt] = Field(description="Each member's slots in a round, in the order of turns.")

    @classmethod
    def tuning_depth(cls, split: Split) -> int:
        """Return the largest cut-off, because a list of k items takes only from each member's first k."""
        return max(split.protocol.topk)

    @classmethod
    def proposals(cls, data: TuningData, folds: Folds) -> Iterator[list["Shares"]]:
        """Propose each member alone, equal shares, and all divisions of the slots or a search among them."""
        names, slots = data.members, data.split.protocol.lead_k

        def from_fractions(fractions: Mapping[str, float]) -> "Shares":
            # Each member takes its fraction of the slots that the stronger members left, and the last takes the rest.
            shares: dict[str, int] = {}
            for name in names:
                shares[name] = round(fractions.get(name, 1) * (slots - sum(shares.values())))
            return cls(shares=shares)

        divisions = [*(tuple(slots * (name == alone) for name in names) for alone in names), (1,) * len(names)]
        if exhaustive := comb(slots + len(names) - 1, slots) <= MAX_EXHAUSTIVE:
            divisions += sorted(all_divisions(slots, len(names)), reverse=True)
        fixed = [cls(shares=dict(zip(names, counts, strict=True))) for counts in divisions]
        ranges = dict.fromkeys(names[:-1], (0.0, 1.0))
        for left_out in folds:
            yield fixed if exhaustive else [*fixed, *data.search(left_out, ranges, from_fractions, log=False)]

    def describe(self) -> str:
        return ", ".join(f"{model} {share}" for model, share in self.shares.items())

    def mix(self, lists: Mapping[str, Lists], k: int, context: Context | None = None) -> MixedLists:
        """Mix each row from the first k items of each member's list.

        An item's score is 1 / rank, because the scores of different members cannot be compared.
        """
        # One round of turns, as positions in `members`.
        turns = [member for member, share in enumerate(self.shares.values()) for _ in range(min(share, k))]
        unused = {member: lists[self.members[member]].items[:, :k].copy() for member in set(turns)}
        n_rows = len(unused[turns[0]])
        items, sources = np.zeros((n_rows, k), np.int32), np.zeros((n_rows, k), np.int16)
        filled, rows = np.zeros(n_rows, np.int64), np.arange(n_rows)
        idle_turns = 0
        for member in cycle(turns):
            next_items = unused[member][rows, (unused[member] > 0).argmax(axis=1)]
            open_rows = np.flatnonzero((next_items > 0) & (filled < k))
            items[open_rows, filled[open_rows]], sources[open_rows, filled[open_rows]] = next_items[open_rows], member
            filled[open_rows] += 1
            idle_turns = 0 if len(open_rows) else idle_turns + 1
            if idle_turns == len(turns) or (filled == k).all():
                break
            for remaining in unused.values():
                remaining[remaining == next_items[:, None]] = 0
        scores = (items > 0) / np.arange(1, k + 1, dtype=np.float32)
        return MixedLists(items, scores, sources, self.members)


def all_divisions(slots: int, members: int) -> Iterator[tuple[int, ...]]:
    """Yield every way to divide `slots` among `members`, including those in which some get none."""
    for bars in combinations(range(slots + members - 1), members - 1):
        yield tuple(right - left - 1 for left, right in pairwise([-1, *bars, slots + members - 1]))
