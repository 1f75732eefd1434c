"""The covariates that shift the prior mean of a user or item: its features, its activity and its interactions."""

import numpy as np
from scipy import sparse

from recsys_plugins.core.query import Codes

MAX_FEATURE_VALUES = 1000


class FeatureDesign:
    """The encoding of features as a design matrix, which has a column for each of their commonest values.

    A value that only one user or item has is left out, since nothing could be learnt from it for another.
    """

    def __init__(self, codes: Codes) -> None:
        counts = {name: np.bincount(values.ravel()) for name, values in codes.items()}
        shared = [(name, code) for name in counts for code in np.flatnonzero(counts[name] > 1) if code]
        kept = sorted(sorted(shared, key=lambda value: -counts[value[0]][value[1]])[:MAX_FEATURE_VALUES])
        self.values = {name: np.array([code for owner, code in kept if owner == name]) for name in dict(kept)}

    def matrix(self, codes: Codes, n_rows: int) -> sparse.csr_matrix:
        """Return the design matrix for these feature codes. Each feature's part of a row has length 1, or is zero."""
        blocks = [sparse.csr_matrix((n_rows, 0))]
        for name, values in self.values.items():
            rows, places = np.nonzero(np.isin(codes[name], values))
            columns = np.searchsorted(values, codes[name][rows, places])
            weights = np.bincount(rows)[rows] ** -0.5
            blocks.append(sparse.csr_matrix((weights, (rows, columns)), (n_rows, len(values))))
        return sparse.hstack(blocks, "csr")


class Covariates:
    """The covariates of the users, or of the items, in groups of columns that each have a learnt scale.

    The groups are a constant, each feature, the log number of interactions (activity), and the interactions projected
    onto `basis` (taste). `widths` holds the number of columns of each group.
    """

    def __init__(self, design: FeatureDesign, counts: np.ndarray, basis: np.ndarray) -> None:
        self.design, self.basis = design, basis
        activity = np.log(counts[counts > 0])
        self.activity_range, self.mean_activity = (activity.min(), activity.max()), activity.mean()
        self.widths = [1, *map(len, design.values.values()), *([1, basis.shape[1]] if basis.shape[1] else [])]

    def matrix(self, codes: Codes, chosen: sparse.csr_matrix) -> sparse.csr_matrix:
        """Return the covariates of rows that have these feature codes and this 0/1 matrix of interactions."""
        counts = chosen.getnnz(axis=1)
        blocks = [np.ones((len(counts), 1)), self.design.matrix(codes, len(counts))]
        if self.basis.shape[1]:
            # A row without interactions gets the average activity. Activity is clipped to the range that was seen in
            # training.
            activity = np.clip(np.log(np.maximum(counts, 1)), *self.activity_range) - self.mean_activity
            blocks += [(activity * (counts > 0))[:, None], _unit_rows(chosen) @ self.basis]
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", np.float32)


def taste_basis(chosen: sparse.csr_matrix, size: int, seed: int) -> np.ndarray:
    """Return the `size` leading right singular vectors of the normalised interactions, as columns."""
    # This is imported late, because a server fits nothing and need not have scikit-learn.
    from sklearn.utils.extmath import randomized_svd

    if not size:
        return np.zeros((chosen.shape[1], 0), np.float32)
    directions = randomized_svd(_unit_rows(chosen), min(size, *chosen.shape), n_iter=4, random_state=seed)[2]
    return np.ascontiguousarray(directions.T, np.float32)


def _unit_rows(chosen: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.diags(np.maximum(chosen.getnnz(axis=1), 1) ** -0.5, dtype=np.float32) @ chosen
