"""Filter, number, order, de-duplicate and split a dataset."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_plugins.core.ids import Ids
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.ordering import row_order, select_rows
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.data.split_info import SplitInfo, Summary
from recsys_plugins.data.splitters.by_time import reached
from recsys_plugins.data.splitting.baskets import basket_numbers, baskets_unlike_times, target_steps
from recsys_plugins.data.splitting.evidence import decide_evidence, row_meanings
from recsys_plugins.data.splitting.given_test import parts_like_test
from recsys_plugins.data.splitting.negatives import with_negatives
from recsys_plugins.data.splitting.repeats import count_overlap, first_of_each_pair, ungraded_share
from recsys_plugins.data.splitting.sessions import as_sessions, without_anonymous
from recsys_plugins.data.stage import STAGES
from recsys_plugins.errors import UserError

_OVERLAP = "held-out pair that an earlier file of the split also has"
_UNDONE = "undone by a later return or dislike"


def make_split(data: Data, protocol: Protocol, asked_for_min_rating: bool = True) -> Split:
    """Divide a dataset into training, validation and test rows.

    Args:
        data: The dataset, as `load_data` returns it.
        protocol: How to split it.
        asked_for_min_rating: False if `protocol.min_rating` is only a preset's. It then does not apply to a dataset
            that has a test file, which would lose rows.

    Returns:
        The split. A part may be empty, so call `require_all_stages` before training on it.
    """
    pa.default_memory_pool().release_unused()  # Arrow would otherwise keep the memory that reading used.
    has_real_times = "timestamp" in data.events and not data.times_are_positions
    data = as_sessions(data) if protocol.splitter.grades_clicks else without_anonymous(data)
    if "part" in data.events and not asked_for_min_rating:
        protocol = protocol.model_copy(update={"min_rating": None})
    dropped = dict(data.dropped)
    events, low_rated = _usable_events(data, protocol, dropped)
    retractions = _usable_retractions(data, events, protocol)
    user_ids, item_ids = _user_ids(events, retractions), Ids.shuffled(events["item_id"])
    retractions = _numbered(retractions, user_ids, item_ids).assign(returned=retractions["returned"].to_numpy())
    retractions = retractions[(retractions["user"] > 0) & (retractions["item"] > 0)]
    event_kinds = sorted(events["event"].dropna().unique()) if "event" in events else []
    unsold = _unsold(data)
    rng = np.random.default_rng(protocol.seed)
    rows = _numbered(events, user_ids, item_ids)
    baskets = baskets_unlike_times(rows, events, protocol)
    rows = rows.assign(**row_meanings(events, protocol, with_returns=retractions["returned"].notna().any()))
    if protocol.hold_out == "last-basket" and "basket" in events:
        rows["basket"] = pd.factorize(events["basket"])[0]
    # Drop our references to the original events, so that each column is freed as soon as it has been sorted.
    data, given = replace(data, events=pd.DataFrame()), "part" in events
    del events
    rows = select_rows(rows, row_order(rows, protocol.ties, protocol.seed, rng), consume=True)
    if protocol.splitter.holds_out_baskets:
        rows["basket"] = basket_numbers(rows, protocol)
    if protocol.target_events and protocol.splitter.cuts_each_history:
        rows["basket"] = target_steps(rows, protocol)

    n_rows, overlap = len(rows), 0
    rows, repeats = (rows, pd.DataFrame()) if protocol.keeps_every_event else first_of_each_pair(rows)
    if "part" in rows and protocol.keeps_every_event:
        _require_later_targets(rows, protocol)
    elif "part" in rows:
        overlap = count_overlap(rows, repeats)
    if (like_test := parts_like_test(rows, protocol.splitter, rng)) is not None and protocol.refit is None:
        # Validation may take many rows, and figures on a published split come from its whole training file.
        protocol = protocol.model_copy(update={"refit": True})
    rows["part"] = protocol.splitter.assign_parts(rows, rng) if like_test is None else like_test
    rows = rows.drop(columns="basket", errors="ignore")
    ordered = _is_ordered(rows)
    evidence = decide_evidence(rows, repeats, retractions, protocol, ordered)
    n_repeats = n_rows - evidence.n_kept - evidence.n_undone
    overlap = min(overlap, n_repeats)
    dropped |= {_UNDONE: evidence.n_undone, _OVERLAP: overlap, "repeated pair": n_repeats - overlap}
    if protocol.target_events and not protocol.repeats:
        # Of the events that are graded, these are the ones that a pair's earlier one keeps from being a target.
        rows, repeats = first_of_each_pair(select_rows(rows, rows["target"].to_numpy()))

    summary = Summary(
        rows_read=evidence.n_kept + sum(dropped.values()),
        interactions=evidence.n_kept,
        users=len(user_ids),
        items=len(item_ids),
        dropped={reason: count for reason, count in dropped.items() if count},
    )
    info = SplitInfo(
        dataset=data.name,
        caveat=data.caveat,
        protocol=protocol,
        summary=summary,
        given=given,
        ordered=ordered,
        ungraded_share=ungraded_share(rows, repeats, protocol) if ordered else None,
        event_weights=data.event_weights,
        event_kinds=event_kinds,
        times_are_positions="timestamp" in rows and not has_real_times,
    )
    low_rated = _numbered(pd.concat([low_rated, data.low_rated])[["user_id", "item_id"]], user_ids, item_ids)
    low_rated = low_rated[low_rated.all(axis=1)].drop_duplicates().sort_values(["user", "item"], ignore_index=True)
    users, items = data.users.aligned(user_ids), data.items.aligned(item_ids)
    later = {name: getattr(evidence, name) for name in Split.TABLES_BY_PART}
    split = Split(
        info, user_ids, item_ids, users, items, evidence.parts, {}, low_rated, unsold, baskets=baskets, **later
    )
    return with_negatives(split, data.candidates, rng) if all(len(split.parts[stage]) for stage in STAGES) else split


def require_all_stages(split: Split) -> None:
    """Raise a UserError if any part of the split is empty."""
    for part, rows in split.parts.items():
        if part in STAGES and split.protocol.target_events and split.graded(part).empty:
            raise UserError(
                f"Protocol {split.protocol.name} leaves no '{part}' rows of the kinds in protocol.target_events. "
                "Hold out more, or grade more kinds of event. 'recsys data' shows what was read."
            )
        if split.grades_clicks and (rows if part == "train" else split.graded(part)).empty:
            raise UserError(
                f"Protocol {split.protocol.name} leaves no '{part}' clicks from {len(split.user_ids):,} sessions. It "
                "needs sessions that end at different times, and clicks that are later than their session's first. If "
                "clicks of equal time are in their real order in the file, add --set protocol.ties=file."
            )
        if rows.empty:
            summary = split.info.summary
            raise UserError(
                f"Protocol {split.protocol.name} leaves no '{part}' rows from {summary.interactions} interactions "
                f"of {summary.users} users with {summary.items} items. A per-user split needs users with three "
                "or more different items (or baskets), and a split by time needs distinct times on each side of its "
                "cuts. 'recsys data' shows what was read."
            )


def _usable_events(data: Data, protocol: Protocol, dropped: dict[str, int]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events that the protocol keeps and those rated too low. Count all removed rows in `dropped`."""
    events, low_rated = data.events, data.events[:0].copy()
    if protocol.ties == "file" and "timestamp" not in events:
        events = events.assign(timestamp=np.arange(len(events)))
    _require_times(data, events, protocol)
    if protocol.test_until is not None and len(events):
        late = reached(events["timestamp"], protocol, "test_until")
        events, reason = events[~late], protocol.cut_reason
        dropped[reason] = dropped.get(reason, 0) + int(late.sum())
    if protocol.exclude_self:
        is_self = _is_self_pair(events)
        events, dropped["user and item are the same"] = events[~is_self], int(is_self.sum())
    if protocol.min_rating is not None and "rating" in events:
        # An interaction without a rating is not a low one.
        low = events["rating"] < protocol.min_rating
        events, low_rated = events[~low], events[low]
        dropped[f"rating below the protocol's {protocol.min_rating:g}"] = len(low_rated)
    if events.empty:
        reasons = "".join(f" Dropped {rows} rows: {reason}." for reason, rows in dropped.items() if rows)
        raise UserError(f"{data.name} has no interactions to split.{reasons}")
    return events, low_rated


