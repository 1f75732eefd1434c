"""Find every item's nearest neighbours in a compiled loop, which holds the similarities of one item at a time."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from scipy import sparse

from recsys_plugins.core.ranking import LAST_NUMBER
from recsys_plugins.pipeline.scorers.compiled import offer
from recsys_plugins.pipeline.scorers.neighbours import Neighbours

_MARGIN = np.float32(0.999)  # This keeps rounding from rejecting a row that ties with the lowest in the heap.


def all_neighbours(neighbours: Neighbours, threads: int) -> sparse.csr_matrix:
    """Return the similarities of each row to its `k` nearest rows. `neighbours.k` must not be None.

    The result is that of `neighbours.blocks` for all rows, but it is found several times faster.
    """
    assert neighbours.k is not None
    rows, columns, reach = neighbours.rows, neighbours.columns, neighbours.reach(neighbours.rows)
    offsets = np.concatenate([[0], np.cumsum(reach.clip(max=min(neighbours.k, rows.shape[0])))])
    keys = np.zeros(offsets[-1], np.int64)
    # Unsigned indices spare the loop a check for negative ones.
    arrays = [(m.indptr.astype(np.int64), m.indices.astype(np.uint32), m.data) for m in (rows, columns)]
    shared = *arrays, neighbours.lengths, np.float32(neighbours.shrink), reach, offsets, keys
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda first: _search(first, threads, *shared), range(threads)))
    similarities, numbers = (keys >> 32).astype(np.int32).view(np.float32), LAST_NUMBER - (keys & LAST_NUMBER)
    found = sparse.csr_matrix((similarities, numbers * (keys > 0), offsets), (rows.shape[0], rows.shape[0]))
    found.eliminate_zeros()
    return found


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _search(
    first: int,
    step: int,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    columns: tuple[np.ndarray, np.ndarray, np.ndarray],
    lengths: np.ndarray,
    shrink: float,
    reach: np.ndarray,
    offsets: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Find the neighbours of the rows `first`, `first + step` and so on, and write them into `keys`.

    `rows` and `columns` are the matrix and its transpose, each as the CSR arrays of offsets, indices and values. Row
    `r` writes to `keys[offsets[r] : offsets[r + 1]]`. The keys are those of `core.ranking.ranking_keys`, and 0 stands
    for none.
    """
    (row_offsets, row_columns, row_values), (column_offsets, column_rows, column_values) = rows, columns
    products = np.zeros(len(lengths), np.float32)
    everyone = np.arange(len(lengths)).astype(np.uint32)
    for row in range(first, len(lengths), step):
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            start, end = column_offsets[row_columns[entry]], column_offsets[row_columns[entry] + 1]
            others, values, value = column_rows[start:end], column_values[start:end], row_values[entry]
            for place in range(len(others)):
                products[others[place]] += value * values[place]
        products[row] = 0
        best = keys[offsets[row] : offsets[row + 1]]
        if reach[row] == len(lengths):
            _collect(everyone, products, lengths, lengths[row], shrink, best)
            continue
        for column in row_columns[row_offsets[row] : row_offsets[row + 1]]:
            others = column_rows[column_offsets[column] : column_offsets[column + 1]]
            _collect(others, products, lengths, lengths[row], shrink, best)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _collect(
    others: np.ndarray, products: np.ndarray, lengths: np.ndarray, length: float, shrink: float, best: np.ndarray
) -> None:
    """Push the best of the rows `others` onto `best`, a min-heap of keys, and reset their dot products to zero."""
    floor = np.int32(best[0] >> 32).view(np.float32) * _MARGIN
    for other in others:
        product, divisor = products[other], length * lengths[other] + shrink
        products[other] = 0
        # Nearly all rows are too dissimilar to enter the heap, and this test rejects them without a division.
        if product <= floor * divisor:
            continue
        floor = offer(best, np.float32(product / divisor), other) * _MARGIN
