"""Read the events in a request's history, and merge them with a user's stored history."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.core.histories import Histories
from recsys_plugins.data.dates import as_dates

_MAX_RATING = float(np.finfo(np.float32).max)


def read_event(event: Any) -> tuple[Any, float, Any]:
    """Return an event's item id, its rating (NaN if it has none) and its unparsed time (None if it has none).

    The event is an id, a pair of an id and a rating, or a mapping. Anything else raises a ValueError.
    """
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if isinstance(event, Mapping):
            item_id, rating, time = event["item_id"], event.get("rating"), event.get("time")
        else:
            (item_id, rating), time = event if isinstance(event, tuple | list | np.ndarray) else (event, None), None
        if not abs(rating := math.nan if rating is None else float(rating)) > _MAX_RATING:
            return item_id, rating, time
    raise ValueError(f"{event!r} is no event. Give an item's id, or its id and a number, as in ('50', 4.5).")


def event_times(given: list[Any], data_end: np.generic) -> np.ndarray:
    """Parse the times of a request's events.

    Args:
        given: Each event's time as the request gave it, or None.
        data_end: The latest time in the data. Its type decides whether times are dates or plain numbers.

    Returns:
        A time for each event. Events without one are placed after all other events and after `data_end`, one unit of
        time apart, so that they keep their order.
    """
    read = _read_date if isinstance(data_end, np.datetime64) else _read_number
    known = np.array([data_end, *(read(time) for time in given if time is not None)])
    missing = np.array([time is None for time in given])
    times = known.max() + np.cumsum(missing)
    times[~missing] = known[1:]
    return times


def _read_date(time: Any) -> np.datetime64:
    """Read an ISO text, a date object or a Unix timestamp as a date. Raise a ValueError for anything else."""
    with suppress(ValueError, OverflowError):
        is_iso_text = isinstance(time, str) and not time.replace(".", "", 1).isdecimal()
        moment: Any = datetime.fromisoformat(time) if is_iso_text else time
        if not isinstance(moment, date | np.datetime64):
            dates = as_dates(pd.Series([_read_number(moment)]))
            moment = pd.NaT if dates is None else dates[0]
        if not pd.isna(moment):
            # Converting to nanoseconds refuses a date outside their range, which is the narrowest of all units.
            # The date can then be combined with stored times of any unit.
            return pd.Timestamp(moment).as_unit("ns").to_datetime64().astype("datetime64[us]")
    raise ValueError(f"{time!r} is no time. Write it like 2011-12-01 or 2011-12-01T09:30:00Z, or as an epoch.")


def _read_number(time: Any) -> float:
    """Read a time as a finite number. Raise a ValueError for anything else."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(time)):
            return number
    raise ValueError(f"{time!r} is no time here: this data's times are plain numbers.")


def in_time_order(history: Histories) -> Histories:
    """Sort a single user's history by time. Events with equal times keep their order."""
    if history.times is None:
        return history
    return history.regrouped(history.offsets, np.argsort(history.times, kind="stable"))


def once_each(history: Histories) -> Histories:
    """Remove repeated items from a single user's history.

    As in the training data, an item keeps the position of its first event and the highest of its ratings.
    """
    if len(set(history.items.tolist())) == len(history.items):
        return history
    _, first, distinct_index = np.unique(history.items, return_index=True, return_inverse=True)
    ratings = history.ratings.copy()
    np.fmax.at(ratings, first[distinct_index], history.ratings)
    first.sort()
    kept = history.regrouped(np.array([0, len(first)]), first)
    return Histories(kept.offsets, kept.items, ratings[first], kept.times, kept.ties_ordered)
