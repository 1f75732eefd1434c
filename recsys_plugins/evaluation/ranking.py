"""The one place where scores become a list."""

import numpy as np
from scipy import sparse

from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.lists import Lists

_LOWEST = np.finfo(np.float32).min


def rank(
    scores: np.ndarray,
    k: int,
    hidden: sparse.csr_matrix | None = None,
    allowed: np.ndarray | None = None,
) -> Lists:
    """Each row's best min(k, eligible) items, from scores by item number. `scores` is left as it is.

    Padding, `hidden` items and items outside the mask `allowed` (one row, or one for each) are not
    eligible. Scores are compared as float32, and a tie goes to the lower item number. Numbers follow a hash
    of the id, so ties favour neither popular items nor targets.
    """
    # Minus infinity is kept for items that are not eligible.
    scores = np.maximum(scores, _LOWEST, dtype=np.float32, order="C")
    scores[:, 0] = -np.inf
    if np.isnan(scores.max(initial=0)):
        raise UserError("The model gave NaN scores. If training diverged, lower its learning_rate.")
    if allowed is not None:
        np.copyto(scores, -np.inf, where=~allowed)
    if hidden is not None:
        scores[np.repeat(np.arange(len(scores)), np.diff(hidden.indptr)), hidden.indices] = -np.inf

    items = _best_columns(scores, min(k, scores.shape[1]))
    best = np.take_along_axis(scores, items, axis=1)
    order = np.argsort(-best, axis=1, kind="stable")
    items, best = np.take_along_axis(items, order, axis=1), np.take_along_axis(best, order, axis=1)
    eligible = best > -np.inf
    return Lists(np.where(eligible, items, 0).astype(np.int32), np.where(eligible, best, 0))


def _best_columns(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k highest scores in ascending order, without sorting the row."""
    n_rows, n_columns = scores.shape
    threshold = np.partition(scores, n_columns - k, axis=1)[:, [n_columns - k]]
    chosen = scores >= threshold
    if np.count_nonzero(chosen) > n_rows * k:
        surplus = np.count_nonzero(chosen, axis=1) - k
        for row in np.flatnonzero(surplus):
            chosen[row, np.flatnonzero(scores[row] == threshold[row])[-surplus[row] :]] = False
    return np.flatnonzero(chosen).reshape(n_rows, k) % n_columns