def _usable_retractions(data: Data, events: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
    """Return the dataset's returns and dislikes up to the end of the protocol's test part, with times as `events`."""
    if (retractions := data.retractions) is None:
        return events[:0].assign(returned=np.nan)
    if "timestamp" in events and "timestamp" not in retractions:
        retractions = retractions.assign(timestamp=retractions["position"])
    if protocol.test_until is not None:
        times = pd.concat([events["timestamp"], retractions["timestamp"]])
        retractions = retractions[~reached(times, protocol, "test_until")[len(events) :]]
    return retractions


def _user_ids(events: pd.DataFrame, retractions: pd.DataFrame) -> Ids:
    """Number the users. Those who have only disliked an item are included, so that it can be kept from them."""
    dislikes = retractions[retractions["returned"].isna()]
    if dislikes.empty:
        return Ids.shuffled(events["user_id"])
    disliking = dislikes["user_id"][dislikes["item_id"].isin(events["item_id"].unique())]
    return Ids.shuffled(pd.Series([*events["user_id"].unique(), *disliking.unique()]))


def _is_self_pair(events: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows whose item has the same id as their user."""
    items = Ids.shuffled(events["item_id"])
    as_items = items.numbers(events["user_id"])
    if len(events) and not as_items.any():
        raise UserError("protocol.exclude_self is for users who are also items, and no user has an item's id here.")
    return as_items == items.numbers(events["item_id"])


def _unsold(data: Data) -> FeatureTable:
    """Return the features of the items that the dataset describes but that have no event, not even a dropped one."""
    frame, with_events = data.items.frame, [*data.events["item_id"].unique(), *data.rare_items]
    with_events += [i for rows in (data.low_rated, data.retractions) if rows is not None for i in set(rows["item_id"])]
    return data.items.aligned(Ids.shuffled(frame.index.difference(with_events).to_series()))


def _require_times(data: Data, events: pd.DataFrame, protocol: Protocol) -> None:
    """Raise a UserError if the protocol needs times or baskets that the data does not have."""
    by_time, baskets = protocol.splitter.cuts_by_time, protocol.hold_out == "last-basket"
    if "timestamp" not in events and (by_time or protocol.keeps_every_event or baskets):
        setting = "protocol.repeats" if protocol.repeats else "protocol.target_events"
        needs = f"Protocol {protocol.name}" if by_time or baskets else setting
        raise UserError(
            f"{needs} needs times. Name their column with --set dataset.columns.time=NAME, add --set "
            "protocol.ties=file if the rows are in the order of time, or use --protocol loo without repeats and "
            "target events."
        )
    if by_time and data.times_are_positions and not protocol.splitter.grades_clicks:
        raise UserError(
            f"Protocol {protocol.name} needs times, and {data.name} only orders each user's own items. "
            "Use --protocol loo."
        )
    if baskets and "basket" not in events and ("timestamp" not in data.events or data.times_are_positions):
        raise UserError(
            f"Protocol {protocol.name} needs baskets or times. Name a column with --set dataset.columns.basket=NAME."
        )


def _numbered(events: pd.DataFrame, users: Ids, items: Ids) -> pd.DataFrame:
    """Return the events with numbers in place of the ids and of the names of parts. An unknown id becomes 0."""
    columns = {"user": users.numbers(events["user_id"]), "item": items.numbers(events["item_id"])}
    columns |= {name: events[name].to_numpy() for name in ("rating", "timestamp") if name in events}
    if "part" in events:
        columns["part"] = pd.Index(PARTS).get_indexer(pd.Index(events["part"])).astype(np.int8)
    return pd.DataFrame(columns, copy=False)


def _is_ordered(rows: pd.DataFrame) -> bool:
    """Return whether times are known and each user's parts follow one another in time."""
    steps_back = (np.diff(rows["part"]) < 0) & (np.diff(rows["user"]) == 0)
    return "timestamp" in rows and not steps_back.any()


def _require_later_targets(rows: pd.DataFrame, protocol: Protocol) -> None:
    """Check that the rows of a dataset's held-out files are later than their users' training rows.

    With repeats, a held-out row that is not later could be a copy of a training row.
    """
    same_user, steps = np.diff(rows["user"]) == 0, np.diff(rows["part"])
    tied = (rows["timestamp"].to_numpy()[1:] == rows["timestamp"].to_numpy()[:-1]) & (protocol.ties == "seeded")
    if count := np.sum(same_user & ((steps < 0) | ((steps > 0) & tied))):
        raise UserError(
            f"protocol.{'repeats' if protocol.repeats else 'target_events'} needs each user's held-out rows to be "
            f"later than their training rows, and in the dataset's files they are not, in {count:,} places. Split the "
            "files by time, or remove that setting."
        )
