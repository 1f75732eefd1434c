"""Read a column of times. Numbers stay as they are, and written dates become dates in UTC."""

import pandas as pd
import pyarrow as pa
from pandas.api.types import is_datetime64_any_dtype, is_integer_dtype, is_numeric_dtype

from recsys_plugins.data.dates import EPOCH_SECONDS
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import as_text, cast, numbers, values_as_text
from recsys_plugins.errors import UserError

_FIX = (
    "Correct it, describe the column with --set dataset.time_format=FORMAT (such as %d.%m.%Y), "
    "or ignore times with --set dataset.columns.time=none."
)
_NUMBER = "[+-]?[0-9 ,\u00a0\u202f]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?"
_YEAR_LAST = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})(?:,?([ T].*))?$"
_YEAR_FIRST = r"[0-9]{4}(?:[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]|(?:0[1-9]|1[0-2])[0-9]{2}T)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_IN_WORDS = rf"(?i)(?:.*\b)?(?:{_MONTH}\b.*\b[0-9]{{4}}\b|[0-9]{{1,2}}[- ]{_MONTH}[- ][0-9]{{2}}\b)"
_ZONE = r"[0-9]:[0-9.:]+ ?(?:[AaPp][Mm] ?)?(?:Z|UTC|GMT|[+-][0-9]{2})"
# These are tried in order. "mixed" comes last because it reads nearly anything, but slowly.
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_DATE_LIKE_NUMBER = r"[0-9]{2}\.?(?:19|20)[0-9]{2}|(?:0[1-9]|[12][0-9]|3[01]){2}[0-9]{2}"
_SAMPLE = 10_000


def times(table: RawTable, column: str, spec: DatasetSpec) -> pd.Series | None:
    """Return a column as numbers or dates, or None if it is empty. A single missing or unclear time is an error."""
    cells = table.frame[column]
    if not spec.time_format and cells.dtype.kind not in "iuM":
        _refuse_dates_like_numbers(table, column)
    if is_datetime64_any_dtype(cells):
        read = _in_utc(pd.to_datetime(cells, utc=True))
    elif is_integer_dtype(cells) and not cells.hasnans and not spec.time_format:
        read = cells.astype("int64")
    elif is_numeric_dtype(cells) and not spec.time_format:
        read = numbers(table, column, _FIX)
    elif spec.time_format or (read := cast(cells, pa.int64())) is None:
        read = _written_times(table, column, spec)
    if read.isna().all():
        return None
    table.refuse(column, read.isna(), f"gives no time, and rows are put in order by time. {_FIX}")
    if is_numeric_dtype(read):
        _refuse_unsortable_numbers(table, column, read)
    return read


def unit(read: pd.Series) -> str:
    """Name the kind of times in a result of `times`. Times of different kinds cannot be sorted together."""
    if not is_numeric_dtype(read):
        return "written dates"
    return "fractions of a second" if read.min() > EPOCH_SECONDS[1] else "seconds"


def _refuse_dates_like_numbers(table: RawTable, column: str) -> None:
    """Raise a UserError for dates such as 01.2021 or 030421, which would sort wrongly if read as numbers.

    They are recognised by their leading zeros.
    """
    text = as_text(table.frame[column].head(_SAMPLE)).dropna()
    if text.str.startswith("0").any() and text.str.fullmatch(_DATE_LIKE_NUMBER).all():
        zeros = as_text(table.frame[column]).str.startswith("0")
        table.refuse(column, zeros, f"looks like a date whose digits do not sort by time. {_FIX}")


def _refuse_unsortable_numbers(table: RawTable, column: str, read: pd.Series) -> None:
    """Raise a UserError if a larger number need not be a later time, as with mixed units or dates like 31122020."""
    seconds = read.between(*EPOCH_SECONDS)
    finer = read > EPOCH_SECONDS[0] * 1000
    if seconds.any() and finer.any() and (seconds | finer).all():
        odd = min(seconds, finer, key=lambda rows: rows.sum())
        table.refuse(column, odd, "is in another unit than the other times: seconds and milliseconds are mixed.")
    if read.between(1_01_1900, 31_12_2099).all() and (read % 10_000).between(1900, 2099).all():
        table.refuse(column, read.notna(), f"looks like a date with the year last. {_FIX}")


def _written_times(table: RawTable, column: str, spec: DatasetSpec) -> pd.Series:
    """Parse a column of text as dates or, if most of its cells are numbers, as numbers."""
    text = values_as_text(table, column)
    if not spec.time_format and text.str.fullmatch(_NUMBER).sum() > text.count() / 2:
        return _written_numbers(table, column, text)
    codes, uniques = pd.factorize(text)
    distinct = pd.Series(uniques, dtype="str")

    def by_row(values: pd.Series) -> pd.Series:
        """Expand a result for each distinct text to a result for each row."""
        return values.reindex(codes).set_axis(text.index)

    if spec.time_format:
        try:
            read = _in_utc(pd.to_datetime(distinct, format=spec.time_format, errors="coerce", utc=True))
        except ValueError as error:
            raise UserError(f"dataset.time_format: {error}.") from None
    else:
        readings = _dates_by_order(distinct, spec.date_order)
        read = max(readings.values(), key=pd.Series.count)
        possible = {order: other for order, other in readings.items() if other.notna().all()}
        if differing := [other for other in possible.values() if not other.equals(read)]:
            choices = " or ".join(f"--set dataset.date_order={order} ({_ORDERS[order]})" for order in possible)
            problem = f"could be more than one date, as day and month cannot be told apart. Choose {choices}."
            table.refuse(column, by_row(differing[0] != read).eq(True), problem)
    table.refuse(column, text.notna() & by_row(read).isna(), f"is not a time like the others. {_FIX}")
    if (zoned := distinct.str.contains(_ZONE)).any() and not zoned.all():
        table.refuse(column, by_row(zoned).eq(False), "has no time zone, though other times have one. Add it.")
    return by_row(read)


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
    text, read = text.str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True), []
    for time_format in _FORMATS:
        read.append(_in_utc(pd.to_datetime(text, format=time_format, errors="coerce", utc=True)).dropna())
        text = text.drop(read[-1].index)
    return pd.concat(read)


def _in_utc(dates: pd.Series) -> pd.Series:
    """Remove the time zone from dates in UTC, and store them in microseconds unless they are in nanoseconds."""
    dates = dates.dt.tz_localize(None)
    return dates if dates.dt.unit == "ns" else dates.dt.as_unit("us")
