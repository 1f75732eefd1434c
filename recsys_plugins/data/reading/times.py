"""Read a column of times. Unix times and counters stay numbers, and written dates become dates in UTC."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_datetime64_any_dtype, is_integer_dtype, is_numeric_dtype

from recsys_plugins.console import logger
from recsys_plugins.data.dates import EPOCH_SECONDS, compact_dates, compact_format
from recsys_plugins.data.names import plain
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import as_text, cast, numbers, values_as_text
from recsys_plugins.data.stray_times import most_strays, typical_time
from recsys_plugins.errors import UserError

ZONE_FIX = "Name the zone of the times without one: --set dataset.time_zone=NAME (such as Europe/Berlin or UTC)."

_FIX = (
    "Correct it, describe the column with --set dataset.time_format=FORMAT (such as %d.%m.%Y), "
    "or ignore times with --set dataset.columns.time=none."
)
_NUMBER = "[+-]?[0-9 ,\u00a0\u202f]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?"
_YEAR_LAST = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})(?:,?([ T].*))?$"
_YEAR_FIRST = r"[0-9]{4}(?:[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]|(?:0[1-9]|1[0-2])[0-9]{2}T)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_IN_WORDS = rf"(?i)(?:.*\b)?(?:{_MONTH}\b.*\b[0-9]{{4}}\b|[0-9]{{1,2}}[- ]{_MONTH}[- ][0-9]{{2}}\b)"
_ZONE = "(?i)[0-9]:[0-9.:]+ ?(?:[AP]M ?)?(?:Z|[+\u2212-][0-9])|UTC|GMT"
# The parsers read `UTC+1` as POSIX does, as an hour behind UTC. So such zones are first written as plain offsets.
_ZONE_SPELLINGS = {
    "\u2212": "-",
    r"(?i) ?\(?(?:UTC|GMT) ?([+-][0-9:]+)\)?": r" \1",
    r"(:[0-9.]+ ?(?:[AaPp][Mm] ?)?[+-][0-9:]+)(?: \(.*\)| [A-Z]{3,5}|\[.*\])$": r"\1",  # A name may follow the offset.
    r"( [+-])([0-9](?::?[0-9]{2})?)( |$)": r"\g<1>0\2\3",
    r"(?i) ?(?:UTC|GMT)$": "Z",
}
# These are tried in order. "mixed" comes last because it reads nearly anything, but slowly.
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_DATE_LIKE_NUMBER = r"[0-9]{2}\.?(?:19|20)[0-9]{2}|(?:0[1-9]|[12][0-9]|3[01]){2}[0-9]{2}"
_SAMPLE = 10_000
_MOST = 0.9  # Numbers are taken for dates if this share of them fit.
_NUMBER_FORMATS = (None, "number", "excel")  # With these values of `time_format`, the cells may be numbers.
# A spreadsheet counts days from its origin. The usual range runs from 1970 to 2050, and the last day is in 9999.
_SERIAL_ORIGIN, _USUAL_SERIALS, _LAST_SERIAL = np.datetime64("1899-12-30", "us"), (25_569, 54_789), 2_958_465


def times(table: RawTable, column: str, spec: DatasetSpec) -> pd.Series | None:
    """Return a column as numbers or dates, or None if it is empty. A single missing or unclear time is an error.

    Dates whose time zone is known are converted to UTC and carry that zone. `without_zone` removes it.
    """
    cells, may_be_numbers = table.frame[column], spec.time_format in _NUMBER_FORMATS
    if not spec.time_format and cells.dtype.kind not in "iuM":
        _refuse_dates_like_numbers(table, column)
    if is_datetime64_any_dtype(cells):
        read = _in_utc(pd.to_datetime(cells, utc=True))
        read = read.dt.tz_localize("UTC") if _has_zone(cells) else read
    elif is_integer_dtype(cells) and not cells.hasnans and may_be_numbers:
        read = cells.astype("int64")
    elif is_numeric_dtype(cells) and may_be_numbers:
        read = numbers(table, column, _FIX)
    elif not may_be_numbers or (read := cast(cells, pa.int64())) is None:
        read = _written_times(table, column, spec)
    if read.isna().all():
        return None
    table.refuse(column, read.isna(), f"gives no time, and rows are put in order by time. {_FIX}")
    if is_numeric_dtype(read) and spec.time_format != "number":
        read = _dates_in_numbers(table, column, read, spec)
    if spec.time_zone and not is_numeric_dtype(read) and not _has_zone(read):
        return _localised(read, spec.time_zone)
    return read


def time_kind(read: pd.Series) -> str:
    """Name the kind of times in a result of `times`. Times of different kinds cannot be sorted together."""
    if not is_numeric_dtype(read):
        return f"written dates {'with' if _has_zone(read) else 'without'} a time zone"
    return "fractions of a second" if float(typical_time(read.to_numpy())) > EPOCH_SECONDS[1] else "seconds"


def without_zone(read: pd.Series) -> pd.Series:
    """Return a result of `times` in the form in which times are stored: dates are in UTC, but carry no zone."""
    return read.dt.tz_localize(None) if _has_zone(read) else read


def _has_zone(cells: pd.Series) -> bool:
    """Return whether a column holds dates that carry a time zone."""
    return getattr(getattr(cells.dtype, "pyarrow_dtype", cells.dtype), "tz", None) is not None


def _dates_in_numbers(table: RawTable, column: str, read: pd.Series, spec: DatasetSpec) -> pd.Series:
    """Convert numbers such as 202401010823, and a spreadsheet's day numbers, to dates. Return others unchanged."""
    sample, typical = read.iloc[:: len(read) // _SAMPLE + 1], float(typical_time(read.to_numpy()))
    if spec.time_format == "excel":
        return _serial_dates(read)
    # Days such as 20240101 stay numbers, as Unix times do. The split recognises both as dates.
    time_format = compact_format(typical) if typical >= EPOCH_SECONDS[0] else None
    if time_format and compact_dates(sample, time_format).count() >= _MOST * (sample != 0).sum():
        # A 0 usually stands for an unknown time. As the date 1970-01-01, it is later dropped as a stray time.
        dates = compact_dates(read, time_format).mask(read == 0, pd.Timestamp("1970-01-01"))
        table.refuse(column, dates.isna(), f"is not a time like the others. {_FIX}")
        return dates.dt.as_unit("us")
    if sample.between(*_USUAL_SERIALS).mean() >= _MOST:
        example = f"{typical:g} is {_serial_dates(pd.Series([typical]))[0]:%Y-%m-%d}"
        if "date" in plain(column).replace("update", "") or _fractions_are_times_of_day(sample):
            logger.info(
                f"{table.name}: '{column}' is read as a spreadsheet's dates, in which {example}. To keep the numbers: "
                "--set dataset.time_format=number"
            )
            return _serial_dates(read)
        logger.info(
            f"{table.name}: '{column}' is read as plain numbers. If they are a spreadsheet's dates, in which "
            f"{example}, use --set dataset.time_format=excel"
        )
    _refuse_unsortable_numbers(table, column, read, spec)
    return read


def _fractions_are_times_of_day(days: pd.Series) -> bool:
    """Return whether numbers have long fractions that are whole seconds of a day, as 45292.3493055556 has."""
    seconds = days * 86_400
    return bool((days != days.round(3)).any() and ((seconds - seconds.round()).abs() < 0.001).all())


def _serial_dates(days: pd.Series) -> pd.Series:
    """Convert a spreadsheet's day numbers to dates. Their fractions give the time of day, to the nearest second."""
    seconds = (days.to_numpy(float).clip(0, _LAST_SERIAL) * 86_400).round().astype(np.int64)
    return pd.Series(_SERIAL_ORIGIN + seconds.astype("timedelta64[s]"), days.index)


def _refuse_dates_like_numbers(table: RawTable, column: str) -> None:
    """Raise a UserError for dates such as 01.2021 or 030421, which would sort wrongly if read as numbers.

    They are recognised by their leading zeros.
    """
    text = as_text(table.frame[column].head(_SAMPLE)).dropna()
    if text.str.startswith("0").any() and text.str.fullmatch(_DATE_LIKE_NUMBER).all():
        zeros = as_text(table.frame[column]).str.startswith("0")
        table.refuse(column, zeros, f"looks like a date whose digits do not sort by time. {_FIX}")


def _refuse_unsortable_numbers(table: RawTable, column: str, read: pd.Series, spec: DatasetSpec) -> None:
    """Raise a UserError if a larger number need not be a later time, as with mixed units or dates like 31122020."""
    seconds = read.between(*EPOCH_SECONDS)
    finer = read > EPOCH_SECONDS[0] * 1000
    odd = min(seconds, finer, key=lambda rows: rows.sum())
    # A few odd times are dropped later, with all other stray times.
    if odd.sum() > (most_strays(len(read)) if spec.check_plausibility else 0) and (seconds | finer).all():
        table.refuse(column, odd, "is in another unit than the other times: seconds and milliseconds are mixed.")
    if read.between(1_01_1900, 31_12_2099).all() and (read % 10_000).between(1900, 2099).all():
        table.refuse(column, read.notna(), f"looks like a date with the year last. {_FIX}")


def _written_times(table: RawTable, column: str, spec: DatasetSpec) -> pd.Series:
    """Parse a column of text as dates or, if most of its cells are numbers, as numbers."""
    text = values_as_text(table, column)
    if spec.time_format in _NUMBER_FORMATS and text.str.fullmatch(_NUMBER).sum() > text.count() / 2:
        return _written_numbers(table, column, text)
    codes, uniques = pd.factorize(text)
    distinct = pd.Series(uniques, dtype="str")

    def by_row(values: pd.Series) -> pd.Series:
        """Expand a result for each distinct text to a result for each row."""
        return values.reindex(codes).set_axis(text.index)

    if spec.time_format not in _NUMBER_FORMATS:
        zoned = pd.Series(bool(re.search("%z|Z|UTC|GMT", str(spec.time_format))), distinct.index)
        try:
            read = _in_utc(pd.to_datetime(distinct, format=spec.time_format, errors="coerce", utc=True))
        except ValueError as error:
            raise UserError(f"dataset.time_format: {error}.") from None
    else:
        zoned = distinct.str.contains(_ZONE)
        readings = _dates_by_order(_with_plain_offsets(distinct) if zoned.any() else distinct, spec.date_order)
        read = max(readings.values(), key=pd.Series.count)
        possible = {order: other for order, other in readings.items() if other.notna().all()}
        if differing := [other for other in possible.values() if not other.equals(read)]:
            choices = " or ".join(f"--set dataset.date_order={order} ({_ORDERS[order]})" for order in possible)
            problem = f"could be more than one date, as day and month cannot be told apart. Choose {choices}."
            table.refuse(column, by_row(differing[0] != read).eq(True), problem)
    table.refuse(column, text.notna() & by_row(read).isna(), f"is not a time like the others. {_FIX}")
    if not zoned.any():
        return by_row(read)
    if spec.time_zone:
        read = read.where(zoned, without_zone(_localised(read, spec.time_zone)))
    else:
        table.refuse(column, by_row(zoned).eq(False), f"has no time zone, though other times have one. {ZONE_FIX}")
    return by_row(read).dt.tz_localize("UTC")


def _with_plain_offsets(text: pd.Series) -> pd.Series:
    """Rewrite the time zones in written dates, so that `10:00 GMT+1 (CET)` becomes `10:00 +01`."""
    for pattern, replacement in _ZONE_SPELLINGS.items():
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def _localised(dates: pd.Series, zone: str) -> pd.Series:
    """Convert dates on the clock of a time `zone` to UTC. A time that occurs twice in autumn is taken as the first."""
    # Placeholders such as 9999-12-31 would overflow, so they are left as they are.
    usual = dates.where(dates.dt.year.between(1900, 2200))
    local = usual.dt.tz_localize(zone, ambiguous=np.ones(len(dates), bool), nonexistent="shift_forward")
    return local.dt.tz_convert(None).fillna(dates).dt.tz_localize("UTC")


def _written_numbers(table: RawTable, column: str, text: pd.Series) -> pd.Series:
    """Parse times that are numbers written as text, without losing any of their digits."""
    if text.str.fullmatch(r"[1-8]?[0-9]{1,9}(?:\.[0-9]{1,9})?").all() and text.str.len().max() > 17:
        # These are seconds with more digits than a float can hold, so they are parsed as whole nanoseconds.
        parts = text.str.partition(".")
        return pd.to_datetime((parts[0] + parts[2].str.ljust(9, "0")).astype("int64"), unit="ns")
    if (whole := cast(text.str.replace(r"^([0-9]+)\.0+$", r"\1", regex=True), pa.int64())) is not None:
        return whole
    return numbers(table, column, _FIX)


def _dates_by_order(text: pd.Series, date_order: str | None) -> dict[str, pd.Series]:
    """Parse the dates once for each order of day, month and year that might be meant, such as "dmy".

    A date that is impossible in an order is missing from that order's result.
    """
    year_last = text.str.match(_YEAR_LAST)
    clear = _parse(text[text.str.match(_YEAR_FIRST) | text.str.match(_MONTH_IN_WORDS)])
    if not year_last.any():
        return {"ymd": clear.reindex(text.index)}
    parts, readings = text[year_last].str.extract(_YEAR_LAST).fillna(""), {}
    for order in [date_order] if date_order else _ORDERS:
        year, month, day = (parts[order.index(letter)].str.zfill(2) for letter in "ymd")
        year = year.mask(year.str.len() == 2, (year >= "69").map({True: "19", False: "20"}) + year)
        date = year + "-" + month + "-" + day
        real = pd.to_datetime(date, format="%Y-%m-%d", errors="coerce").notna()
        readings[order] = pd.concat([clear, _parse((date + parts[3])[real])]).reindex(text.index)
    return readings


def _parse(text: pd.Series) -> pd.Series:
    """Parse each text with the first of `_FORMATS` that fits it. Texts that fit none are left out."""
    read = []
    for time_format in _FORMATS:
        read.append(_in_utc(pd.to_datetime(text, format=time_format, errors="coerce", utc=True)).dropna())
        text = text.drop(read[-1].index)
    return pd.concat(read)


def _in_utc(dates: pd.Series) -> pd.Series:
    """Remove the time zone from dates in UTC, and store them in microseconds unless they are in nanoseconds."""
    dates = dates.dt.tz_localize(None)
    return dates if dates.dt.unit == "ns" else dates.dt.as_unit("us")
