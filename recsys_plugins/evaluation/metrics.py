"""The accuracy metrics. Every figure is computed here, by RecBole's definitions, and a test holds the two equal."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Stage
from recsys_plugins.errors import unknown

# Means are rounded to this many decimals, so that the order in which users are summed makes no difference.
DECIMALS = 10


def _ranks(hits: np.ndarray) -> np.ndarray:
    return np.arange(1, hits.shape[1] + 1)


def _ndcg(hits: np.ndarray, n_targets: np.ndarray) -> np.ndarray:
    gains = 1 / np.log2(_ranks(hits) + 1)
    return hits @ gains / gains.cumsum()[np.minimum(n_targets, len(gains)) - 1]


def _average_precision(hits: np.ndarray, n_targets: np.ndarray) -> np.ndarray:
    return (hits * hits.cumsum(axis=1) / _ranks(hits)).sum(axis=1) / np.minimum(n_targets, hits.shape[1])


# To add a metric, add a row. A formula takes what `find_hits` returns, and gives each user a value from 0 to 1.
# The value must be 0 for a user without a hit.
_FORMULAS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "Recall": lambda hits, n_targets: hits.sum(axis=1) / n_targets,
    "MRR": lambda hits, _: (hits / _ranks(hits)).max(axis=1),
    "NDCG": _ndcg,
    "Hit": lambda hits, _: hits.any(axis=1).astype(float),
    "Precision": lambda hits, _: hits.mean(axis=1),
    "MAP": _average_precision,
}
# Maps each metric's name in settings and results ("ndcg") to its heading in tables ("NDCG").
METRICS = {label.lower(): label for label in _FORMULAS}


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
    hits = np.zeros((len(items), k), bool)
    if (items := items[:, :k]).size:
        rows = np.broadcast_to(np.arange(len(items))[:, None], items.shape)
        hits[:, : items.shape[1]] = np.asarray(targets[rows.ravel(), items.ravel()]).reshape(items.shape) > 0
    return hits, np.diff(targets.indptr)


def user_metrics(hits: np.ndarray, n_targets: np.ndarray, cutoffs: Sequence[int] = ()) -> dict[str, np.ndarray]:
    """Compute each user's value of every metric from what `find_hits` returns, under names such as "ndcg@10".

    Without `cutoffs`, the only cut-off is the width of `hits`.
    """
    return {
        f"{label.lower()}@{k}": formula(hits[:, :k], n_targets)
        for label, formula in _FORMULAS.items()
        for k in cutoffs or [hits.shape[1]]
    }


def per_user(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, np.ndarray]:
    """Compute every metric at every cut-off, with one value for each user in `stage.evaluated`."""
    users = stage.evaluated
    return user_metrics(*find_hits(lists.items[users], stage.targets[users], max(cutoffs)), cutoffs)


def mean_metrics(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, float]:
    """Compute the figures of the results table, which are the means of `per_user`."""
    return {name: round(float(values.mean()), DECIMALS) for name, values in per_user(lists, stage, cutoffs).items()}
