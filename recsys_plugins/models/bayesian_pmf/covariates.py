"""What shifts a user's or item's prior: its features, and a summary of who chose what."""

import numpy as np
from scipy import sparse

from recsys_plugins.core.query import Codes

MAX_FEATURE_VALUES = 1000


class FeatureDesign:
    """Features as a design matrix, with a column for each of their commonest values.

    A value that only one user or item has is left out, since nothing could be learnt from it for another.
    """

    def __init__(self, codes: Codes) -> None:
        counts = {name: np.bincount(values.ravel()) for name, values in codes.items()}
        shared = [(name, code) for name in counts for code in np.flatnonzero(counts[name] > 1) if code]
        kept = sorted(sorted(shared, key=lambda value: -counts[value[0]][value[1]])[:MAX_FEATURE_VALUES])
        self.values = {name: np.array([code for owner, code in kept if owner == name]) for name in dict(kept)}

    @property
    def widths(self) -> list[int]:
        return [len(values) for values in self.values.values()]

    def matrix(self, codes: Codes, n_rows: int) -> sparse.csr_matrix:
        blocks = [sparse.csr_matrix((n_rows, 0))]
        for name, values in self.values.items():
            rows, places = np.nonzero(np.isin(codes[name], values))
            columns = np.searchsorted(values, codes[name][rows, places])
            weights = np.bincount(rows)[rows] ** -0.5
            blocks.append(sparse.csr_matrix((weights, (rows, columns)), (n_rows, len(values))))
        return sparse.hstack(blocks, "csr")


class Covariates:
    """One side's columns in groups, each with a learnt scale: a constant, each feature, activity and taste."""

    def __init__(self, design: FeatureDesign, counts: np.ndarray, basis: np.ndarray) -> None:
        self.design, self.basis = design, basis
        activity = np.log(counts[counts > 0])
        self.activity_range, self.mean_activity = (activity.min(), activity.max()), activity.mean()
        self.widths = [1, *design.widths, *([1, basis.shape[1]] if basis.shape[1] else [])]

    def matrix(self, codes: Codes, chosen: sparse.csr_matrix) -> sparse.csr_matrix:
        counts = chosen.getnnz(axis=1)
        blocks = [np.ones((len(counts), 1)), self.design.matrix(codes, len(counts))]
        if self.basis.shape[1]:
            # Whoever has no rows yet is taken to be of average activity, and no trend is extrapolated.
            activity = np.clip(np.log(np.maximum(counts, 1)), *self.activity_range) - self.mean_activity
            blocks += [(activity * (counts > 0))[:, None], _unit_rows(chosen) @ self.basis]
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", np.float32)


def taste_basis(chosen: sparse.csr_matrix, size: int, seed: int) -> np.ndarray:
    """The main directions in which the rows' choices differ."""
    from sklearn.utils.extmath import randomized_svd  # a server, which fits nothing, need not have it

    if not size:
        return np.zeros((chosen.shape[1], 0), np.float32)
    directions = randomized_svd(_unit_rows(chosen), min(size, *chosen.shape), n_iter=4, random_state=seed)[2]
    return np.ascontiguousarray(directions.T, np.float32)


def _unit_rows(chosen: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.diags(np.maximum(chosen.getnnz(axis=1), 1) ** -0.5, dtype=np.float32) @ chosen
