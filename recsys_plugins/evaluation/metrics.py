"""Accuracy for each user, by RecBole's definitions.

Trained models are graded by RecBole's own classes (`bridge.metrics`). Those import torch and loop over users,
so what reads saved lists, or runs after every epoch, uses these. A test holds the two equal.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Stage

METRICS = {"recall": "Recall", "mrr": "MRR", "ndcg": "NDCG", "hit": "Hit", "precision": "Precision", "map": "MAP"}
# Enough for any comparison, and few enough that the order of a sum does not show.
DECIMALS = 10


def find_hits(items: np.ndarray, targets: sparse.csr_matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of each row's first k slots hold one of its targets, and how many targets it has."""
    hits = np.zeros((len(items), k), bool)
    if (items := items[:, :k]).size:
        rows = np.broadcast_to(np.arange(len(items))[:, None], items.shape)
        hits[:, : items.shape[1]] = np.asarray(targets[rows.ravel(), items.ravel()]).reshape(items.shape) > 0
    return hits, np.diff(targets.indptr)


def stage_hits(lists: Lists, stage: Stage, k: int) -> tuple[np.ndarray, np.ndarray]:
    return find_hits(lists.items[stage.evaluated], stage.targets[stage.evaluated], k)


def user_metrics(hits: np.ndarray, n_targets: np.ndarray) -> dict[str, np.ndarray]:
    k = hits.shape[1]
    ranks = np.arange(1, k + 1)
    gains, found, attainable = 1 / np.log2(ranks + 1), hits.sum(axis=1), np.minimum(n_targets, k)
    return {
        f"recall@{k}": found / n_targets,
        f"mrr@{k}": (hits / ranks).max(axis=1),
        f"ndcg@{k}": hits @ gains / gains.cumsum()[attainable - 1],
        f"hit@{k}": (found > 0).astype(float),
        f"precision@{k}": found / k,
        f"map@{k}": (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / attainable,
    }


def per_user(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, np.ndarray]:
    """Every metric at every cut-off, with one value for each of `stage.evaluated`."""
    hits, n_targets = stage_hits(lists, stage, max(cutoffs))
    return {name: values for k in cutoffs for name, values in user_metrics(hits[:, :k], n_targets).items()}


def mean_metrics(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, float]:
    return {name: round(float(values.mean()), DECIMALS) for name, values in per_user(lists, stage, cutoffs).items()}
