"""Break accuracy down by groups of users, or by kinds of targets."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.stage import Stage
from recsys_plugins.evaluation.metrics import user_metrics
from recsys_plugins.evaluation.revenue import relative_values

ACTIVITY_GROUPS = 3


@dataclass(frozen=True, eq=False)
class Group:
    """Some users and the targets on which their lists are evaluated. `targets` has a row for each of `users`."""

    name: str
    users: np.ndarray
    targets: sparse.csr_matrix

    def mean(self, lists: Lists, stage: Stage, metric: str, k: int) -> float:
        """Return the group's mean of a metric such as "ndcg@10", whose cut-off must be k. `lists` has all users."""
        values = relative_values(stage, self.users, self.targets)
        return float(user_metrics(lists.items[self.users], self.targets, [k], values)[metric].mean())


def by_activity(stage: Stage) -> list[Group]:
    """Divide the users into groups of about equal size, by the number of items in their history.

    Users with equally many items are always in the same group.
    """
    activity = stage.had.getnnz(axis=1)[stage.evaluated]
    edges = np.quantile(activity, np.arange(1, ACTIVITY_GROUPS) / ACTIVITY_GROUPS, method="lower")
    levels = np.searchsorted(edges, activity)
    groups = []
    for level in np.unique(levels):
        users, counts = stage.evaluated[levels == level], activity[levels == level]
        span = "-".join(map(str, sorted({counts.min(), counts.max()})))
        groups.append(Group(f"{span} items", users, stage.targets[users]))
    return groups


def by_popularity(stage: Stage, head: np.ndarray) -> list[Group]:
    """Divide the targets into the popular items, which the mask `head` marks, and all other items."""
    return _by_targets({"head": stage.targets.multiply(head), "tail": stage.targets.multiply(~head)})


def by_repetition(stage: Stage) -> list[Group]:
    """Divide the targets into the items that are in their user's history, and those that are new to the user."""
    repeated = stage.targets.multiply(stage.had)
    return _by_targets({"repeat": repeated, "new": stage.targets - repeated})


def _by_targets(subsets: dict[str, sparse.spmatrix]) -> list[Group]:
    """Make a group from each subset of the targets, with the users who have a target in it. Skip empty subsets."""
    groups = []
    for name, subset in subsets.items():
        # Comparing with 0 drops the zeros that masking left stored in the matrix.
        targets = (subset > 0).tocsr()
        if len(users := np.flatnonzero(targets.getnnz(axis=1))):
            groups.append(Group(name, users, targets[users]))
    return groups
