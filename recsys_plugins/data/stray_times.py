"""Find times that lie far outside all the others, as those from a wrong clock do.

The latest time counts as now, so a single time in the future would make all other events look old. A 0 among Unix times
would make them all count as plain numbers.

A time is stray if a long gap cuts it off from the rest. The gap must also be long compared with the spacing of the
times beside it, so a log that starts slowly or dies away slowly keeps all its rows.
"""

import numpy as np
import pandas as pd

from recsys_plugins.data.dates import EPOCH_SECONDS, UNITS_PER_SECOND, compact_dates, compact_format, epoch_unit

LATE_GAP_DAYS = 90
_EARLY_GAP_DAYS = 5 * 365  # An early time does less harm, and real logs often begin with a few early rows.
_HUGE_GAP_DAYS = 10 * 365
# A gap must be `_GAP_FACTOR` times as long as the period that holds the nearest `_NEIGHBOURS` days with events.
_GAP_FACTOR, _NEIGHBOURS = 4, 20
_DAYS_IN_SPAN = 10  # Plain numbers have no unit, so a tenth of their span is treated as a day.
_SECONDS_IN_DAY = 86_400
_LONG_AGO = -700_000  # In days since 1970, this is in the first century.
_SAMPLE = 10_000


def most_strays(n_rows: int) -> int:
    """Return how many of `n_rows` times count as a few: 1% of them or ten, but never more than a tenth."""
    return max(n_rows // 100, min(10, n_rows // 10))


def typical_time(times: np.ndarray) -> np.generic:
    """Return the median of a sample of the times, which a few stray ones cannot change."""
    sample = np.sort(times[:: len(times) // _SAMPLE + 1])
    return sample[len(sample) // 2]


def plain_day(span: float) -> float:
    """Return the length that is treated as a day among times that are plain numbers and cover `span`."""
    return span / _DAYS_IN_SPAN


def stray_times(times: np.ndarray) -> np.ndarray:
    """Return a mask of the times, given as dates or numbers, that lie far before or far after the others.

    At most `most_strays` times are marked at each end. More, though less than half, are marked only if a gap of many
    years cuts them off.
    """
    few = most_strays(len(times))
    if not few or _has_no_long_gap(times) or (days := _day_numbers(times)) is None:
        return np.zeros(len(times), bool)
    counts = pd.Series(days, copy=False).value_counts(sort=False).sort_index()
    distinct, rows = counts.index.to_numpy(), counts.to_numpy()
    last = _last_sound_day(distinct, rows, LATE_GAP_DAYS, few)
    first = -_last_sound_day(-distinct[::-1], rows[::-1], _EARLY_GAP_DAYS, few)
    return (days < first) | (days > last)


def _has_no_long_gap(times: np.ndarray) -> bool:
    """Return whether a sample already shows that the times are dates without a long gap, as in most large logs."""
    sample = np.sort(np.append(times[:: len(times) // _SAMPLE + 1], [times.min(), times.max()]))
    if times.dtype.kind != "M":
        unit = epoch_unit(float(sample[0]))
        if not unit or unit != epoch_unit(float(sample[-1])):
            return False
    days = _day_numbers(sample)
    return days is not None and bool(np.diff(days).max() <= LATE_GAP_DAYS)


def _last_sound_day(days: np.ndarray, rows: np.ndarray, shortest_gap: float, few: int) -> float:
    """Return the day after which all times are stray. `days` is sorted, and `rows` counts the times on each day."""
    gaps, rows_after = np.diff(days), rows.sum() - np.cumsum(rows)[:-1]
    # Stray days at the other end must not count as neighbours, or they would hide the gaps at this end.
    first_sound = np.searchsorted(np.cumsum(rows), few, side="right")
    neighbourhood = days[:-1] - days[np.maximum(np.arange(len(gaps)) - _NEIGHBOURS + 1, first_sound)]
    is_long = gaps > np.where(rows_after <= few, shortest_gap, _HUGE_GAP_DAYS)
    cuts = np.flatnonzero(is_long & (gaps > _GAP_FACTOR * neighbourhood) & (rows_after < rows.sum() / 2))
    return days[cuts[0]] if len(cuts) else days[-1]


def _day_numbers(times: np.ndarray) -> np.ndarray | None:
    """Number the day of each time, in the way that suits most of them. Return None if most are one plain number."""
    if times.dtype.kind == "M":
        return times.astype("datetime64[D]").view(np.int64)
    typical = float(typical_time(times))
    if unit := epoch_unit(typical):
        days, lowest = times // float(_SECONDS_IN_DAY * UNITS_PER_SECOND[unit]), EPOCH_SECONDS[0] / _SECONDS_IN_DAY
        # Numbers too small to be dates, such as 0, are put long before the dates, however sparse those are. But if
        # the numbers run on from there, they are a counter.
        if not ((days >= lowest) & (days < 2 * lowest)).any():
            days[days < lowest] = _LONG_AGO
        return days
    if time_format := compact_format(typical):
        dates = compact_dates(pd.Series(times), time_format)
        if dates.count() > len(dates) / 2:
            # A number that is no date, such as 0, is put long before all the dates.
            return _day_numbers(dates.to_numpy("datetime64[s]", na_value=np.datetime64(_LONG_AGO, "D")))
    low, high = np.quantile(times, [0.1, 0.9])
    return times // plain_day(high - low) if high > low else None
