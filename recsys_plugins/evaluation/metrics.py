"""The accuracy metrics. Every figure is computed here. A test holds those that RecBole also has equal to its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.stage import Stage
from recsys_plugins.errors import unknown
from recsys_plugins.evaluation.revenue import REVENUE, relative_values

# Means are rounded to this many decimals, so that the order in which users are summed makes no difference.
DECIMALS = 10


class Hits(NamedTuple):
    """What the metrics are computed from, with a row for each user.

    Attributes:
        found: A mask of the slots that hold a target. Shape (users, k).
        n_targets: Each user's number of targets.
        values: The relative value of the target in each slot. It has no columns if there are no prices.
    """

    found: np.ndarray
    n_targets: np.ndarray
    values: np.ndarray

    @property
    def ranks(self) -> np.ndarray:
        return np.arange(1, self.found.shape[1] + 1)


def _ndcg(hits: Hits) -> np.ndarray:
    gains = 1 / np.log2(hits.ranks + 1)
    return hits.found @ gains / gains.cumsum()[np.minimum(hits.n_targets, len(gains)) - 1]


def _average_precision(hits: Hits) -> np.ndarray:
    precisions = hits.found * hits.found.cumsum(axis=1) / hits.ranks
    return precisions.sum(axis=1) / np.minimum(hits.n_targets, len(hits.ranks))


# To add a metric, add a row. A formula gives each user a value, and their mean is the metric, from 0 to 1.
# The value must be 0 for a user without a hit.
_FORMULAS: dict[str, Callable[[Hits], np.ndarray]] = {
    "Recall": lambda hits: hits.found.sum(axis=1) / hits.n_targets,
    "MRR": lambda hits: (hits.found / hits.ranks).max(axis=1),
    "NDCG": _ndcg,
    "Hit": lambda hits: hits.found.any(axis=1).astype(float),
    "Precision": lambda hits: hits.found.mean(axis=1),
    "MAP": _average_precision,
    "Revenue": lambda hits: hits.values.sum(axis=1),
}
# Maps each metric's name in settings and results ("ndcg") to its heading in tables ("NDCG").
METRICS = {label.lower(): label for label in _FORMULAS}


def metric_labels(with_prices: bool) -> dict[str, str]:
    """Return those of `METRICS` that can be computed on data with prices, or on data without."""
    return {name: label for name, label in METRICS.items() if with_prices or name != REVENUE}


def require_metric(metric: str) -> None:
    """Raise a `UserError` unless a name such as "recall" or "recall@10" is that of one of `METRICS`."""
    if (name := metric.partition("@")[0]) not in METRICS:
        raise unknown("metric", name, METRICS)


def find_hits(items: np.ndarray, targets: sparse.csr_matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the targets in the first k slots of each user's list.

    Args:
        items: The lists as item numbers, with a row for each user.
        targets: The held-out items of the same users, of shape (users, item numbers).
        k: The cut-off. A shorter list counts as one with misses at its end.

    Returns:
        A mask of shape (users, k) of the slots that hold a target, and each user's number of targets.
    """
    return _at_slots(targets, items, k) > 0, np.diff(targets.indptr)


def _at_slots(matrix: sparse.csr_matrix, items: np.ndarray, k: int) -> np.ndarray:
    """Return the entry of a matrix of users by items for each of the first k slots of each user's list."""
    entries = np.zeros((len(items), k), matrix.dtype)
    if (items := items[:, :k]).size:
        rows = np.broadcast_to(np.arange(len(items))[:, None], items.shape)
        entries[:, : items.shape[1]] = np.asarray(matrix[rows.ravel(), items.ravel()]).reshape(items.shape)
    return entries


def user_metrics(
    items: np.ndarray, targets: sparse.csr_matrix, cutoffs: Sequence[int], values: sparse.csr_matrix | None = None
) -> dict[str, np.ndarray]:
    """Compute each user's value of every metric at every cut-off, under names such as "ndcg@10".

    Args:
        items: The lists as item numbers, with a row for each user.
        targets: The held-out items of the same users.
        cutoffs: The cut-offs.
        values: The `relative_values` of those targets. Without them, revenue is left out.
    """
    found, n_targets = find_hits(items, targets, max(cutoffs))
    held = found[:, :0] if values is None else _at_slots(values, items, max(cutoffs))
    return {
        f"{name}@{k}": _FORMULAS[label](Hits(found[:, :k], n_targets, held[:, :k]))
        for name, label in metric_labels(with_prices=values is not None).items()
        for k in cutoffs
    }


def per_user(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, np.ndarray]:
    """Compute every metric at every cut-off, with one value for each user in `stage.evaluated`."""
    users = stage.evaluated
    return user_metrics(lists.items[users], stage.targets[users], cutoffs, relative_values(stage, users))


def mean_metrics(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, float]:
    """Compute the figures of the results table, which are the means of `per_user`."""
    return {name: round(float(values.mean()), DECIMALS) for name, values in per_user(lists, stage, cutoffs).items()}
