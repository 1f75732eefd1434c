"""Nearest neighbours by cosine among the rows of a sparse matrix, in blocks of bounded size."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm

_BLOCK_PAIRS = 2_000_000


class Neighbours:
    """The similarity of `a` and `b` is `a @ b / (|a| * |b| + shrink)`. A `k` of None keeps every neighbour."""

    def __init__(self, rows: sparse.csr_matrix, k: int | None, shrink: float) -> None:
        self.rows, self.columns = rows, rows.T.tocsr()
        self.lengths = norm(rows, axis=1).astype(np.float32)
        self.k, self.shrink = k, shrink

    def reach(self, queries: sparse.csr_matrix) -> np.ndarray:
        """For each query, an upper bound on the rows that share a column with it."""
        running = np.concatenate([[0], np.cumsum(np.diff(self.columns.indptr)[queries.indices])])
        return np.minimum(np.diff(running[queries.indptr]), len(self.lengths))

    def blocks(self, queries: sparse.csr_matrix, own: np.ndarray) -> Iterator[sparse.csr_matrix]:
        """The similarities of successive queries to their neighbours. `own` is the row that each must skip."""
        for block in bounded_slices(self.reach(queries)):
            yield self._block(queries[block], own[block])

    def _block(self, queries: sparse.csr_matrix, own: np.ndarray) -> sparse.csr_matrix:
        found = queries @ self.columns
        for row, length in enumerate(norm(queries, axis=1).tolist()):
            span = slice(found.indptr[row], found.indptr[row + 1])
            others, values = found.indices[span], found.data[span]
            values /= length * self.lengths[others] + self.shrink
            values[others == own[row]] = 0
            if self.k is not None:
                keep_highest(values, others, self.k)
        found.eliminate_zeros()
        # A copy lets go of the room that the dropped pairs took.
        return found.copy()


def bounded_slices(sizes: np.ndarray) -> list[slice]:
    """Consecutive slices whose `sizes`, in matrix entries, add up to a few megabytes each."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _BLOCK_PAIRS)) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sizes)])]


def keep_highest(values: np.ndarray, numbers: np.ndarray, k: int) -> None:
    """Zero all but the k highest positive values. As in ranking, a tie goes to the lower number."""
    threshold = max(np.partition(values, -k)[-k], 0) if len(values) > k else 0
    values[values < threshold] = 0
    if (surplus := np.count_nonzero(values) - k) > 0:
        tied = np.flatnonzero(values == threshold)
        values[tied[np.argsort(numbers[tied])[-surplus:]]] = 0
