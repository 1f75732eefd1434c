"""Apply a dataset's filters, and its limits on the number of interactions of each user and item."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from shlex import quote

import numpy as np
import pandas as pd

from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.names import header_names, untyped
from recsys_plugins.data.reading.intervals import within
from recsys_plugins.data.reading.publishers import open_table
from recsys_plugins.data.reading.spec import ID_COLUMNS, DatasetSpec, FileFormat, Filter
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.times import times, without_zone
from recsys_plugins.data.reading.values import ids, numbers, texts, values_as_text
from recsys_plugins.data.stray_times import stray_times
from recsys_plugins.errors import UserError


def failing_rows(table: RawTable, column: str, rule: Filter, spec: DatasetSpec) -> Iterator[tuple[np.ndarray, str]]:
    """For each condition of `rule`, yield a mask of the rows that fail it and the reason to count them under."""
    if isinstance(rule.min, date) or isinstance(rule.max, date):
        dates = _dates(table, column, spec)
        if isinstance(rule.min, date):
            yield dates < np.datetime64(rule.min), f"{column} before {rule.min}"
        if isinstance(rule.max, date):
            # A last day without a time of day is meant to be included whole.
            dates = dates if isinstance(rule.max, datetime) else dates.astype("datetime64[D]")
            yield dates > np.datetime64(rule.max), f"{column} after {rule.max}"
    else:
        if rule.min is not None:
            yield numbers(table, column).to_numpy() < rule.min, f"{column} below {rule.min:g}"
        if rule.max is not None:
            yield numbers(table, column).to_numpy() > rule.max, f"{column} above {rule.max:g}"
    if rule.within:
        yield ~within(numbers(table, column).to_numpy(), rule.within), f"{column} outside {rule.within}"
    if rule.listed_in is not None:
        file_format = FileFormat(separator=spec.separator, encoding=spec.encoding)
        listing = open_table(rule.listed_in, file_format, header_names([column]), "dataset")
        listed = ids(listing, listing.find(column, "dataset.filters")).dropna().unique()
        yield ~ids(table, column).isin(listed).to_numpy(), f"{untyped(column)} is not in {Path(listing.name).name}"
    if rule.one_of or rule.none_of or rule.not_starting_with:
        text = texts(table, column).fillna("")
        if rule.one_of:
            yield ~text.isin(rule.one_of).to_numpy(), f"{column} is not {' or '.join(rule.one_of)}"
        for value in rule.none_of:
            yield (text == value).to_numpy(), f"{column} is {value or 'empty'}"
        for start in rule.not_starting_with:
            yield text.str.startswith(start).to_numpy(), f"{column} starts with {start}"


def dropping_option(column: str, values: list[str]) -> str:
    """Return the `--set` option, quoted for a shell, that drops the rows with these values in a column."""
    if "." in column or "=" in column:  # Such a name cannot be part of a key.
        return "--set " + quote(f"dataset.filters={json.dumps({column: {'none_of': values}}, ensure_ascii=False)}")
    is_plain = len(values) == 1 and values[0].isalnum() and values[0] != "null"
    listed = values[0] if is_plain else json.dumps(values, ensure_ascii=False)
    return "--set " + quote(f"dataset.filters.{column}.none_of={listed}")


def _dates(table: RawTable, column: str, spec: DatasetSpec) -> np.ndarray:
    """Return a column as dates. An empty cell becomes NaT, which fails no comparison with a bound."""
    cells = table.frame[column]
    filled = (cells if cells.dtype.kind in "iufM" else values_as_text(table, column)).notna().to_numpy(copy=True)
    dates = np.full(len(filled), "NaT", "datetime64[us]")
    if (read := times(table.where(filled), column, spec)) is not None:
        read = without_zone(read)
        if read.dtype.kind != "M" and (stray := stray_times(read.to_numpy())).any():
            # Stray numbers must not decide whether the others are dates. They are placed before or after all dates.
            places, early = np.flatnonzero(filled)[stray], read[stray] < read[~stray].min()
            dates[places], filled[places] = np.where(early, *np.array([date.min, date.max], dates.dtype)), False
            read = read[~stray]
        if (read := as_dates(read)) is None:
            raise UserError(f"dataset.filters compares '{column}' with a date, but in {table.name} it holds no dates.")
        dates[filled] = read
    return dates


def duplicate_rows(pairs: pd.DataFrame, table: RawTable, time_column: str | None, spec: DatasetSpec) -> np.ndarray:
    """Return a mask of the rows that `spec.deduplicate` drops. The order of the file decides among equal times.

    `pairs` holds the user and the item of each row of `table`.
    """
    pairs = pairs[list(ID_COLUMNS.values())].reset_index(drop=True)
    if time_column and (read := times(table, time_column, spec)) is not None:
        pairs = pairs.iloc[np.argsort(without_zone(read).to_numpy(), kind="stable")]
    return pairs.duplicated(keep=spec.deduplicate or "first").sort_index().to_numpy()


def active_core(events: pd.DataFrame, spec: DatasetSpec, dropped: Counter[str]) -> pd.DataFrame:
    """Drop users and items until all that remain meet the dataset's limits on their number of interactions.

    Dropping a user can take an item below its limit, and the reverse, so this repeats until nothing changes. With lower
    limits only, the result is known as the k-core. The dropped rows are counted in `dropped`.
    """
    codes = {role: events[name].cat.codes.to_numpy() for role, name in ID_COLUMNS.items()}
    first_of_pair = ~events.duplicated(list(ID_COLUMNS.values())).to_numpy()
    least = {"user": spec.min_user_interactions, "item": spec.min_item_interactions}
    rows, before = np.arange(len(events)), -1
    while len(rows) != before:
        before = len(rows)
        for role, row_codes in codes.items():
            enough = np.bincount(row_codes[rows], first_of_pair[rows])[row_codes[rows]] >= least[role]
            dropped[f"{role} with fewer than {least[role]} interactions"] += int((~enough).sum())
            rows = rows[enough]
        # Both sides are counted before either is dropped, as in RecBole. With upper bounds the order matters.
        kept = np.ones(len(rows), bool)
        for role, row_codes in codes.items():
            if interval := getattr(spec, f"{role}_counts"):
                counts = np.bincount(row_codes[rows], None if spec.count_repeats else first_of_pair[rows])
                outside = kept & ~within(counts, interval)[row_codes[rows]]
                dropped[f"{role} whose number of rows is outside {interval}"] += int(outside.sum())
                kept &= ~outside
        rows = rows[kept]
    return events.iloc[rows]
