"""Read the events in a request's history, and merge them with a user's stored history."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.core.histories import Histories
from recsys_plugins.data.dates import UNITS_PER_SECOND, compact_format, epoch_unit
from recsys_plugins.data.event_kinds import NON_POSITIVE_WEIGHTS, named_events
from recsys_plugins.data.stray_times import LATE_GAP_DAYS, plain_day
from recsys_plugins.errors import unknown

DISLIKE = -math.inf
_MAX_RATING = float(np.finfo(np.float32).max)


def read_event(event: Any) -> tuple[Any, float, Any, Any]:
    """Return an event's item id, its rating (NaN for none), its unparsed time and its kind (both None for none).

    The event is an id, a pair of an id and a rating, or a mapping. Anything else raises a ValueError.
    """
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if isinstance(event, Mapping):
            item_id, rating, time = event["item_id"], event.get("rating"), event.get("time")
        else:
            (item_id, rating), time = event if isinstance(event, tuple | list | np.ndarray) else (event, None), None
        if not abs(rating := math.nan if rating is None else float(rating)) > _MAX_RATING:
            return item_id, rating, time, event.get("event") if isinstance(event, Mapping) else None
    raise ValueError(f"{event!r} is no event. Give an item's id, or its id and a number, as in ('50', 4.5).")


def event_times(given: list[Any], data_start: np.generic, data_end: np.generic) -> tuple[np.ndarray, list[Any]]:
    """Parse the times of a request's events.

    A user's latest event counts as now, so one time from a wrong clock would make all their other events look old. A
    long gap after the end of the data is therefore closed, by moving the events after it back.

    Args:
        given: Each event's time as the request gave it, or None.
        data_start: The earliest time in the data.
        data_end: The latest time in the data. Its type decides whether times are dates or plain numbers.

    Returns:
        A time for each event, and those of the `given` times that were moved back. Events without a time are placed
        after all other events and after `data_end`, one unit of time apart, so that they keep their order.
    """
    written = [time for time in given if time is not None]
    read: list[Any]
    day: Any
    if isinstance(data_end, np.datetime64):
        read, day = [_read_date(time, data_end) for time in written], np.timedelta64(1, "D")
    else:
        read, day = list(map(_read_number, written)), plain_day(float(data_end) - float(data_start)) or math.inf
    parsed = np.array([data_end, *read])
    known = _with_gaps_closed(parsed, LATE_GAP_DAYS * day)
    missing = np.array([time is None for time in given])
    times = known.max() + np.cumsum(missing)
    times[~missing] = known[1:]
    return times, [written[place - 1] for place in np.flatnonzero(known != parsed)]


def _with_gaps_closed(times: np.ndarray, longest_gap: Any) -> np.ndarray:
    """Shrink each gap after the first of the `times` that is longer than `longest_gap` to one unit of time."""
    if times.max() - times[0] <= longest_gap:
        return times
    late = times >= times[0]
    distinct, places = np.unique(times[late], return_inverse=True)
    gaps = np.diff(distinct, prepend=times[0])
    gaps[gaps > longest_gap] = 1
    closed = times.copy()
    closed[late] = (times[0] + np.cumsum(gaps))[places]
    return closed


def _read_date(time: Any, data_end: np.datetime64) -> np.datetime64:
    """Read an ISO text, a date object or a number as a date. Raise a ValueError for anything else."""
    with suppress(ValueError, OverflowError):
        is_iso_text = isinstance(time, str) and not time.replace(".", "", 1).isdecimal()
        moment: Any = datetime.fromisoformat(time) if is_iso_text else time
        if not isinstance(moment, date | np.datetime64):
            moment = _number_as_date(_read_number(moment), data_end)
        if not pd.isna(moment):
            # Converting to nanoseconds refuses a date outside their range, which is the narrowest of all units.
            # The date can then be combined with stored times of any unit.
            return pd.Timestamp(moment).as_unit("ns").to_datetime64().astype("datetime64[us]")
    raise ValueError(f"{time!r} is no time. Write it like 2011-12-01 or 2011-12-01T09:30:00Z, or as an epoch.")


def _number_as_date(number: float, data_end: np.datetime64) -> np.datetime64 | None:
    """Read a Unix time, or a date such as 202401010823. If it can be both, choose the one nearer to `data_end`."""
    readings = []
    if unit := epoch_unit(number):
        readings.append(np.datetime64(round(number * (10**6 / UNITS_PER_SECOND[unit])), "us"))
    if time_format := compact_format(number):
        with suppress(ValueError):
            readings.append(np.datetime64(datetime.strptime(str(int(number)), time_format)))
    if len(readings) > 1:
        readings.sort(key=lambda reading: abs(reading - data_end))
    return readings[0] if readings else None


def _read_number(time: Any) -> float:
    """Read a time as a finite number. Raise a ValueError for anything else."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(time)):
            return number
    raise ValueError(f"{time!r} is no time here: this data's times are plain numbers.")


def weights_of_kinds(kinds: list[Any], event_kinds: list[str], event_weights: Mapping[str, float]) -> np.ndarray:
    """Return the weight of each of a request's kinds of event, or NaN where there is no kind or it has no weight.

    Args:
        kinds: Each event's kind as the request gave it, or None. A kind that the data lacks raises a ValueError.
        event_kinds: The data's kinds of event. Data without any is taken to hold purchases.
        event_weights: Their weights, if they have any.
    """
    weights = NON_POSITIVE_WEIGHTS | dict.fromkeys(event_kinds or ["purchase"], math.nan) | dict(event_weights)
    found = {}
    for kind in {str(kind) for kind in kinds if kind is not None}:
        # The data's own names come last in `weights`, and are preferred to the default ones.
        if not (names := [kind] if kind in weights else named_events(kind, weights)):
            raise ValueError(str(unknown("kind of event", kind, weights)))
        found[kind] = weights[names[-1]]
    return np.array([math.nan if kind is None else found[str(kind)] for kind in kinds], np.float32)


def without_disliked(history: Histories) -> Histories:
    """Remove from a single user's history the events rated `DISLIKE`, and the earlier events of their items."""
    dislikes = np.flatnonzero(history.ratings == DISLIKE)
    last_dislike = dict(zip(history.items[dislikes].tolist(), dislikes.tolist(), strict=True))
    kept = [place for place, item in enumerate(history.items.tolist()) if place > last_dislike.get(item, -1)]
    return history.regrouped(np.array([0, len(kept)]), np.array(kept, int))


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
