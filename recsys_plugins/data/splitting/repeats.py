"""Rows that repeat a pair of a user and an item: merged into the first one, unless the protocol keeps them."""

import numpy as np
import pandas as pd

from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import PARTS
from recsys_plugins.data.splitting.holdout import TEST, VALID
from recsys_plugins.data.splitting.ordering import pair_keys
from recsys_plugins.data.splitting.periods import reached
from recsys_plugins.errors import UserError


def first_of_each_pair(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of rows that are in order: each pair's earliest, and those that repeat a pair."""
    # In a split made elsewhere, the earliest part keeps the pair.
    by_priority = rows.sort_values("part", kind="stable") if "part" in rows else rows
    repeated = pd.Series(pair_keys(by_priority), by_priority.index).duplicated().sort_index().to_numpy()
    return rows[~repeated].reset_index(drop=True), rows[repeated]


def count_overlap(rows: pd.DataFrame, repeats: pd.DataFrame) -> int:
    """In a split made elsewhere, count the held-out rows whose pair stays in an earlier part."""
    keepers = rows["part"].to_numpy()[_first_rows(rows, repeats)]
    lost = repeats["part"][repeats["part"] != keepers]
    for part in sorted(set(lost.unique()) - set(rows["part"].unique())):
        raise UserError(
            f"Every pair of the dataset's {PARTS[part]} file is also in an earlier file of the split, so models "
            "would be graded on what they were shown. 'interactions' must hold the training rows only."
        )
    return len(lost)


def _first_rows(rows: pd.DataFrame, repeats: pd.DataFrame) -> np.ndarray:
    return pd.Index(pair_keys(rows)).get_indexer(pd.Index(pair_keys(repeats)))


def highest_ratings(rows: pd.DataFrame, repeats: pd.DataFrame, ordered: bool, one_cut: bool) -> pd.Series:
    """Each pair's highest rating, but for repeats that would tell its part about a later part."""
    first = _first_rows(rows, repeats)
    part = rows["part"].to_numpy()[first]
    counts = repeats["part"].to_numpy() == part if "part" in repeats else np.ones(len(repeats), bool)
    if ordered:
        for stage in (VALID, TEST):
            held = rows[rows["part"] == stage]
            # A user without such a row of their own is bounded by anyone's first.
            starts = held.groupby("user")["timestamp"].min()
            bounds = starts.min() if one_cut else repeats["user"].map(starts).fillna(starts.min())
            counts &= (part >= stage) | ~(repeats["timestamp"] >= bounds).to_numpy()
    highest = repeats["rating"][counts].groupby(first[counts]).max()
    return pd.concat([rows["rating"], highest], axis=1).max(axis=1)


def ungraded_share(rows: pd.DataFrame, repeats: pd.DataFrame, protocol: Protocol) -> float | None:
    """Of all events from the start of test on, the share that repeat a pair of an earlier part."""
    test = rows[rows["part"] == TEST]
    if test.empty:
        return None
    if "part" in repeats:
        late = repeats["part"].to_numpy() == TEST
    elif protocol.test_from is not None:
        late = reached(pd.concat([rows["timestamp"], repeats["timestamp"]]), protocol, "test_from")[len(rows) :]
    else:
        starts = test.groupby("user")["timestamp"].min()
        bounds = starts.min() if protocol.split == "time" else starts.reindex(repeats["user"]).to_numpy()
        late = (repeats["timestamp"] >= bounds).to_numpy()
    graded = np.isin(pair_keys(repeats[late]), pair_keys(test))
    return float(np.sum(~graded) / (len(test) + len(graded)))
