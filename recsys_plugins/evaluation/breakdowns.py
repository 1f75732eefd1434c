"""Accuracy for some of the users, or on some of the items."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Stage
from recsys_plugins.evaluation.metrics import find_hits, user_metrics

ACTIVITY_GROUPS = 3


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    users: np.ndarray
    targets: sparse.csr_matrix  # a row for each of `users`

    def mean(self, lists: Lists, metric: str, k: int) -> float:
        return float(user_metrics(*find_hits(lists.items[self.users], self.targets, k))[metric].mean())


def by_activity(stage: Stage) -> list[Group]:
    """Groups of about equal size, by the items a user had before. Equally active users stay together."""
    activity = stage.had.getnnz(axis=1)[stage.evaluated]
    edges = np.quantile(activity, np.arange(1, ACTIVITY_GROUPS) / ACTIVITY_GROUPS, method="lower")
    places = np.searchsorted(edges, activity)
    groups = []
    for place in np.unique(places):
        users, own = stage.evaluated[places == place], activity[places == place]
        span = "-".join(map(str, sorted({own.min(), own.max()})))
        groups.append(Group(f"{span} items", users, stage.targets[users]))
    return groups


def by_popularity(stage: Stage, head: np.ndarray) -> list[Group]:
    """The same lists, graded on head targets alone and on tail targets alone, over the users who have one."""
    return _by_targets({"head": stage.targets.multiply(head), "tail": stage.targets.multiply(~head)})


def by_repetition(stage: Stage) -> list[Group]:
    """Likewise on the targets that their user had before, and on those that are new to them."""
    repeated = stage.targets.multiply(stage.had)
    return _by_targets({"repeat": repeated, "new": stage.targets - repeated})


def _by_targets(subsets: dict[str, sparse.spmatrix]) -> list[Group]:
    groups = []
    for name, subset in subsets.items():
        targets = subset.tocsr()
        targets.eliminate_zeros()
        if len(users := np.flatnonzero(targets.getnnz(axis=1))):
            groups.append(Group(name, users, targets[users]))
    return groups
