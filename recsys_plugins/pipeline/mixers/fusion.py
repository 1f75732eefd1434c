"""Mix ranked lists by weighted reciprocal ranks."""

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from recsys_plugins.pipeline.mixers.base import Folds, TuningData
from recsys_plugins.pipeline.mixers.pool import Pool, Votes, Voting


class Fusion(Voting):
    """An item scores the sum of weight / (constant + rank) over the members that list it."""

    weights_field = "weights"

    method: Literal["fusion"] = "fusion"
    weights: dict[str, NonNegativeFloat] = Field(description="How much each member counts.")
    constant: NonNegativeFloat = Field(60, description="A higher value favours items that several members list.")

    @classmethod
    def proposals(cls, data: TuningData, folds: Folds) -> Iterator[list["Fusion"]]:
        """Propose each member alone, equal weights, and the weights and constants that a search visits."""
        strongest, *others = names = data.members

        def from_values(values: Mapping[str, float]) -> "Fusion":
            # Only the ratios of the weights matter, so the strongest member's weight is fixed at 1.
            weights = {strongest: 1} | {name: values[f"weight {name}"] for name in others}
            return cls(weights=weights, constant=values["constant"], depth=data.depth)

        fixed = [cls(weights={name: int(name == alone) for name in names}, depth=data.depth) for alone in names]
        fixed.append(cls(weights=dict.fromkeys(names, 1), depth=data.depth))
        ranges = {f"weight {name}": (0.01, 2.0) for name in others} | {"constant": (1, 200)}
        for left_out in folds:
            yield [*fixed, *data.search(left_out, ranges, from_values, log=True)]

    def describe(self) -> str:
        weights = ", ".join(f"{model} {weight:g}" for model, weight in self.weights.items())
        return f"{weights}; constant {self.constant:g}"

    def votes(self, pool: Pool) -> Votes:
        divisors = self.constant + 1 + np.arange(pool.depth)
        return {model: (weight / divisors).astype(np.float32) for model, weight in self.active.items()}
