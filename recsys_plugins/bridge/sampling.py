"""Training negatives for a whole epoch at once."""

import numpy as np
from scipy import sparse

_POPULARITY_ATTEMPTS = 20


class NegativeSampler:
    """Draws items with which a user has no training row.

    Args:
        seen: A matrix of users by items with an entry for each training pair. Column 0 is padding.

    Attributes:
        unseen_counts: For each user, the number of items that can be drawn.
    """

    def __init__(self, seen: sparse.csr_matrix) -> None:
        self.n_items = seen.shape[1]
        self.seen = seen
        counts = np.diff(seen.indptr)
        self.unseen_counts = self.n_items - 1 - counts
        owners = np.repeat(np.arange(seen.shape[0]), counts)
        seen_before = np.arange(seen.nnz) - seen.indptr[owners]
        # For each seen item, this counts the user's unseen items with a lower number. An offset for each user keeps
        # the whole array sorted, so that one binary search serves all users.
        self._unseen_before = owners * self.n_items + seen.indices - 1 - seen_before

    def uniform(self, users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one unseen item for each of `users`, who must all have one. Sorted users are fastest."""
        places = rng.integers(self.unseen_counts[users])
        skipped = np.searchsorted(self._unseen_before, users * self.n_items + places, "right")
        return 1 + places + skipped - self.seen.indptr[users]

    def weighted(self, users: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one unseen item for each of `users`, with a chance in proportion to the item's entry in `weights`."""
        items, pending = np.zeros(len(users), np.int64), np.arange(len(users))
        probabilities = weights / weights.sum(dtype=np.float64)
        for _ in range(_POPULARITY_ATTEMPTS):
            items[pending] = rng.choice(self.n_items, len(pending), p=probabilities)
            pending = pending[np.asarray(self.seen[users[pending], items[pending]]).ravel() > 0]
            if not len(pending):
                break
        # A user may have seen every item that has any weight.
        items[pending] = self.uniform(users[pending], rng)
        return items
