"""Compiled loops that keep a row's best items in a heap. Import this file late, because numba is slow to load.

A heap holds the keys that `core.ranking.ranking_keys` describes, with the lowest first.
"""

import numba
import numpy as np
from scipy import sparse

from recsys_plugins.core.ranking import LAST_NUMBER, NO_KEY, ItemSets

# If a row touches more entries than this share of the items, one pass over all items is faster than over the entries.
_SHARE_TO_SCAN_ALL = 0.5
# The k-th best sum is estimated from one in this many candidates.
_SAMPLE_STEP = 8
# A pass over all items first tries the 4 * k items with the highest bias, and then tests the items 64 at a time.
_LISTS_BY_BIAS, _BLOCK = 4, 64
# This many entries of each row are read ahead into the processor's cache, with one read for each cache line.
_FETCHED_ENTRIES, _ENTRIES_PER_CACHE_LINE = 128, 16

SparseArrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def best_sums(
    weights: sparse.csr_matrix,
    matrix: sparse.csr_matrix,
    bias: np.ndarray,
    by_bias: np.ndarray,
    hidden: ItemSets,
    allowed: np.ndarray,
    k: int,
) -> np.ndarray:
    """Return the keys of the k best items in each row of `weights @ matrix + bias`, in no order.

    `by_bias` holds all item numbers, ranked by their bias. Items that are `hidden` or not `allowed` are left out.
    """
    keys = np.full((weights.shape[0], k), NO_KEY)
    sums = np.zeros(matrix.shape[1], np.result_type(weights.dtype, matrix.dtype))
    hidden_arrays = hidden.indptr.astype(np.int64), hidden.indices.astype(np.int32)
    by_bias = by_bias[allowed[by_bias]]
    _best_sums(arrays_of(weights), arrays_of(matrix), bias, by_bias, hidden_arrays, allowed, sums, keys)
    return keys


def arrays_of(matrix: sparse.csr_matrix) -> SparseArrays:
    """Return the offsets, indices and values. Unsigned indices spare a loop the check for negative ones."""
    return matrix.indptr.astype(np.int64), matrix.indices.view(f"u{matrix.indices.itemsize}"), matrix.data


@numba.njit(cache=True, nogil=True)
def _best_sums(
    weights: SparseArrays,
    matrix: SparseArrays,
    bias: np.ndarray,
    by_bias: np.ndarray,
    hidden: tuple[np.ndarray, np.ndarray],
    allowed: np.ndarray,
    sums: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Fill `keys` for `best_sums`. `sums` is working space, which holds only zeros between two rows."""
    (weight_offsets, terms, term_weights), (offsets, items, values) = weights, matrix
    listable, highest_bias = allowed.copy(), bias.max()
    # These hold a row's candidate items with their sums, and a heap for a sample of those.
    found, totals = np.empty(len(sums) + 1, np.uint32), np.empty(len(sums) + 1, sums.dtype)
    sampled = np.empty(keys.shape[1] // _SAMPLE_STEP + 4, np.int64)
    for row in range(len(keys)):
        best, entries, touched = keys[row], range(weight_offsets[row], weight_offsets[row + 1]), 0
        hidden_items = hidden[1][hidden[0][row] : hidden[0][row + 1]]
        for item in hidden_items:
            listable[item] = False
        # Reading the start of every row first lets the processor fetch them all from memory at once. The sum is stored
        # only so that the compiler keeps these reads.
        fetched = 0.0
        for entry in entries:
            start, end = offsets[terms[entry]], offsets[terms[entry] + 1]
            for place in range(start, min(end, start + _FETCHED_ENTRIES), _ENTRIES_PER_CACHE_LINE):
                fetched += items[np.uint64(place)] + values[np.uint64(place)]
        totals[0] = fetched
        for entry in entries:
            start, end, weight = offsets[terms[entry]], offsets[terms[entry] + 1], term_weights[entry]
            term_items, term_values = items[start:end], values[start:end]
            for place in range(len(term_items)):
                sums[term_items[place]] += weight * term_values[place]
            touched += end - start

        floor = np.float32(-np.inf)
        if touched > _SHARE_TO_SCAN_ALL * len(sums):
            _offer_all(best, sums, bias, by_bias, listable)
            sums[:] = 0
        else:
            # Only the first k listable items with a sum of 0 can be among the best.
            count = 0
            for item in by_bias:
                if listable[item] and sums[item] == 0:
                    found[count], totals[count] = item, 0
                    count += 1
                    if count == len(best):
                        break
            for entry in entries:
                for item in items[offsets[terms[entry]] : offsets[terms[entry] + 1]]:
                    total, sums[item] = sums[item], 0
                    found[count], totals[count] = item, total
                    count += total != 0
            # Entering the heap is slow. So the items above a guess of the k-th sum go first, and keep most others out.
            sampled[:], guess = NO_KEY, floor
            for place in range(0, count, _SAMPLE_STEP):
                if totals[place] > guess:
                    guess = offer(sampled, np.float32(totals[place]), place)
            for place in range(count):
                if totals[place] >= guess and listable[found[place]]:
                    floor = offer(best, np.float32(totals[place] + bias[found[place]]), found[place])
            if np.float32(guess + highest_bias) >= floor:
                for place in range(count):
                    total = totals[place]
                    if np.float32(total + highest_bias) >= floor and total < guess and listable[found[place]]:
                        floor = offer(best, np.float32(total + bias[found[place]]), found[place])
        for item in hidden_items:
            listable[item] = allowed[item]


@numba.njit(cache=True, nogil=True)
def _offer_all(best: np.ndarray, sums: np.ndarray, bias: np.ndarray, by_bias: np.ndarray, listable: np.ndarray) -> None:
    """Offer every listable item to the heap `best`, with its sum plus its bias. This spoils `sums`."""
    floor = np.float32(-np.inf)
    # The bias is usually popularity, and popular items tend to score high. Going first, they keep most others out.
    for item in by_bias[: _LISTS_BY_BIAS * len(best)]:
        score = np.float32(sums[item] + bias[item])
        if score >= floor and listable[item]:
            floor = offer(best, score, item)
        sums[item] = np.nan  # This fails every comparison, so the item is not offered again.
    for start in range(0, len(sums), _BLOCK):
        # The processor tests a whole block at once, provided that the loop has no branch and no signed index.
        if start + _BLOCK <= len(sums):
            any_enters: bool | np.bool_ = False
            for place in range(_BLOCK):
                index = np.uint64(start + place)
                any_enters |= np.float32(sums[index] + bias[index]) >= floor
            if not any_enters:
                continue
        for item in range(start, min(start + _BLOCK, len(sums))):
            score = np.float32(sums[item] + bias[item])
            if score >= floor and listable[item]:
                floor = offer(best, score, item)


@numba.njit(cache=True, nogil=True)
def offer(best: np.ndarray, score: np.float32, item: int) -> np.float32:
    """Put an item into the heap `best` if it beats the lowest there. Return the lowest score that may still enter."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))
    key = (bits ^ (bits >> 31 & LAST_NUMBER)) << 32 | (LAST_NUMBER - np.int64(item))
    if key > best[0]:
        place, child = 0, 1
        while child < len(best):
            child += child + 1 < len(best) and best[child + 1] < best[child]
            if best[child] > key:
                break
            best[place], place, child = best[child], child, 2 * child + 1
        best[place] = key
    lowest = best[0] >> 32
    return np.int32(lowest ^ (lowest >> 31 & LAST_NUMBER)).view(np.float32)
