"""Find the nearest neighbours by cosine among the rows of a sparse matrix, in blocks that bound the memory used."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm

from recsys_plugins.core.sparse_products import bounded_slices


class Neighbours:
    """Finds the rows of a matrix that are most similar to a query, by `a @ b / (|a| * |b| + shrink)`.

    Args:
        rows: The vectors among which neighbours are sought, one in each row.
        k: How many neighbours to keep for each query, or None for all.
        shrink: Lowers the similarities that rest on few interactions.
    """

    def __init__(self, rows: sparse.csr_matrix, k: int | None, shrink: float) -> None:
        self.rows, self.columns = rows, rows.T.tocsr()
        self.lengths = norm(rows, axis=1).astype(np.float32)
        self.k, self.shrink = k, shrink

    def reach(self, queries: sparse.csr_matrix) -> np.ndarray:
        """Return, for each query, an upper bound on the number of rows that share a column with it."""
        running = np.concatenate([[0], np.cumsum(np.diff(self.columns.indptr)[queries.indices])])
        return np.minimum(np.diff(running[queries.indptr]), len(self.lengths))

    def blocks(self, queries: sparse.csr_matrix, self_rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
        """Yield the similarities of the queries to their neighbours, for a block of queries at a time.

        `self_rows` holds the row that stands for each query itself, which is never its neighbour.
        """
        for block in bounded_slices(self.reach(queries)):
            yield self._block(queries[block], self_rows[block])

    def _block(self, queries: sparse.csr_matrix, self_rows: np.ndarray) -> sparse.csr_matrix:
        """Return the shrunk cosines of each query to its k nearest rows, other than the query itself."""
        found = queries @ self.columns
        for row, length in enumerate(norm(queries, axis=1).tolist()):
            span = slice(found.indptr[row], found.indptr[row + 1])
            others, values = found.indices[span], found.data[span]
            values /= length * self.lengths[others] + self.shrink
            values[others == self_rows[row]] = 0
            if self.k is not None:
                keep_highest(values, others, self.k)
        found.eliminate_zeros()
        # Copying frees the memory of the entries that were just removed.
        return found.copy()


def keep_highest(values: np.ndarray, numbers: np.ndarray, k: int) -> None:
    """Set all but the k highest positive values to 0, in place. A tie goes to the lower of `numbers`."""
    threshold = max(np.partition(values, -k)[-k], 0) if len(values) > k else 0
    values[values < threshold] = 0
    if (surplus := np.count_nonzero(values) - k) > 0:
        tied = np.flatnonzero(values == threshold)
        values[tied[np.argsort(numbers[tied])[-surplus:]]] = 0


def keep_largest(weights: sparse.csr_matrix, k: int) -> sparse.csr_matrix:
    """Keep only the `k` entries of each row that are furthest from zero. This changes `weights`."""
    sizes = np.abs(weights.data)
    for row in np.flatnonzero(np.diff(weights.indptr) > k):
        span = slice(weights.indptr[row], weights.indptr[row + 1])
        keep_highest(sizes[span], weights.indices[span], k)
    weights.data[sizes == 0] = 0
    weights.eliminate_zeros()
    # Copying frees the memory of the dropped entries.
    return weights.copy()
