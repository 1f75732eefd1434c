"""The events of a request, and how they join a stored history."""

import math
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.core.histories import Histories
from recsys_plugins.data.dates import as_dates

_MAX_RATING = float(np.finfo(np.float32).max)


def read_event(event: Any) -> tuple[Any, float, Any]:
    """The item's id, the rating or NaN, and the time as given or None. Raises a ValueError for anything else."""
    try:
        if isinstance(event, Mapping):
            item_id, rating, time = event["item_id"], event.get("rating"), event.get("time")
        else:
            (item_id, rating), time = event if isinstance(event, tuple | list | np.ndarray) else (event, None), None
        if not abs(rating := math.nan if rating is None else float(rating)) > _MAX_RATING:
            return item_id, rating, time
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{event!r} is no event. Give an item's id, or its id and a number, as in ('50', 4.5).")


def event_times(given: list[Any], data_end: np.generic) -> np.ndarray:
    """The times of a request's events, of the kind of `data_end`, which is the data's latest.

    Events whose time is None follow all others, one tick apart, so that they keep their order.
    """
    read = _date if isinstance(data_end, np.datetime64) else _counter
    known = np.array([data_end, *(read(time) for time in given if time is not None)])
    missing = np.array([time is None for time in given])
    times = known.max() + np.cumsum(missing)
    times[~missing] = known[1:]
    return times


def _date(time: Any) -> np.datetime64:
    try:
        written = isinstance(time, str) and not time.replace(".", "", 1).isdecimal()
        moment: Any = datetime.fromisoformat(time) if written else time
        if not isinstance(moment, date | np.datetime64):
            dates = as_dates(pd.Series([_counter(moment)]))
            moment = pd.NaT if dates is None else dates[0]
        if not pd.isna(moment):
            # Nanoseconds have the narrowest range, so a date that fits them fits any stored times.
            return pd.Timestamp(moment).as_unit("ns").to_datetime64().astype("datetime64[us]")
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{time!r} is no time. Write it like 2011-12-01 or 2011-12-01T09:30:00Z, or as an epoch.")


def _counter(time: Any) -> float:
    try:
        if math.isfinite(number := float(time)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{time!r} is no time here: this data's times are plain numbers.")


def in_time_order(history: Histories) -> Histories:
    """One row. Events of equal time keep their order."""
    if history.times is None:
        return history
    return history.regrouped(history.offsets, np.argsort(history.times, kind="stable"))


def once_each(history: Histories) -> Histories:
    """One row. As in the split, a repeated item counts once: at its first place, with its highest rating."""
    if len(set(history.items.tolist())) == len(history.items):
        return history
    _, first, of_event = np.unique(history.items, return_index=True, return_inverse=True)
    ratings = history.ratings.copy()
    np.fmax.at(ratings, first[of_event], history.ratings)
    first.sort()
    kept = history.regrouped(np.array([0, len(first)]), first)
    return Histories(kept.offsets, kept.items, ratings[first], kept.times, kept.ties_ordered)
