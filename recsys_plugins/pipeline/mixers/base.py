"""What mixers have in common: the data that they are tuned on, and a base class."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from pydantic import model_validator
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Split
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.settings import Settings

# The numbers of the folds of users to leave out, one at a time. None leaves out no user.
Folds = Iterable[int | None]


class TuningData(Protocol):
    """The validation data from which a mixer's class makes its proposals.

    Attributes:
        members: The members' names, the strongest on validation first.
        depth: How many items of each member's list are read.
        lists: Each member's validation lists, with a row for each user.
        targets: The held-out items of the same users. Shape (rows, item numbers).
        row_folds: The fold of each of these users. Shape (rows,).
    """

    split: Split
    members: list[str]
    depth: int
    lists: dict[str, Lists]
    targets: sparse.csr_matrix
    row_folds: np.ndarray

    @property
    def context(self) -> Context: ...

    def search(self, left_out: int | None, ranges: Mapping[str, Any], build: Callable, log: bool) -> Iterator: ...


class WeightedMixer(Settings):
    """Base of the mixers that read nothing but the members' lists, and hold a weight for each member."""

    weights_field: ClassVar[str]  # The name of the field that maps each member to its weight.

    @model_validator(mode="after")
    def _require_an_active_member(self) -> Self:
        if not self.active:
            raise ValueError(f"the {self.weights_field} are all zero. Set at least one above zero")
        return self

    @property
    def members(self) -> list[str]:
        return list(getattr(self, self.weights_field))

    @property
    def active(self) -> dict[str, Any]:
        """The weights that are not zero, by member."""
        return {model: weight for model, weight in getattr(self, self.weights_field).items() if weight}

    def pruned(self) -> Self:
        """Return the same mixer without the members whose weight is zero."""
        return self.model_copy(update={self.weights_field: self.active})

    def serving_depth(self, saved_depth: int) -> int:
        """Return how many items a pipeline asks of each member: as many as the saved lists had in evaluation."""
        return saved_depth

    @classmethod
    def tuning_depth(cls, split: Split) -> int:
        """Return how many items of each member's saved list are read in tuning."""
        return split.protocol.list_depth
