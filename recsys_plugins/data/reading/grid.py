"""From rows of text, as delimited files and sheets hold them, to a table: where it starts and what its columns are."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.reading.names import plain
from recsys_plugins.data.reading.spec import FileFormat
from recsys_plugins.data.reading.table import RawTable, distinct_names
from recsys_plugins.errors import UserError

SAMPLE_ROWS = 100
MAX_COLUMNS = 2_000
_IF_LISTS = "If each line is a user and then their items, use --set dataset.layout=lists."


@dataclass(frozen=True)
class Layout:
    names: list[str]
    start: int  # the number of rows above the data
    header: bool | None

    def too_long(self, name: str, row: int, values: int) -> UserError:
        problem = f"{name}, row {row}: {values} values, but the table has {len(self.names)} columns."
        fix = 'Remove the extra ones, or mark off a value that holds the separator as "a, b".'
        return UserError(
            f"{problem} {fix} {_IF_LISTS}" if len(self.names) == 2 or not self.header else f"{problem} {fix}"
        )


def header_strength(rows: list[list[str]], known: set[str]) -> list[int]:
    """How many different known column names each row holds."""
    return [len(known.intersection(map(plain, row[:MAX_COLUMNS]))) for row in rows]


def find_layout(name: str, first_rows: list[list[str]], form: FileFormat, known: set[str]) -> Layout:
    sample = [[cell.strip() for cell in row] for row in first_rows]
    if not any(map(any, sample)):
        raise UserError(f"{name} is empty." if len(sample) < SAMPLE_ROWS else f"{name} starts with empty rows only.")
    start, header = _find_start(sample, form, known)
    lines = [np.trim_zeros([*map(len, row)], "b") for row in sample[start:]]
    # A list of items has no gaps, unlike a row of a sparse matrix.
    widths = sorted({len(line) for line in lines if all(line)} - {0, 1})
    if not header and not form.names and form.header is None and len(widths) > 3:
        raise UserError(
            f"The lines of {name} hold from {widths[0]} to {widths[-1]} values. {_IF_LISTS} If each is one "
            "interaction, name the columns with dataset.names, and check dataset.separator."
        )
    if any(map(any, sample[:start])):
        logger.info(f"{name}: the table starts in row {start + 1}. What stands above it is not read.")
    names = form.names or ([""] * _usual_width(sample[start:]) if header is False else sample[start])
    if len(names) > MAX_COLUMNS:
        raise UserError(
            f"{name} has more than {MAX_COLUMNS:,} columns. Give one row for each interaction or item, "
            "not a user-by-item matrix."
        )
    return Layout(distinct_names(names), start + (header is not False), header)


def to_table(name: str, cells: pd.DataFrame, layout: Layout, form: FileFormat, scope: str) -> RawTable:
    """`cells` has every row of the file as stripped text, in columns that are numbered from 0."""
    width = len(layout.names)
    cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1)).iloc[layout.start :]
    cells = cells.reindex(columns=range(max(width, cells.shape[1])), fill_value="")
    filled = (cells != "").to_numpy()
    if len(too_long := np.flatnonzero(filled[:, width:].any(axis=1))):
        raise layout.too_long(name, cells.index[too_long[0]], np.flatnonzero(filled[too_long[0]])[-1] + 1)
    table = RawTable(name, cells.iloc[:, :width].set_axis(layout.names, axis=1), scope, form.decimal, layout.header)
    if not layout.header and len(table.names) > 1:
        headings = ~filled[:, 1:].any(axis=1) & cells[0].str.endswith(":")
        fix = "Give one row for each interaction, with both its user and its item."
        table.refuse(table.names[0], headings, f"does not fit the other lines: it is the heading of a block. {fix}")
    return table.where(filled.any(axis=1))


def _usual_width(rows: list[list[str]]) -> int:
    widths = [len(row) for row in rows if any(row)]
    return max(widths, key=lambda width: (widths.count(width), width))


def _find_start(sample: list[list[str]], form: FileFormat, known: set[str]) -> tuple[int, bool | None]:
    """The table's first row, and whether it is a header."""
    header = False if form.names and form.header is None else form.header
    strength = header_strength(sample, known)
    named = [place for place in range(len(sample)) if strength[place] >= 2 and not _is_data(sample, place, known)]
    if header is not False and named:
        return max(named, key=strength.__getitem__), True
    filled = [(place, cells) for place, row in enumerate(sample) if (cells := list(filter(None, row)))]
    # A title is a single cell of words.
    start = next((place for place, cells in filled if len(cells) > 1 or _is_value(cells[0])), filled[0][0])
    if header is None:
        header = _is_header(sample[start], [sample[place] for place, _ in filled if place > start], known)
    return start, header


def _is_data(sample: list[list[str]], place: int, known: set[str]) -> bool:
    """Values such as `member` and `video` are also usual names of columns."""
    row = sample[place]
    # Joined files repeat their header.
    header = _is_header(row, [other for other in sample if other != row], known)
    widths = [sum(map(bool, own)) for own in sample[: place + 1]]
    return header is False or (header is None and widths[-1] <= max(widths[:-1], default=0))


def _is_header(first: list[str], below: list[list[str]], known: set[str]) -> bool | None:
    """None unless the row is clearly unlike the rows below it, or clearly like them."""
    like = unlike = False
    for place, cell in enumerate(first):
        column = [row[place] for row in below if place < len(row) and row[place]]
        has_digit = shape(cell) != cell
        if _is_value(cell) or cell in column or (has_digit and shape(cell) in map(shape, column)):
            like = True
        elif cell and not has_digit:
            unlike |= plain(cell) in known or (bool(column) and all(map(_is_value, column)))
    return None if like == unlike else unlike


def _is_value(cell: str) -> bool:
    """A number or a date in digits."""
    return re.fullmatch(r"[-+]?\d[\d.,:/ TZ+-]*", cell) is not None


def shape(cell: str) -> str:
    """The same for `u7` and `u12`."""
    return re.sub(r"\d+", "\0", cell)
