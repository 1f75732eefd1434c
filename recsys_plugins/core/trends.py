"""Measure popularity so that recent events count more than old ones."""

import numpy as np

from recsys_plugins.core.histories import Histories, elapsed

TRENDING_DAYS = 7.0

_DAYS_IN_YEAR = 365
_EVENTS_AT_ONCE = 2**20


def in_time_unit(days: float, histories: Histories) -> float:
    """Convert a number of `days` to the unit that `histories.ages` uses.

    If the times are plain numbers, their unit is unknown. The data is then assumed to span one year.
    """
    times = histories.times
    if times is None or times.dtype.kind == "M":
        return days
    return days / _DAYS_IN_YEAR * float(elapsed(times.min(), times.max())) or days


def decayed_counts(histories: Histories, n_items: int, half_life: float) -> np.ndarray:
    """Count the events of each item, with less weight for older events.

    Args:
        histories: The events. The newest of them has a weight of 1.
        n_items: The highest item number plus one.
        half_life: The age at which an event's weight is 0.5, in the unit of `Histories.ages`.

    Returns:
        float32 of shape (n_items,). Without times, every event has a weight of 1.
    """
    counts, times = np.zeros(n_items), histories.times
    now = None if times is None else times.max()
    for start in range(0, len(histories.items), _EVENTS_AT_ONCE):
        block = slice(start, start + _EVENTS_AT_ONCE)
        weights = None if times is None or now is None else 0.5 ** (elapsed(times[block], now) / half_life)
        counts += np.bincount(histories.items[block], weights, n_items)
    return counts.astype(np.float32)
