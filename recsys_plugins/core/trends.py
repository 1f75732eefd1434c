"""Popularity that fades with age."""

import numpy as np

from recsys_plugins.core.histories import Histories, elapsed

TRENDING_DAYS = 7.0

_DAYS_IN_YEAR = 365
_EVENTS_AT_ONCE = 2**20


def in_time_unit(days: float, histories: Histories) -> float:
    """A default length of time in the unit of `Histories.ages`. Mere counters are taken to span a year."""
    times = histories.times
    if times is None or times.dtype.kind == "M":
        return days
    return days / _DAYS_IN_YEAR * float(elapsed(times.min(), times.max())) or days


def decayed_counts(histories: Histories, n_items: int, half_life: float) -> np.ndarray:
    """Each item's events, of which the latest of all counts 1 and one that is `half_life` older counts a half.

    Returns:
        float32 of shape (n_items,). Without times, plain counts.
    """
    counts, times = np.zeros(n_items), histories.times
    now = None if times is None else times.max()
    for start in range(0, len(histories.items), _EVENTS_AT_ONCE):
        block = slice(start, start + _EVENTS_AT_ONCE)
        weights = None if times is None or now is None else 0.5 ** (elapsed(times[block], now) / half_life)
        counts += np.bincount(histories.items[block], weights, n_items)
    return counts.astype(np.float32)
