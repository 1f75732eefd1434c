"""Which items a list may hold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import ItemSets, rank


@dataclass(frozen=True, eq=False)
class Eligible:
    """What the lists of a query's rows may hold.

    Attributes:
        hidden: For each row, items that are never listed.
        allowed: A mask by item number that holds for all rows, or None for the whole catalogue. Evaluation on
            sampled candidates gives a mask for each row, of shape (rows, item numbers).
        exact: Whether an approximate index must not be used, since the request has narrowed the choice.
    """

    hidden: ItemSets
    allowed: np.ndarray | None = None
    exact: bool = False

    def take(self, rows: np.ndarray) -> Self:
        allowed = self.allowed[rows] if self.allowed is not None and self.allowed.ndim == 2 else self.allowed
        return replace(self, hidden=self.hidden.take(rows), allowed=allowed)

    def within(self, n_items: int | None) -> Self:
        """For a scorer that knows only the item numbers below `n_items`. None stands for all."""
        if n_items is None:
            return self
        hidden = ItemSets(self.hidden.indptr, self.hidden.indices * (self.hidden.indices < n_items))
        return replace(self, hidden=hidden, allowed=None if self.allowed is None else self.allowed[:n_items])

    def mask(self, row: int, n_items: int) -> np.ndarray:
        """By item number, whether this row's list may hold the item. The caller may change the array."""
        mask = np.ones(n_items, bool) if self.allowed is None else self.allowed.copy()
        mask[0] = mask[self.hidden.row(row)] = False
        return mask

    def best(self, scores: np.ndarray, k: int) -> Lists:
        """Each row's best eligible items, from scores of shape (rows, item numbers)."""
        return rank(scores, k, self.hidden, self.allowed)

    def first(self, row: int, items: np.ndarray, k: int) -> np.ndarray:
        """The places of the first k of `items` that this row's list may hold."""
        eligible = (items > 0) & ~np.isin(items, self.hidden.row(row))
        return np.flatnonzero(eligible if self.allowed is None else eligible & self.allowed[items])[:k]


class Caps:
    """Counts the feature values in one list as it grows, against `max_per`. An item without a value has no cap."""

    def __init__(self, values: Mapping[str, sparse.csr_matrix], most: Mapping[str, int]) -> None:
        """`values` has, for each feature, a matrix of item numbers by the feature's codes."""
        self._values, self._most = values, most
        self._counts = Counter[tuple[str, int]]()

    def admit(self, item: int) -> bool:
        """Count the item, unless one of its values is at its cap."""
        own = [(name, code) for name in self._most for code in self._codes(name, item)]
        if any(self._counts[value] >= self._most[value[0]] for value in own):
            return False
        self._counts.update(own)
        return True

    def close(self, mask: np.ndarray) -> None:
        """Take the items that could no longer be admitted out of `mask`."""
        for name, most in self._most.items():
            full = [code for (feature, code), count in self._counts.items() if feature == name and count >= most]
            mask &= ~holders(self._values[name], full)

    def _codes(self, name: str, item: int) -> list[int]:
        matrix = self._values[name]
        return matrix.indices[matrix.indptr[item] : matrix.indptr[item + 1]].tolist()


def holders(values: sparse.csr_matrix, codes: list[int]) -> np.ndarray:
    """By item number, whether the item has any of these values of one feature."""
    wanted = np.zeros(values.shape[1], np.float32)
    wanted[codes] = 1
    return values @ wanted > 0
