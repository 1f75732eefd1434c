"""Measures of lists other than accuracy, such as coverage and diversity. They rest on the training events alone."""

from collections.abc import Sequence
from statistics import mean

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.sparse_products import dense_product, row_sizes
from recsys_plugins.data.split import Split

MEASURES = {
    "coverage": "Coverage",
    "gini": "Gini",
    "novelty": "Novelty",
    "popularity": "Popularity",
    "tail_share": "Tail share",
    "diversity": "Diversity",
}
# The head is this fraction of the items, the most popular ones. The other items are the tail.
HEAD_FRACTION = 0.2
# Diversity is measured on this many lists. One list's cost grows with the number of users, so the cost of all lists
# would grow with the square of that number.
DIVERSITY_LISTS = 2000
_LISTS_AT_ONCE = 100
# An entry of a sparse product takes as long as this many cells of a dense one.
_CELLS_PER_ENTRY = 4


class Catalogue:
    """The popularity and similarity of a split's items in the training data. Arrays are indexed by item number.

    Attributes:
        popularity: Each item's number of users.
        n_users: The number of users who have training events.
        listable: A mask of the items that a test list may hold.
        head: A mask of the most popular items.
    """

    def __init__(self, split: Split) -> None:
        # Times, ratings and float entries are left out here, since on a large log they would take gigabytes.
        train = Histories.of_users(split.rows("train")[["user", "item"]], split.user_ids.size)
        item_users = train.matrix(split.item_ids.size).T
        item_users.data = item_users.data.astype(bool)
        item_users = item_users.tocsr()
        self.popularity = item_users.getnnz(axis=1)
        self.n_users = np.count_nonzero(train.lengths)
        pool = split.stage("test").pool
        self.listable = np.arange(split.item_ids.size) > 0 if pool is None else pool
        # Items that tie with the least popular item of the head belong to the head too.
        ranked = np.sort(self.popularity[1:])[::-1]
        self.head = self.popularity >= max(ranked[int(np.ceil(HEAD_FRACTION * len(ranked))) - 1], 1)
        # Each item's row is scaled to length 1, so that the dot product of two rows is their cosine.
        item_users.data = np.repeat(np.maximum(self.popularity, 1).astype(np.float32) ** -0.5, self.popularity)
        self._unit_vectors = item_users

    def measure(self, items: np.ndarray) -> dict[str, float | None]:
        """Return each of `MEASURES`, or None where it is undefined. `items` has a list in each row, padded with 0."""
        listed = items[items > 0]
        if not len(listed):
            return dict.fromkeys(MEASURES)
        exposure = np.sort(np.bincount(listed, minlength=len(self.listable))[self.listable])
        n = len(exposure)
        return {
            "coverage": float(np.count_nonzero(exposure) / n),
            "gini": float((2 * np.arange(1, n + 1) - n - 1) @ exposure / (n * exposure.sum())),
            "novelty": float(np.log2(self.n_users / np.maximum(self.popularity[listed], 1)).mean()),
            "popularity": float(self.popularity[listed].mean()),
            "tail_share": float(1 - self.head[listed].mean()),
            # Users are numbered by a hash of their id, so the first ones are a fair sample.
            "diversity": self._diversity(items[:DIVERSITY_LISTS]),
        }

    def mean_measures(self, seeds: Sequence[np.ndarray]) -> dict[str, float | None]:
        """Measure the lists of each of a model's seeds, and average each measure over those where it is defined."""
        measured = [self.measure(items) for items in seeds]
        defined = {name: [value for seed in measured if (value := seed[name]) is not None] for name in MEASURES}
        return {name: mean(values) if values else None for name, values in defined.items()}

    def _diversity(self, items: np.ndarray) -> float | None:
        """Return 1 minus the mean cosine between the items of a list. An item's vector marks the users who chose it."""
        rows, places = np.nonzero(self.popularity[items])
        lists = sparse.csr_matrix(
            (np.ones(len(rows), np.float32), (rows, items[rows, places])), (len(items), len(self.head))
        )
        lists = lists[lists.getnnz(axis=1) > 1]
        if not len(sizes := lists.getnnz(axis=1)):
            return None
        # The squared length of a sum of n unit vectors is n plus the cosines of all n * (n - 1) ordered pairs.
        blocks = (lists[start : start + _LISTS_AT_ONCE] for start in range(0, len(sizes), _LISTS_AT_ONCE))
        squares = np.concatenate([_squared_lengths(block, self._unit_vectors) for block in blocks])
        return float(1 - np.mean((squares - sizes) / (sizes * (sizes - 1))))


def _squared_lengths(lists: sparse.csr_matrix, vectors: sparse.csr_matrix) -> np.ndarray:
    """Return the squared length of each row of `lists @ vectors`."""
    if _CELLS_PER_ENTRY * row_sizes(vectors, lists.indices).sum() > lists.shape[0] * vectors.shape[1]:
        sums = dense_product(lists, vectors)
        return np.einsum("ij,ij->i", sums, sums, dtype=np.float64)
    rows = lists @ vectors
    # Squaring `data` in place is faster than SciPy's `power`, which sorts each row first.
    rows.data **= 2
    return rows @ np.ones(rows.shape[1])
