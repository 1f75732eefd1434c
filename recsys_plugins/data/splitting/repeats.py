"""Rows that repeat a pair of a user and an item: merged into the first one, unless the protocol keeps them."""

import numpy as np
import pandas as pd

from recsys_plugins.data.ordering import pair_keys, select_rows, user_groups
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import PARTS
from recsys_plugins.data.splitting.holdout import TEST, VALID
from recsys_plugins.data.splitting.periods import reached
from recsys_plugins.errors import UserError


def first_of_each_pair(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of rows that are in order: each pair's earliest, and those that repeat a pair. Empties `rows`.

    The repeats have the column `first`: the position of their pair among the earliest rows.
    """
    first = np.empty(len(rows), np.min_scalar_type(len(rows)))
    kept = np.zeros(len(rows), bool)
    for group in user_groups(rows["user"].to_numpy()):
        if "part" in rows:
            # In a split made elsewhere, the earliest part keeps the pair.
            group = group[np.argsort(rows["part"].to_numpy()[group], kind="stable")]
        keys = pair_keys(select_rows(rows[["user", "item"]], group))
        _, earliest, pair = np.unique(keys, return_index=True, return_inverse=True)
        first[group], kept[group[earliest]] = group[earliest][pair], True
    repeats = select_rows(rows, ~kept).assign(first=np.cumsum(kept, dtype=first.dtype)[first[~kept]] - 1)
    return select_rows(rows, kept, consume=True), repeats


def count_overlap(rows: pd.DataFrame, repeats: pd.DataFrame) -> int:
    """In a split made elsewhere, count the held-out rows whose pair stays in an earlier part."""
    keepers = rows["part"].to_numpy()[repeats["first"]]
    lost = repeats["part"][repeats["part"] != keepers]
    for part in sorted(set(lost.unique()) - set(rows["part"].unique())):
        raise UserError(
            f"Every pair of the dataset's {PARTS[part]} file is also in an earlier file of the split, so models "
            "would be graded on what they were shown. 'interactions' must hold the training rows only."
        )
    return len(lost)


def highest_ratings(rows: pd.DataFrame, repeats: pd.DataFrame, ordered: bool, one_cut: bool) -> np.ndarray:
    """Each pair's highest rating, but for repeats that would tell its part about a later part."""
    first = repeats["first"].to_numpy()
    part = rows["part"].to_numpy()[first]
    counts = repeats["part"].to_numpy() == part if "part" in repeats else np.ones(len(repeats), bool)
    if ordered:
        for stage in (VALID, TEST):
            held = rows[rows["part"] == stage]
            # A user without such a row of their own is bounded by anyone's first.
            starts = held.groupby("user")["timestamp"].min()
            bounds = starts.min() if one_cut else repeats["user"].map(starts).fillna(starts.min())
            counts &= (part >= stage) | ~(repeats["timestamp"] >= bounds).to_numpy()
    highest = rows["rating"].to_numpy(copy=True)
    np.fmax.at(highest, first[counts], repeats["rating"].to_numpy()[counts])
    return highest


def ungraded_share(rows: pd.DataFrame, repeats: pd.DataFrame, protocol: Protocol) -> float | None:
    """Of all events from the start of test on, the share that repeat a pair from before it."""
    test = rows[rows["part"] == TEST]
    if test.empty:
        return None
    if repeats.empty:
        return 0.0
    if "part" in repeats:
        late_rows, late_repeats = (own["part"].to_numpy() == TEST for own in (rows, repeats))
    elif protocol.test_from is not None:
        late = reached(pd.concat([rows["timestamp"], repeats["timestamp"]]), protocol, "test_from")
        late_rows, late_repeats = np.split(late, [len(rows)])
    else:
        starts = test.groupby("user")["timestamp"].min()
        late_rows, late_repeats = (
            (own["timestamp"] >= (starts.min() if protocol.split == "time" else own["user"].map(starts))).to_numpy()
            for own in (rows, repeats)
        )
    ungraded = late_repeats & ~late_rows[repeats["first"].to_numpy()]
    return float(ungraded.sum() / (late_rows.sum() + late_repeats.sum()))
