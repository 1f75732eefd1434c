"""Find the best items of a sum of long sparse rows whose entries are mostly negative. This file loads numba.

Without the negative entries, a sum is quick to compute and cannot be lower than the true one, even after rounding. So
the items with the highest such bounds are the candidates, and only their true sums are computed.
"""

import math

import numba
import numpy as np
from scipy import sparse

from recsys_plugins.core.ranking import LAST_NUMBER, NO_KEY, ItemSets
from recsys_plugins.pipeline.scorers.compiled import SparseArrays, arrays_of, best_sums, offer

# With this many candidates for each place in a list, few rows have to be summed in full after all.
_CANDIDATES_PER_PLACE = 1.6
_WORD = 32


class BoundedSums:
    """Gives the same keys as `best_sums`, for weights that are not negative.

    Args:
        matrix: What each term adds to the score of each item. Its rows must be sorted and hold no item twice.
    """

    def __init__(self, matrix: sparse.csr_matrix) -> None:
        self._matrix, kept = matrix, np.flatnonzero(matrix.data > 0)
        offsets = np.searchsorted(kept, matrix.indptr)
        self._positive = sparse.csr_matrix((matrix.data[kept], matrix.indices[kept], offsets), matrix.shape)
        # A row gets a lookup table only if that is smaller than the row.
        n_words = matrix.shape[1] // _WORD + 1
        is_long = np.diff(matrix.indptr) > n_words
        self._table_of = np.where(is_long, np.cumsum(is_long) - 1, -1)
        self._tables = np.zeros((np.count_nonzero(is_long), n_words), np.int64)
        _fill_tables(arrays_of(matrix), np.flatnonzero(is_long), self._tables)

    def best(
        self,
        weights: sparse.csr_matrix,
        bias: np.ndarray,
        by_bias: np.ndarray,
        hidden: ItemSets,
        allowed: np.ndarray,
        k: int,
    ) -> np.ndarray:
        """Return the keys of the k best items in each row of `weights @ matrix + bias`, in no order."""
        matrix, n_candidates = self._matrix, math.ceil(_CANDIDATES_PER_PLACE * k)
        bounds = best_sums(weights, self._positive, bias, by_bias, hidden, allowed, n_candidates)
        keys = np.full((len(bounds), k), NO_KEY)
        sums = np.zeros(matrix.shape[1], np.result_type(weights.dtype, matrix.dtype))
        _rank_candidates(arrays_of(weights), arrays_of(matrix), self._table_of, self._tables, bias, bounds, sums, keys)
        # Any other item's key is below the lowest bound. If the list reaches lower than that, it may miss an item.
        if len(unsure := np.flatnonzero(keys[:, 0] < bounds[:, 0])):
            keys[unsure] = best_sums(weights[unsure], matrix, bias, by_bias, hidden.take(unsure), allowed, k)
        return keys


@numba.njit(cache=True, nogil=True)
def _fill_tables(matrix: SparseArrays, rows: np.ndarray, tables: np.ndarray) -> None:
    """Fill a lookup table for each of the `rows`, with a word for every 32 items.

    A word's lower half has a bit for each item that the row holds. Its upper half is the first one's place in the row.
    """
    offsets, items, _ = matrix
    for number, row in enumerate(rows):
        table, row_items = tables[number], items[offsets[row] : offsets[row + 1]]
        for place in range(len(row_items) - 1, -1, -1):
            word, bit = divmod(np.int64(row_items[place]), _WORD)
            table[word] = place << _WORD | table[word] & 0xFFFFFFFF | 1 << bit


@numba.njit(cache=True, nogil=True)
def _rank_candidates(
    weights: SparseArrays,
    matrix: SparseArrays,
    table_of: np.ndarray,
    tables: np.ndarray,
    bias: np.ndarray,
    bounds: np.ndarray,
    sums: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Fill the heaps `keys` from the items in `bounds`. The terms are added in their order, so they round as usual."""
    (weight_offsets, terms, term_weights), (offsets, items, values) = weights, matrix
    size = bounds.shape[1]
    words, held = np.empty(size, np.int64), np.empty(size, np.int32)
    places, found = np.empty(size, np.uint32), np.empty(size, values.dtype)
    for row in range(len(keys)):
        candidates = (LAST_NUMBER - (bounds[row][bounds[row] != NO_KEY] & LAST_NUMBER)).astype(np.uint32)
        # Short rows also add to other items' sums, which are left as they are until they become candidates.
        for item in candidates:
            sums[item] = 0
        for entry in range(weight_offsets[row], weight_offsets[row + 1]):
            term, weight = terms[entry], term_weights[entry]
            term_values = values[offsets[term] : offsets[term + 1]]
            if table_of[term] < 0:
                for place, item in enumerate(items[offsets[term] : offsets[term + 1]]):
                    sums[item] += weight * term_values[place]
                continue
            # Each read of distant memory has a short loop of its own, so the processor waits for many at once.
            table = tables[table_of[term]]
            for number, item in enumerate(candidates):
                words[number] = table[np.uint32(item // _WORD)]
            for number, item in enumerate(candidates):
                word, bit = words[number], np.int64(item) % _WORD
                held[number] = word >> bit & 1
                places[number] = held[number] * ((word >> _WORD) + _count_bits(word & (1 << bit) - 1))
            for number in range(len(candidates)):
                found[number] = term_values[places[number]]
            for number, item in enumerate(candidates):
                sums[item] += weight * found[number] * np.float32(held[number])
        best, floor = keys[row], np.float32(-np.inf)
        # The end of a heap holds its highest bounds, and those items keep most of the others out.
        for item in candidates[::-1]:
            score = np.float32(sums[item] + bias[item])
            if score >= floor:
                floor = offer(best, score, item)


@numba.njit(cache=True, nogil=True)
def _count_bits(bits: int) -> int:
    """Return the number of ones in a 32-bit number, by adding them in pairs, in fours and in bytes."""
    bits -= bits >> 1 & 0x55555555
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return ((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF
