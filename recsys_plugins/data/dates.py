"""Recognise numbers that stand for dates."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

EPOCH_SECONDS = (1e8, 5e9)  # Unix times in this range, from 1973 to 2128, are taken for dates.
UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def as_dates(times: pd.Series) -> pd.Series | None:
    """Return the times as dates in UTC, or None if they are numbers that do not stand for dates.

    A number can be a date in the form YYYYMMDD, or a Unix time in any unit from seconds to nanoseconds. One odd number
    can change the result, so stray times are removed when a dataset is read.
    """
    if not is_numeric_dtype(times):
        return times
    if times.empty or (times.min(skipna=False) >= 1900_01_01 and times.max() <= 2100_01_01):
        days = compact_dates(times, _COMPACT_FORMATS[8])
        return None if days.hasnans else days
    if not (unit := epoch_unit(times.max())):
        return None
    if isinstance(times.dtype, np.dtype) and times.dtype.kind == "i":  # pandas would copy these several times.
        dates = times.to_numpy(np.int64).view(f"M8[{unit}]").astype("M8[ns]" if unit == "ns" else "M8[us]")
        return pd.Series(dates, times.index, name=times.name, copy=False)
    return pd.to_datetime(times, unit=unit)


def epoch_unit(number: float) -> str | None:
    """Return the unit in which `number` is a plausible Unix time, such as "ms", or None if there is none."""
    low, high = EPOCH_SECONDS
    return next((unit for unit, factor in UNITS_PER_SECOND.items() if low <= number / factor <= high), None)


def compact_format(number: float) -> str | None:
    """Return the `strptime` format of a number that may be a date without punctuation, such as 202401010823.

    Only the number's length and its century are checked. If they fit no such date, the result is None.
    """
    digits = str(int(number))
    return _COMPACT_FORMATS.get(len(digits)) if digits.startswith(("19", "20")) else None


def compact_dates(numbers: pd.Series, time_format: str) -> pd.Series:
    """Parse numbers in a format that `compact_format` returned. A number that is no such date becomes NaT."""
    codes, distinct = pd.factorize(numbers)
    digits = distinct.astype("int64").astype("str")
    # Without this check, pandas would read 2024111 as a date with a month or a day of one digit.
    digits = digits.where(digits.str.len().map(_COMPACT_FORMATS) == time_format)
    return pd.Series(pd.to_datetime(digits, format=time_format, errors="coerce")[codes], numbers.index)
