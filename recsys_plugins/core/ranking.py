"""Turn scores into ranked lists. Every model is ranked by the rule in this file."""

from dataclasses import dataclass
from math import isqrt
from typing import Self

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.errors import UserError

_LOWEST = np.finfo(np.float32).min
_SMALLEST_GROUP = 12

LAST_NUMBER = 2**31 - 1
# The key of an empty place in a list: that of the score minus infinity and the item 0. See `ranking_keys`.
NO_KEY = np.int64(-0x7F800001 << 32 | LAST_NUMBER)


# A single ranked list, as a pair of arrays: the item numbers, best first, and their scores.
Found = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class ItemSets:
    """A set of item numbers for each row, such as the items to hide from each user.

    The two arrays are those of a SciPy CSR matrix. Building a real matrix would take too long for a single request.

    Attributes:
        indptr: The position in `indices` at which each row starts, followed by the length of `indices`.
        indices: The item numbers of all rows, one row after another.
    """

    indptr: np.ndarray
    indices: np.ndarray

    @classmethod
    def single(cls, items: np.ndarray) -> Self:
        """Return item sets with a single row, which holds `items`."""
        return cls(np.array([0, len(items)]), items)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def owners(self) -> np.ndarray:
        """The row that each of `indices` belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def row(self, row: int) -> np.ndarray:
        """Return the item numbers in one row."""
        return self.indices[self.indptr[row] : self.indptr[row + 1]]

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows at the positions `rows`, in that order."""
        taken = [self.row(row) for row in rows.tolist()]
        return type(self)(np.cumsum([0, *map(len, taken)]), np.concatenate([self.indices[:0], *taken]))

    def union(self, other: "ItemSets") -> Self:
        """Add to each row the items in the same row of `other`. An item that both rows hold then occurs twice."""
        ends = np.repeat(self.indptr[1:], np.diff(other.indptr))
        return type(self)(self.indptr + other.indptr, np.insert(self.indices, ends, other.indices))


NO_ITEMS = ItemSets.single(np.zeros(0, np.int32))


def rows_at_once(width: int) -> int:
    """Return how many users to take in one batch, so that `width` numbers for each fit the processor's cache."""
    return min(max(2**20 // max(width, 1), 64), 1024)


def best_of(items: np.ndarray, scores: np.ndarray, k: int) -> Found:
    """Return the `k` best of a few candidate `items` and their scores, breaking ties as `rank` does."""
    if len(items) > _SMALLEST_GROUP * k > 0:  # Sorting is slow, so the items below the k-th score are dropped first.
        contending = ~(scores < np.partition(scores, -k)[-k])
        items, scores = items[contending], scores[contending]
    best = np.lexsort((items, -scores))[:k]
    return items[best], scores[best]


def ranking_keys(items: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return one integer for each item and its float32 score. The higher key is the one that `rank` lists first.

    A key's upper 32 bits are in the order of the scores, and its lower bits are `LAST_NUMBER` minus the item's number.
    """
    # Adding 0 turns a negative zero into a positive one.
    return _flip_negatives((scores + np.float32(0)).view(np.int32)).astype(np.int64) << 32 | (LAST_NUMBER - items)


def scores_of_keys(keys: np.ndarray) -> np.ndarray:
    """Return the scores that `ranking_keys` put into these keys."""
    return _flip_negatives((keys >> 32).astype(np.int32)).view(np.float32)


def lists_of_keys(keys: np.ndarray) -> Lists:
    """Sort each row of keys into a list. `NO_KEY` becomes padding."""
    keys = np.sort(keys, axis=1)[:, ::-1]
    items = LAST_NUMBER - keys.astype(np.int32)
    return Lists(items, np.where(items > 0, scores_of_keys(keys), 0))


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Convert between the bits of floats and integers of the same order. A lower negative float has higher bits."""
    return bits ^ (bits >> 31 & LAST_NUMBER)


def rank(
    scores: np.ndarray,
    k: int,
    hidden: sparse.csr_matrix | ItemSets | None = None,
    allowed: np.ndarray | None = None,
) -> Lists:
    """Find the best items for each row of scores.

    Scores are compared as float32, and a tie goes to the lower item number. Item numbers follow a hash of the id, so
    ties favour neither popular items nor targets.

    Args:
        scores: A score for each item number, of shape (rows, n_items). Column 0 is padding and is never listed. The
            array is not changed.
        k: The length of the lists.
        hidden: For each row, the items that must not be listed.
        allowed: A mask of the only items that may be listed, either one for all rows or one for each row.

    Returns:
        Lists of depth min(k, n_items). A row with fewer eligible items is padded with 0.
    """
    scores = np.array(scores, np.float32, order="C")
    scores[:, 0] = 0
    if np.isnan(lowest := scores.min(initial=0)):
        raise UserError("The model gave NaN scores. If training diverged, lower its learning_rate.")
    if lowest < _LOWEST:  # Minus infinity is reserved for marking the items that must not be listed.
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
    """Narrow each row down to a few columns, in ascending order, that are sure to include its `k` best.

    The columns are divided into groups, and the `k` best scores must lie in the `k` groups with the highest maxima. The
    result is None if the rows are too short for this to save time, or if tied maxima leave the choice of groups open.
    """
    n_rows, n_columns = scores.shape
    size = isqrt(n_columns // k)
    if size < _SMALLEST_GROUP:
        return None
    n_groups = n_columns // size
    n_grouped = size * n_groups
    maxima = scores[:, :n_grouped].reshape(n_rows, size, n_groups).max(axis=1)
    chosen = maxima >= np.partition(maxima, n_groups - k, axis=1)[:, [n_groups - k]]
    if np.count_nonzero(chosen) > n_rows * k:
        return None
    members = np.flatnonzero(chosen).reshape(n_rows, 1, k) % n_groups + np.arange(0, n_grouped, n_groups)[:, None]
    return np.hstack([members.reshape(n_rows, size * k), np.tile(np.arange(n_grouped, n_columns), (n_rows, 1))])


def _best_columns(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of each row's `k` highest scores, in ascending order. The lower column wins a tie."""
    n_rows, n_columns = scores.shape
    threshold = np.partition(scores, n_columns - k, axis=1)[:, [n_columns - k]]
    chosen = scores >= threshold
    if np.count_nonzero(chosen) > n_rows * k:
        surplus = np.count_nonzero(chosen, axis=1) - k
        for row in np.flatnonzero(surplus):
            chosen[row, np.flatnonzero(scores[row] == threshold[row])[-surplus[row] :]] = False
    return np.flatnonzero(chosen).reshape(n_rows, k) % n_columns
