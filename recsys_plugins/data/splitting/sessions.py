"""Divide a dataset's events into sessions, which take the place of its users under the protocol next-click."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.splitters.base import PARTS
from recsys_plugins.data.splitting.evidence import is_purchase
from recsys_plugins.errors import UserError


def without_anonymous(data: Data) -> Data:
    """Return the dataset without the rows that name a session but no user. Only next-click can use those."""
    if data.retractions is not None and "anonymous" in data.retractions:
        data = replace(data, retractions=data.retractions[~data.retractions["anonymous"]])
    if "anonymous" not in data.events or not (count := int(data.events["anonymous"].sum())):
        return data
    dropped = data.dropped | {"no user": data.dropped.get("no user", 0) + count}
    return replace(data, events=data.events[~data.events["anonymous"]], dropped=dropped)


def as_sessions(data: Data) -> Data:
    """Return the dataset with a user for each session, who has the features of the session's visitor.

    If the data has no times, the number of each row becomes its time.
    """
    events = data.events.reset_index(drop=True)
    if events.empty:
        return data
    if untimed := data.times_are_positions or "timestamp" not in events:
        if data.session_gap is not None:
            raise UserError("dataset.session_gap needs times. Name their column with --set dataset.columns.time=NAME.")
        events["timestamp"] = np.arange(len(events))
    visitors = _visitors(events)
    numbers = _session_numbers(events, visitors)
    if data.session_gap is not None:
        numbers = _cut_at_gaps(numbers, events["timestamp"], data.session_gap)

    any_row = np.unique(numbers, return_index=True)[1]
    sessions = pd.DataFrame({"visitor": visitors.iloc[any_row].astype("str").array})
    sessions["name"] = events.get("session", visitors).iloc[any_row].astype("str").array
    sessions["start"] = events["timestamp"].groupby(numbers).min()
    ids = _distinct_ids(sessions.fillna({"name": sessions["visitor"]}))
    events["user_id"] = pd.Categorical.from_codes(numbers, ids)
    if (retractions := data.retractions) is not None:
        if data.times_are_positions or "timestamp" not in retractions:
            retractions = retractions.assign(timestamp=np.floor(retractions["position"]).astype(np.int64))
        data = replace(data, retractions=_retractions_by_session(retractions, events, visitors))
    users = replace(data.users, frame=data.users.frame.reindex(sessions["visitor"]).set_axis(ids))
    data = replace(data, events=events, users=users, times_are_positions=untimed)
    return _each_in_one_part(data, numbers) if "part" in events else data


def _retractions_by_session(retractions: pd.DataFrame, events: pd.DataFrame, visitors: pd.Series) -> pd.DataFrame:
    """Give a dislike to all its visitor's sessions, and a return to the latest one in which its item was bought."""
    as_text = {"visitor": "str", "item_id": "str"}
    retractions = retractions.rename(columns={"user_id": "visitor"}).astype(as_text).sort_values("timestamp")
    rows = events[["user_id", "item_id", "timestamp"]].assign(visitor=visitors)
    concerned = visitors.isin(retractions["visitor"]).to_numpy()
    sessions, purchases = (rows[mask].astype(as_text) for mask in (concerned, concerned & is_purchase(events)))
    is_dislike = retractions["returned"].isna()
    dislikes = retractions[is_dislike].merge(sessions[["visitor", "user_id"]].drop_duplicates())
    purchases = purchases.sort_values(["timestamp", "user_id"], key=lambda column: column.to_numpy())
    returns = pd.merge_asof(retractions[~is_dislike], purchases, on="timestamp", by=["visitor", "item_id"])
    return pd.concat([dislikes, returns.dropna(subset="user_id")], ignore_index=True).drop(columns="visitor")


def _visitors(events: pd.DataFrame) -> pd.Series:
    """Return each row's visitor. If someone logs in during a session, its anonymous rows become theirs too."""
    visitors = events["user_id"]
    if "anonymous" not in events or not events["anonymous"].any():
        return visitors
    named = visitors.mask(events["anonymous"]).groupby(events["session"], observed=True, dropna=False)
    return visitors.mask(events["anonymous"] & (named.transform("nunique") == 1), named.transform("first"))


def _session_numbers(events: pd.DataFrame, visitors: pd.Series) -> np.ndarray:
    """Number the sessions from 0. Two visitors never share one, since many logs count each visitor's sessions."""
    if "line" in events:
        keys = events.filter(["user_id", "line", "part"])
        return np.cumsum(keys.ne(keys.shift()).any(axis=1).to_numpy()) - 1
    keys = events.filter(["session"]).assign(visitor=visitors)
    return keys.groupby(list(keys), observed=True, dropna=False, sort=False).ngroup().to_numpy()


def _cut_at_gaps(numbers: np.ndarray, times: pd.Series, gap: timedelta | float) -> np.ndarray:
    """Number the sessions again, with a new one after each pause of `gap` or longer."""
    dates = as_dates(times)
    if isinstance(gap, timedelta) and dates is None:
        raise UserError(
            f"dataset.session_gap is a length of time, but this data's times are plain numbers, from {times.min()} to "
            f"{times.max()}. Give the gap as a number in their unit."
        )
    if not isinstance(gap, timedelta) and dates is not None:
        raise UserError(f"dataset.session_gap={gap:g} needs a unit, as in 30m, 90s or 2h.")
    values = (times if dates is None else dates).to_numpy()
    order = np.lexsort((values, numbers))
    starts = (np.diff(numbers[order]) > 0) | (pd.Series(np.diff(values[order])) >= gap).to_numpy()
    cut = np.zeros_like(numbers)
    cut[order[1:]] = np.cumsum(starts)
    return cut


def _distinct_ids(sessions: pd.DataFrame) -> pd.Index:
    """Return each session's `name` as its id. If names are shared, all are numbered by time, as in `ann/2`."""
    names = sessions["name"]
    if not names.is_unique:
        places = sessions.sort_values(["start", "visitor"]).groupby("name").cumcount().sort_index() + 1
        names = names + "/" + places.astype("str")
    return pd.Index(names.array)


def _each_in_one_part(data: Data, numbers: np.ndarray) -> Data:
    """Drop the earlier rows of each session that goes on in a held-out file, so that no model is trained on it."""
    events = data.events
    parts = pd.Series(pd.Index(PARTS).get_indexer(pd.Index(events["part"])))
    earlier = (parts < parts.groupby(numbers).transform("max")).to_numpy()
    shared, held_out = (events["user_id"][rows].unique() for rows in (earlier, parts > 0))
    if len(shared) > len(held_out) / 2:
        raise UserError(
            f"{len(shared):,} of the {len(held_out):,} held-out sessions, such as '{min(shared)}', are also in an "
            "earlier file of the dataset. Under next-click, a held-out file must hold other sessions. Give them other "
            "ids, or tell a visitor's sessions apart with dataset.columns.session or dataset.session_gap."
        )
    dropped = data.dropped | {"session that goes on in a held-out file": int(earlier.sum())}
    return replace(data, events=events[~earlier], dropped=dropped)
