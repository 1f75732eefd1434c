"""Multiply sparse matrices in blocks that bound the memory used, or into a dense array."""

from itertools import pairwise

import numpy as np
from scipy import sparse

_BLOCK_PAIRS = 2_000_000
# A product of fewer multiplications than this is left to SciPy.
_HEAVY_PRODUCT = 100_000
# The time that one cell of a dense row takes: once to fill it, and again for each user in the product. The unit is the
# time to add one entry of a sparse row.
_CELL_COST, _CELL_COST_PER_USER = 0.3, 0.012
_MAX_DENSE_CELLS = 2**25


def bounded_slices(sizes: np.ndarray) -> list[slice]:
    """Cut rows into consecutive slices of a few megabytes each. `sizes` holds each row's number of entries."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _BLOCK_PAIRS)) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sizes)])]


def dense_product(weights: sparse.csr_matrix, matrix: sparse.csr_matrix | np.ndarray) -> np.ndarray:
    """Return `weights @ matrix` as a dense array, computed in the way that is fastest for their sizes."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(weights @ matrix)
    if row_sizes(matrix, weights.indices).sum() < _HEAVY_PRODUCT:
        return (weights @ matrix).toarray()
    # Popular items have long rows and are in many histories. Their part is cheaper as a product of dense matrices.
    used, uses = np.unique(weights.indices, return_counts=True)
    dense_row_cost = matrix.shape[1] * (_CELL_COST + _CELL_COST_PER_USER * weights.shape[0])
    savings = (uses - 1) * row_sizes(matrix, used) - dense_row_cost
    hubs = used[np.argsort(-savings)[: min(np.count_nonzero(savings > 0), _MAX_DENSE_CELLS // matrix.shape[1])]]
    if not len(hubs):
        return _summed_rows(weights, matrix)
    rest = weights.copy()
    rest.data[np.isin(rest.indices, hubs)] = 0
    rest.eliminate_zeros()
    product = _summed_rows(rest, matrix)
    product += weights[:, hubs].toarray() @ matrix[hubs].toarray()
    return product


def row_sizes(matrix: sparse.csr_matrix, rows: np.ndarray) -> np.ndarray:
    """Return the number of stored entries in each of the given rows."""
    return (matrix.indptr[rows + 1] - matrix.indptr[rows]).astype(np.int64)


def _summed_rows(weights: sparse.csr_matrix, matrix: sparse.csr_matrix) -> np.ndarray:
    """Compute `weights @ matrix` without building a sparse result, which would take most of the time.

    For each row of `weights`, the rows of `matrix` that it selects are scaled and joined into one sparse row with
    duplicate columns. `toarray` then adds up the entries that share a column.
    """
    sizes = row_sizes(matrix, weights.indices)
    product = np.empty((weights.shape[0], matrix.shape[1]), np.result_type(weights.dtype, matrix.dtype))
    offsets = np.concatenate([[0], np.cumsum(sizes)])[weights.indptr]
    for rows in bounded_slices(np.diff(offsets)):
        entries = slice(weights.indptr[rows.start], weights.indptr[rows.stop])
        terms = matrix[weights.indices[entries]].astype(product.dtype, copy=False)
        terms.data *= np.repeat(weights.data[entries], sizes[entries])
        starts = offsets[rows.start : rows.stop + 1] - offsets[rows.start]
        sparse.csr_matrix((terms.data, terms.indices, starts), product[rows].shape).toarray(out=product[rows])
    return product
