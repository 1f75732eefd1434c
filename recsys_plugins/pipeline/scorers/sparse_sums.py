"""Find the best items when the scores are a sum of sparse rows, without looking at the whole catalogue.

An item that none of the rows touches scores its bias alone. So the best items are among the touched ones and the
untouched ones with the highest bias.
"""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import Found, best_of, lists_of_keys, rows_at_once
from recsys_plugins.core.sparse_products import dense_product, row_sizes
from recsys_plugins.pipeline.filters import Eligible

if TYPE_CHECKING:
    from recsys_plugins.pipeline.scorers.upper_bounds import BoundedSums

# With fewer pairs of a user and an item than this, the compiled loop saves less time than numba takes to load.
_COMPILED_FROM = 8_000_000
# NumPy needs about as long to set up one row's sum, and to add one entry, as to rank this many cells of a dense row.
_CELLS_PER_ROW, _CELLS_PER_ENTRY = 20_000, 4
# Upper bounds save time if they skip this many entries for each place in a list, and this share of all entries.
_SKIPPED_PER_PLACE, _LEAST_SKIPPED_SHARE = 500, 0.7


@dataclass(frozen=True, eq=False)
class SparseSums:
    """Ranks items by `weights @ matrix + bias`, with the same result as `rank`.

    Attributes:
        matrix: What each term adds to the score of each item. Shape (terms, item numbers).
        bias: Added to every row's scores, if given. Shape (item numbers,).
    """

    matrix: sparse.csr_matrix
    bias: np.ndarray | None = None

    def best(self, weights: sparse.csr_matrix, k: int, eligible: Eligible) -> Lists:
        """Return the k best eligible items for each row of `weights`, which has the shape (rows, terms)."""
        n_rows, n_items = weights.shape[0], self.matrix.shape[1]
        k = min(k, n_items)
        # A server may be installed without numba.
        compiled = n_rows * n_items >= _COMPILED_FROM and find_spec("numba")
        if (compiled or self._touches_few(weights)) and not eligible.masks_each_row and self._is_finite(weights):
            if compiled:
                return self._best_compiled(weights, k, eligible)
            rows = [weights] if n_rows == 1 else weights
            found = [self._best_of_row(row, k, eligible.mask(number, n_items)) for number, row in enumerate(rows)]
            return Lists.of_rows(found).resized(k)

        def best_of_dense(rows: np.ndarray | None, filters: Eligible) -> Lists:
            scores = dense_product(weights if rows is None else weights[rows], self.matrix)
            return filters.best(scores if self.bias is None else scores + self.bias, k)

        return eligible.in_blocks(best_of_dense, rows_at_once(n_items))

    def _touches_few(self, weights: sparse.csr_matrix) -> bool:
        """Return whether `_best_of_row` is faster for these rows than dense scores are."""
        spare_cells = weights.shape[0] * (self.matrix.shape[1] - _CELLS_PER_ROW)
        return spare_cells > 0 and spare_cells > _CELLS_PER_ENTRY * row_sizes(self.matrix, weights.indices).sum()

    def _best_of_row(self, weights: sparse.csr_matrix, k: int, mask: np.ndarray) -> Found:
        """Return the best items within `mask`, which is changed, for a single row of weights."""
        sums = weights @ self.matrix
        kept = mask[sums.indices]
        mask[sums.indices] = False
        reach = 2 * k
        while np.count_nonzero(mask[self._by_bias[:reach]]) < k and reach < len(mask):
            reach *= 8
        untouched = self._by_bias[:reach][mask[self._by_bias[:reach]]][:k]
        items = np.concatenate([sums.indices[kept], untouched])
        scores = np.concatenate([sums.data[kept], np.zeros(len(untouched), sums.dtype)]) + self._bias[items]
        return best_of(items, scores.astype(np.float32), k)

    def _best_compiled(self, weights: sparse.csr_matrix, k: int, eligible: Eligible) -> Lists:
        from recsys_plugins.pipeline.scorers.compiled import best_sums  # numba is slow to load

        n_items = self.matrix.shape[1]
        if len(self._bias) != n_items or eligible.hidden.indices.max(initial=0) >= n_items:
            # The compiled loop does not check its indices.
            raise ValueError("A scorer's matrix and bias need a column for each item number.")
        allowed = np.ones(n_items, bool) & (True if eligible.allowed is None else eligible.allowed)
        allowed[0] = False
        ranking = self._bias, self._by_bias, eligible.hidden, allowed, k
        if self._gains_from_bounds(weights, k):
            return lists_of_keys(self._bounded.best(weights, *ranking))
        return lists_of_keys(best_sums(weights, self.matrix, *ranking))

    def _gains_from_bounds(self, weights: sparse.csr_matrix, k: int) -> bool:
        """Return whether `BoundedSums` applies, and can skip enough negative entries to be faster."""
        entries = row_sizes(self.matrix, weights.indices).sum()
        least = _SKIPPED_PER_PLACE * k * weights.shape[0]
        return bool(
            entries > least
            and (entries * self._negative_share > max(least, _LEAST_SKIPPED_SHARE * entries))
            and (weights.data >= 0).all()
            and self.matrix.has_canonical_format
        )

    @cached_property
    def _negative_share(self) -> float:
        return np.count_nonzero(self.matrix.data < 0) / self.matrix.nnz

    @cached_property
    def _bounded(self) -> "BoundedSums":
        from recsys_plugins.pipeline.scorers.upper_bounds import BoundedSums  # numba is slow to load

        return BoundedSums(self.matrix)

    def _is_finite(self, weights: sparse.csr_matrix) -> bool:
        """Return whether all numbers are finite floats. Other scores are left to `rank`, which reports a NaN."""
        return self._holds_finite_floats and _finite_floats(weights.data)

    @cached_property
    def _holds_finite_floats(self) -> bool:
        return _finite_floats(self.matrix.data) and _finite_floats(self._bias)

    @cached_property
    def _bias(self) -> np.ndarray:
        return np.zeros(self.matrix.shape[1], np.float32) if self.bias is None else np.asarray(self.bias)

    @cached_property
    def _by_bias(self) -> np.ndarray:
        """All item numbers, in the order in which they are ranked if nothing touches them."""
        return np.argsort(-self._bias.astype(np.float32), kind="stable").astype(np.int32)


def _finite_floats(values: np.ndarray) -> bool:
    return values.dtype in (np.float32, np.float64) and values.ndim == 1 and bool(np.isfinite(values).all())
