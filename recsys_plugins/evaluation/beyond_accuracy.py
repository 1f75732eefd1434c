"""What lists are like, whether or not they hit. Popularity and likeness come from the training rows."""

import numpy as np
from scipy import sparse

from recsys_plugins.data.split import Split

MEASURES = {
    "coverage": "Coverage",
    "gini": "Gini",
    "novelty": "Novelty",
    "popularity": "Popularity",
    "tail_share": "Tail share",
    "diversity": "Diversity",
}
HEAD_FRACTION = 0.2
# The work for one list grows with the number of users, so all lists would cost its square.
DIVERSITY_LISTS = 2000
_LISTS_AT_ONCE = 100


class Catalogue:
    """The items of a split, as training saw them. Arrays are indexed by item number."""

    def __init__(self, split: Split) -> None:
        train = split.histories("train")
        users_of = train.matrix(split.item_ids.size).T.tocsr()
        self.popularity = users_of.getnnz(axis=1)
        self.n_users = np.count_nonzero(train.lengths)
        pool = split.stage("test").pool
        self.listable = np.arange(split.item_ids.size) > 0 if pool is None else pool
        # Items as popular as the last of the head all belong to it.
        ranked = np.sort(self.popularity[1:])[::-1]
        self.head = self.popularity >= max(ranked[int(np.ceil(HEAD_FRACTION * len(ranked))) - 1], 1)
        users_of.data = np.repeat(np.maximum(self.popularity, 1).astype(np.float32) ** -0.5, self.popularity)
        self._directions = users_of

    def measure(self, items: np.ndarray) -> dict[str, float | None]:
        """`MEASURES` of lists that are padded with 0. None where one is undefined."""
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

    def _diversity(self, items: np.ndarray) -> float | None:
        """One minus the mean cosine between a list's items, each seen as the set of its users."""
        rows, places = np.nonzero(self.popularity[items])
        lists = sparse.csr_matrix(
            (np.ones(len(rows), np.float32), (rows, items[rows, places])), (len(items), len(self.head))
        )
        lists = lists[lists.getnnz(axis=1) > 1]
        if not len(sizes := lists.getnnz(axis=1)):
            return None
        # The squared length of a sum of unit vectors is their number plus all cosines between them.
        blocks = (lists[start : start + _LISTS_AT_ONCE] for start in range(0, len(sizes), _LISTS_AT_ONCE))
        squares = np.concatenate([_squared_lengths(block @ self._directions) for block in blocks])
        return float(1 - np.mean((squares - sizes) / (sizes * (sizes - 1))))


def _squared_lengths(rows: sparse.csr_matrix) -> np.ndarray:
    # Unlike `power`, this does not sort each row first.
    rows.data **= 2
    return rows @ np.ones(rows.shape[1])
