"""Recognise numbers that stand for dates."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

EPOCH_SECONDS = (1e8, 5e9)  # Unix times in this range, from 1973 to 2128, are taken for dates.


def as_dates(times: pd.Series) -> pd.Series | None:
    """Return the times as dates in UTC, or None if they are numbers that do not stand for dates.

    A number can be a date in the form YYYYMMDD, or a Unix time in any unit from seconds to nanoseconds.
    """
    if not is_numeric_dtype(times):
        return times
    if times.between(1900_01_01, 2100_01_01).all():
        codes, distinct = pd.factorize(times)
        days = pd.to_datetime(distinct.astype("int64").astype("str"), format="%Y%m%d", errors="coerce")
        return None if days.hasnans else pd.Series(days[codes], times.index)
    for power, unit in enumerate(("s", "ms", "us", "ns")):
        if EPOCH_SECONDS[0] <= times.max() / 1000**power <= EPOCH_SECONDS[1]:
            return pd.to_datetime(times, unit=unit)
    return None
