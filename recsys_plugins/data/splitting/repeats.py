"""Merge the rows that repeat a pair of user and item into the pair's first row."""

import numpy as np
import pandas as pd

from recsys_plugins.data.ordering import pair_keys, select_rows, user_groups
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.splitters.base import PARTS, TEST
from recsys_plugins.data.splitters.by_time import reached
from recsys_plugins.errors import UserError


def first_of_each_pair(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Separate each pair's earliest row from its repeats. To save memory, this empties the sorted `rows`.

    Returns:
        The earliest rows, and the repeats. These gain the columns `first`, the position of their pair's row among the
        earliest rows, and `position`, their own position in `rows`.
    """
    first = np.empty(len(rows), np.min_scalar_type(len(rows)))
    kept = np.zeros(len(rows), bool)
    for group in user_groups(rows["user"].to_numpy()):
        if "part" in rows:
            # In a split that the user supplied, the pair stays in the earliest part that has it.
            group = group[np.argsort(rows["part"].to_numpy()[group], kind="stable")]
        keys = pair_keys(select_rows(rows[["user", "item"]], group))
        if np.diff(np.sort(keys)).all():  # Finding out that there is no repeat is several times faster.
            kept[group] = True
            continue
        _, earliest, pair = np.unique(keys, return_index=True, return_inverse=True)
        first[group], kept[group[earliest]] = group[earliest][pair], True
    positions = np.flatnonzero(~kept).astype(first.dtype)
    # Among the earliest rows, a row moves up by the number of repeats before it.
    firsts = first[positions] - np.searchsorted(positions, first[positions]).astype(first.dtype)
    repeats = select_rows(rows, positions).assign(first=firsts, position=positions)
    return select_rows(rows, kept if len(positions) else slice(None), consume=True), repeats


def count_overlap(rows: pd.DataFrame, repeats: pd.DataFrame) -> int:
    """In a split that the user supplied, count the held-out rows whose pair is also in an earlier part.

    Raises:
        UserError: If that is true of all rows of a part.
    """
    keepers = rows["part"].to_numpy()[repeats["first"]]
    lost = repeats["part"][repeats["part"] != keepers]
    for part in sorted(set(lost.unique()) - set(rows["part"].unique())):
        raise UserError(
            f"Every pair of the dataset's {PARTS[part]} file is also in an earlier file of the split, so models "
            "would be graded on what they were shown. 'interactions' must hold the training rows only."
        )
    return len(lost)


def ungraded_share(rows: pd.DataFrame, repeats: pd.DataFrame, protocol: Protocol) -> float | None:
    """Return the share of the events from the start of test on that repeat an earlier event's pair."""
    test = rows[rows["part"] == TEST]
    if test.empty:
        return None
    if repeats.empty:
        return 0.0
    if "part" in repeats:
        late_rows, late_repeats = (events["part"].to_numpy() == TEST for events in (rows, repeats))
    elif protocol.test_from is not None:
        late = reached(pd.concat([rows["timestamp"], repeats["timestamp"]]), protocol, "test_from")
        late_rows, late_repeats = np.split(late, [len(rows)])
    else:
        late_rows, late_repeats = (protocol.splitter.at_or_after(test, events) for events in (rows, repeats))
    first = repeats["first"].to_numpy()
    # A line that is twice in one held-out basket repeats nothing earlier.
    later_than_first = repeats["timestamp"].to_numpy() > rows["timestamp"].to_numpy()[first]
    ungraded = late_repeats & (~late_rows[first] | later_than_first)
    return float(ungraded.sum() / (late_rows.sum() + late_repeats.sum()))
