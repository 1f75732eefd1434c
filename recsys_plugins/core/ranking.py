"""The one place where scores become a list."""

from dataclasses import dataclass
from math import isqrt
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.errors import UserError

_LOWEST = np.finfo(np.float32).min
_SMALLEST_GROUP = 12


# One list: item numbers, best first, and their scores.
Found = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class ItemSets:
    """Some item numbers for each row, laid out as in a CSR matrix, which takes far longer to build."""

    indptr: np.ndarray
    indices: np.ndarray

    @classmethod
    def single(cls, items: np.ndarray) -> Self:
        return cls(np.array([0, len(items)]), items)

    def row(self, row: int) -> np.ndarray:
        return self.indices[self.indptr[row] : self.indptr[row + 1]]

    def take(self, rows: np.ndarray) -> Self:
        taken = [self.row(row) for row in rows.tolist()]
        return type(self)(np.cumsum([0, *map(len, taken)]), np.concatenate([self.indices[:0], *taken]))

    def union(self, other: "ItemSets") -> Self:
        """Row by row. An item that both have stands twice."""
        ends = np.repeat(self.indptr[1:], np.diff(other.indptr))
        return type(self)(self.indptr + other.indptr, np.insert(self.indices, ends, other.indices))


NO_ITEMS = ItemSets.single(np.zeros(0, np.int32))


def rows_at_once(n_items: int) -> int:
    """How many users to score together, so that their scores stay in the processor's cache where that is possible."""
    return int(np.clip(2**20 // n_items, 64, 1024))


def best_of(items: np.ndarray, scores: np.ndarray, k: int) -> Found:
    """The rule of `rank` for a few items that have been picked out already."""
    best = np.lexsort((items, -scores))[:k]
    return items[best], scores[best]


def rank(
    scores: np.ndarray,
    k: int,
    hidden: sparse.csr_matrix | ItemSets | None = None,
    allowed: np.ndarray | None = None,
) -> Lists:
    """Each row's best min(k, eligible) items, from scores by item number. `scores` is left as it is.

    Padding, `hidden` items and items outside the mask `allowed` (one row, or one for each) are not
    eligible. Scores are compared as float32, and a tie goes to the lower item number. Numbers follow a hash
    of the id, so ties favour neither popular items nor targets.
    """
    scores = np.array(scores, np.float32, order="C")
    scores[:, 0] = 0
    if np.isnan(lowest := scores.min(initial=0)):
        raise UserError("The model gave NaN scores. If training diverged, lower its learning_rate.")
    if lowest < _LOWEST:  # minus infinity is kept for items that are not eligible
        scores = np.maximum(scores, _LOWEST)
    scores[:, 0] = -np.inf
    if allowed is not None:
        np.copyto(scores, -np.inf, where=~allowed)
    if hidden is not None:
        scores[np.repeat(np.arange(len(scores)), np.diff(hidden.indptr)), hidden.indices] = -np.inf

    k = min(k, scores.shape[1])
    if (contenders := _contenders(scores, k)) is None:
        items = _best_columns(scores, k)
    else:
        cells = contenders + np.arange(0, scores.size, scores.shape[1])[:, None]
        items = np.take_along_axis(contenders, _best_columns(scores.take(cells), k), axis=1)
    best = np.take_along_axis(scores, items, axis=1)
    order = np.argsort(-best, axis=1, kind="stable")
    items, best = np.take_along_axis(items, order, axis=1), np.take_along_axis(best, order, axis=1)
    eligible = best > -np.inf
    return Lists(np.where(eligible, items, 0).astype(np.int32), np.where(eligible, best, 0))


def _contenders(scores: np.ndarray, k: int) -> np.ndarray | None:
    """For each row, a few ascending columns that include its k best, or None if that would save nothing.

    Columns are dealt into groups. The k best are all in the k groups whose maxima are highest, unless those tie.
    """
    n_rows, n_columns = scores.shape
    size = isqrt(n_columns // k)
    if size < _SMALLEST_GROUP:
        return None
    n_groups = n_columns // size
    dealt = size * n_groups
    maxima = scores[:, :dealt].reshape(n_rows, size, n_groups).max(axis=1)
    chosen = maxima >= np.partition(maxima, n_groups - k, axis=1)[:, [n_groups - k]]
    if np.count_nonzero(chosen) > n_rows * k:
        return None
    members = np.flatnonzero(chosen).reshape(n_rows, 1, k) % n_groups + np.arange(0, dealt, n_groups)[:, None]
    return np.hstack([members.reshape(n_rows, size * k), np.tile(np.arange(dealt, n_columns), (n_rows, 1))])


def _best_columns(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k highest scores in ascending order, without sorting the row."""
    n_rows, n_columns = scores.shape
    threshold = np.partition(scores, n_columns - k, axis=1)[:, [n_columns - k]]
    chosen = scores >= threshold
    if np.count_nonzero(chosen) > n_rows * k:
        surplus = np.count_nonzero(chosen, axis=1) - k
        for row in np.flatnonzero(surplus):
            chosen[row, np.flatnonzero(scores[row] == threshold[row])[-surplus[row] :]] = False
    return np.flatnonzero(chosen).reshape(n_rows, k) % n_columns
