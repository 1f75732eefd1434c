"""Filters that decide which items a list may hold."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import ItemSets, rank


@dataclass(frozen=True, eq=False)
class Eligible:
    """The items that the list of each row of a query may hold.

    Attributes:
        hidden: For each row, items that are never listed.
        allowed: A mask by item number that applies to all rows, or None if it would allow every item. Evaluation on
            sampled candidates gives a mask for each row, of shape (rows, item numbers).
        exact: Whether the search must be exact. An approximate index misses items when few are eligible.
    """

    hidden: ItemSets
    allowed: np.ndarray | None = None
    exact: bool = False

    @property
    def masks_each_row(self) -> bool:
        """Whether `allowed` has a mask for each row."""
        return self.allowed is not None and self.allowed.ndim == 2

    def take(self, rows: np.ndarray) -> Self:
        """Return the filters of these rows, in this order."""
        allowed = self.allowed[rows] if self.allowed is not None and self.masks_each_row else self.allowed
        return replace(self, hidden=self.hidden.take(rows), allowed=allowed)

    def within(self, n_items: int | None) -> Self:
        """Restrict the filters to the item numbers below `n_items`, for a scorer that knows no others."""
        if n_items is None:
            return self
        hidden = ItemSets(self.hidden.indptr, np.where(self.hidden.indices < n_items, self.hidden.indices, 0))
        return replace(self, hidden=hidden, allowed=None if self.allowed is None else self.allowed[:n_items])

    def mask(self, row: int, n_items: int) -> np.ndarray:
        """Return a new mask by item number of the items that this row's list may hold."""
        mask = np.ones(n_items, bool) if self.allowed is None else self.allowed.copy()
        mask[0] = mask[self.hidden.row(row)] = False
        return mask

    def best(self, scores: np.ndarray, k: int) -> Lists:
        """Return each row's k best eligible items, from scores of shape (rows, item numbers)."""
        return rank(scores, k, self.hidden, self.allowed)

    def in_blocks(self, best: Callable[..., Lists], step: int) -> Lists:
        """Make lists for at most `step` rows at a time.

        `best` is given the numbers of a block's rows, or None if there is only one block, and their filters.
        """
        if len(self.hidden) <= step:
            return best(None, self)
        blocks = np.split(np.arange(len(self.hidden)), range(step, len(self.hidden), step))
        parts = [best(rows, self.take(rows)) for rows in blocks]
        depth = max(part.items.shape[1] for part in parts)
        parts = [part.resized(depth) for part in parts]
        return Lists(np.vstack([part.items for part in parts]), np.vstack([part.scores for part in parts]))

    def first(self, row: int, items: np.ndarray, k: int) -> np.ndarray:
        """Return the positions in `items` of the first k items that this row's list may hold."""
        eligible = (items > 0) & ~np.isin(items, self.hidden.row(row))
        return np.flatnonzero(eligible if self.allowed is None else eligible & self.allowed[items])[:k]


class Caps:
    """Enforces the rule `max_per` while one list grows. An item without a value of a feature is not capped by it.

    Args:
        values: For each feature, a matrix with a row for each item number and a column for each of its values.
        caps: For each capped feature, the most items that may share one of its values.
    """

    def __init__(self, values: Mapping[str, sparse.csr_matrix], caps: Mapping[str, int]) -> None:
        self._values, self._caps = values, caps
        self._counts = Counter[tuple[str, int]]()

    def admit(self, item: int) -> bool:
        """Count the item and return True, unless one of its feature values has already reached its cap."""
        item_values = [(name, code) for name in self._caps for code in self._codes(name, item)]
        if any(self._counts[name, code] >= self._caps[name] for name, code in item_values):
            return False
        self._counts.update(item_values)
        return True

    def exclude_full(self, mask: np.ndarray) -> None:
        """Set `mask` to False for every item that has a feature value whose cap is reached."""
        for name, cap in self._caps.items():
            full = [code for (feature, code), count in self._counts.items() if feature == name and count >= cap]
            mask &= ~has_any_value(self._values[name], full)

    def _codes(self, name: str, item: int) -> list[int]:
        """Return the codes of the values that an item has for one feature."""
        matrix = self._values[name]
        return matrix.indices[matrix.indptr[item] : matrix.indptr[item + 1]].tolist()


def has_any_value(values: sparse.csr_matrix, codes: list[int]) -> np.ndarray:
    """Return a mask by item number of the items that have any of these values of one feature."""
    wanted = np.zeros(values.shape[1], np.float32)
    wanted[codes] = 1
    return values @ wanted > 0
