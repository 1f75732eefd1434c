"""The values of the held-out lines, from which `revenue@K` is computed.

Revenue is a ratio of sums: the value that the lists hold, over the value of all targets. Values are therefore given
relative to the mean user's total, which makes that ratio a mean over users, like every other metric.
"""

import numpy as np
from scipy import sparse

from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import Stage
from recsys_plugins.errors import UserError

REVENUE = "revenue"
# An item is named if it has at least this share of the value, and at least twice the share of the mean item.
_LARGE_SHARE = 0.05


def is_revenue(metric: str) -> bool:
    """Return whether a name such as "revenue@10" is that of the revenue metric."""
    return metric.partition("@")[0] == REVENUE


def require_prices(split: Split, metric: str) -> None:
    """Raise a `UserError` if the metric is revenue and no held-out line has a price."""
    if is_revenue(metric) and not any((lines["value"] > 0).any() for lines in split.line_values.values()):
        raise UserError(
            f"Revenue needs a price on each order line, and the held-out rows of {split.info.dataset} have none. "
            "Read the data with --set dataset.columns.price=NAME, or choose another metric."
        )


def relative_values(
    stage: Stage, users: np.ndarray, targets: sparse.csr_matrix | None = None
) -> sparse.csr_matrix | None:
    """Return the value of each target of these users, divided by their mean total, or None if there are no prices.

    Args:
        stage: The validation or the test stage.
        users: The users to return a row for.
        targets: The targets that count, with a row for each of `users`. By default, all of their targets.
    """
    if stage.values is None:
        return None
    values = stage.values[users].multiply((stage.targets[users] if targets is None else targets) > 0).tocsr()
    return values * (len(users) / total) if (total := values.sum()) else values


def user_weights(stage: Stage, metric: str) -> np.ndarray | None:
    """Return the `weights` that intervals and tests of a metric need, which are None unless it is revenue."""
    values = relative_values(stage, stage.evaluated) if is_revenue(metric) else None
    return values @ np.ones(values.shape[1]) if values is not None and values.sum() else None


def revenue_notes(split: Split) -> list[str]:
    """Return sentences on items that make up a large part of the test set's value, and on lines without a price."""
    if (values := split.stage("test").values) is None or not (total := values.sum()):
        return []
    shares, notes = np.ones(values.shape[0]) @ values / total, []
    large = np.flatnonzero(shares >= max(_LARGE_SHARE, 2 / np.count_nonzero(shares)))
    if len(large := large[np.argsort(-shares[large], kind="stable")]):
        titles = split.items.titles
        named = [
            f"{item_id} ({titles[item]}) {shares[item]:.1%}" if titles[item] else f"{item_id} {shares[item]:.1%}"
            for item, item_id in zip(large, split.item_ids.text(large), strict=True)
        ]
        notes.append(
            f"Revenue depends much on single items. Their shares of the test value are: {', '.join(named)}. To leave "
            "out one that you would not recommend, give the dataset's filters a none_of for the item column."
        )
    lines = split.line_values["test"]["value"]
    if unpriced := int((lines.isna() | (lines < 0)).sum()):
        notes.append(f"{unpriced:,} of the {len(lines):,} test lines have no price or a negative one, and count as 0.")
    return notes
