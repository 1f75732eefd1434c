"""Filter, number, order, de-duplicate and split a dataset."""

import numpy as np
import pandas as pd

from recsys_plugins.core.ids import Ids
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import PARTS, Split, SplitInfo, Summary
from recsys_plugins.data.splitting.holdout import TEST, TRAIN, VALID, assign_parts
from recsys_plugins.data.splitting.negatives import with_negatives
from recsys_plugins.data.splitting.ordering import in_order, pair_keys
from recsys_plugins.errors import UserError

_OVERLAP = "held-out pair that an earlier file of the split also has"


def make_split(data: Data, protocol: Protocol) -> Split:
    """The split. A part may be empty, which `require_all_stages` refuses before a run."""
    events, dropped, low_rated = data.events, dict(data.dropped), data.events[:0]
    if protocol.ties == "file" and "timestamp" not in events:
        events = events.assign(timestamp=np.arange(len(events)))
    if protocol.min_rating is not None and "rating" in events:
        # An interaction without a rating is not a low one.
        low = events["rating"] < protocol.min_rating
        events, low_rated = events[~low], events[low]
        dropped[f"rating below the protocol's {protocol.min_rating:g}"] = len(low_rated)
    if events.empty:
        reasons = "".join(f" Dropped {rows} rows: {reason}." for reason, rows in dropped.items() if rows)
        raise UserError(f"{data.name} has no interactions to split.{reasons}")

    user_ids, item_ids = Ids.shuffled(events["user_id"]), Ids.shuffled(events["item_id"])
    rng = np.random.default_rng(protocol.seed)
    rows, repeats = _first_of_each_pair(in_order(_numbered(events, user_ids, item_ids), protocol, rng))
    if "part" in rows:
        _count_overlap(rows, repeats, dropped)
    rows["part"] = assign_parts(rows, protocol, rng).astype(np.int8)
    ordered = _is_ordered(rows)
    if len(repeats) and "rating" in rows:
        rows["rating"] = _highest_ratings(rows, repeats, ordered, protocol.split == "time")
    dropped["repeated pair"] = len(repeats) - dropped.get(_OVERLAP, 0)

    summary = Summary(
        rows_read=len(rows) + sum(dropped.values()),
        interactions=len(rows),
        users=len(user_ids),
        items=len(item_ids),
        dropped={reason: count for reason, count in dropped.items() if count},
    )
    info = SplitInfo(
        dataset=data.name,
        caveat=data.caveat,
        protocol=protocol,
        summary=summary,
        given="part" in events,
        ordered=ordered,
    )
    part = rows.pop("part").to_numpy()
    parts = {
        name: rows[part == number].reset_index(drop=True)
        for number, name in enumerate(PARTS)
        if number in (TRAIN, VALID, TEST) or number in part
    }
    low_rated = _numbered(pd.concat([low_rated, data.low_rated])[["user_id", "item_id"]], user_ids, item_ids)
    low_rated = low_rated[low_rated.all(axis=1)].drop_duplicates().sort_values(["user", "item"], ignore_index=True)
    users, items = data.users.aligned(user_ids), data.items.aligned(item_ids)
    split = Split(info, user_ids, item_ids, users, items, parts, {}, low_rated)
    return with_negatives(split, data.candidates, rng) if VALID in part and TEST in part else split


def require_all_stages(split: Split) -> None:
    for part, rows in split.parts.items():
        if rows.empty:
            summary = split.info.summary
            raise UserError(
                f"Protocol {split.protocol.name} leaves no '{part}' rows from {summary.interactions} interactions "
                f"of {summary.users} users with {summary.items} items. A per-user split needs users with three "
                "or more different items, and a split by time needs distinct times. 'recsys data' shows what "
                "was read."
            )


def _numbered(events: pd.DataFrame, users: Ids, items: Ids) -> pd.DataFrame:
    rows = pd.DataFrame({"user": users.numbers(events["user_id"]), "item": items.numbers(events["item_id"])})
    for column in ("rating", "timestamp"):
        if column in events:
            rows[column] = events[column].array
    if "part" in events:
        rows["part"] = pd.Index(PARTS).get_indexer(pd.Index(events["part"])).astype(np.int8)
    return rows


def _first_of_each_pair(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of rows that are in order: each pair's earliest, and those that repeat a pair."""
    # In a split made elsewhere, the earliest part keeps the pair.
    by_priority = rows.sort_values("part", kind="stable") if "part" in rows else rows
    repeated = pd.Series(pair_keys(by_priority), by_priority.index).duplicated().sort_index().to_numpy()
    return rows[~repeated].reset_index(drop=True), rows[repeated]


def _count_overlap(rows: pd.DataFrame, repeats: pd.DataFrame, dropped: dict[str, int]) -> None:
    """In a split made elsewhere, count the held-out rows whose pair stays in an earlier part."""
    keepers = rows["part"].to_numpy()[_first_rows(rows, repeats)]
    lost = repeats["part"][repeats["part"] != keepers]
    dropped[_OVERLAP] = len(lost)
    for part in sorted(set(lost.unique()) - set(rows["part"].unique())):
        raise UserError(
            f"Every pair of the dataset's {PARTS[part]} file is also in an earlier file of the split, so models "
            "would be graded on what they were shown. 'interactions' must hold the training rows only."
        )


def _first_rows(rows: pd.DataFrame, repeats: pd.DataFrame) -> np.ndarray:
    return pd.Index(pair_keys(rows)).get_indexer(pd.Index(pair_keys(repeats)))


def _is_ordered(rows: pd.DataFrame) -> bool:
    steps_back = (np.diff(rows["part"]) < 0) & (np.diff(rows["user"]) == 0)
    return "timestamp" in rows and not steps_back.any()


def _highest_ratings(rows: pd.DataFrame, repeats: pd.DataFrame, ordered: bool, one_cut: bool) -> pd.Series:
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
