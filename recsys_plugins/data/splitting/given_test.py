"""Hold out validation rows in the way that a dataset's test file was made, so that both ask the same question."""

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.splitters.base import TEST, TRAIN, VALID, GivenTest, Splitter
from recsys_plugins.data.splitters.per_user import count_steps, hold_out_last, shuffle_steps

# Test rows count as the latest if at least this share is no earlier than their user's last training row.
_SHARE_OF_LATEST = 0.9


def parts_like_test(rows: pd.DataFrame, splitter: Splitter, rng: np.random.Generator) -> np.ndarray | None:
    """Choose validation rows that resemble the rows of the dataset's test file, if the splitter's would not.

    Each user gives the same share of their training rows to validation as the test file has of all their rows. These
    are their latest rows if the test rows are, and otherwise random ones.

    Args:
        rows: Numbered rows, sorted by user and oldest first.
        splitter: The protocol's kind of split.
        rng: The source of the random choice.

    Returns:
        Each row's part, or None if the splitter is to choose.
    """
    if "part" not in rows or splitter.is_cold_start or VALID in (parts := rows["part"].to_numpy().copy()):
        return None
    train, test = rows[parts == TRAIN], rows[parts == TEST]
    # A test file of mostly new users says nothing about how the rows of a known user were divided.
    if test.empty or test["user"].isin(train["user"].unique()).mean() < 0.5:
        return None
    n_test = np.zeros(rows["user"].max() + 1)
    n_test[test["user"]] = count_steps(test)[0]
    given = GivenTest(one_per_user=n_test.max() == 1, latest=_are_latest(test, train))
    if splitter.settings.cuts or splitter.validates_like(given):
        return None

    n_steps, steps_after = count_steps(train)
    n_test = n_test[train["user"]]
    n_valid = np.maximum(np.rint(n_steps * n_test / (n_steps + n_test)), n_test > 0).astype(np.int32)
    if not given.latest:
        steps_after = shuffle_steps(train["user"].to_numpy(), steps_after, rng)
    parts[parts == TRAIN] = hold_out_last(n_steps, steps_after, n_valid, n_test=0)
    logger.info(
        f"The test file holds {'the latest' if given.latest else 'a sample of the'} rows of its users, so validation "
        f"takes the same share of their training rows in that way: {np.count_nonzero(parts == VALID):,} rows."
    )
    return parts


def _are_latest(test: pd.DataFrame, train: pd.DataFrame) -> bool | None:
    """Return whether the test rows come after their users' training rows, or None if there are no times."""
    if "timestamp" not in train:
        return None
    ends = train.groupby("user")["timestamp"].max()
    known = test[test["user"].isin(ends.index)]
    return bool(np.mean(known["timestamp"].to_numpy() >= ends[known["user"]].to_numpy()) >= _SHARE_OF_LATEST)
