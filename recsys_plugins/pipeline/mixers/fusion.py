"""Mix ranked lists by weighted reciprocal ranks."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from recsys_plugins.pipeline.mixers.pool import Pool, Votes, Voting


class Fusion(Voting):
    """An item scores the sum of weight / (constant + rank) over the members that list it."""

    method: Literal["fusion"] = "fusion"
    weights: dict[str, NonNegativeFloat] = Field(description="How much each member counts.")
    constant: NonNegativeFloat = Field(60, description="The higher, the more agreement outweighs a place at the top.")

    @model_validator(mode="after")
    def _someone_has_a_weight(self) -> Self:
        if not any(self.weights.values()):
            raise ValueError("at least one weight must be above zero")
        return self

    @property
    def members(self) -> list[str]:
        return list(self.weights)

    def pruned(self) -> Self:
        """The same mix, without the members that have no weight."""
        return self.model_copy(update={"weights": {model: own for model, own in self.weights.items() if own}})

    def describe(self) -> str:
        weights = ", ".join(f"{model} {weight:g}" for model, weight in self.weights.items())
        return f"{weights}; constant {self.constant:g}"

    def votes(self, pool: Pool) -> Votes:
        return {
            model: (weight / (self.constant + 1 + np.arange(pool.lists[model].items.shape[1]))).astype(np.float32)
            for model, weight in self.weights.items()
            if weight
        }
