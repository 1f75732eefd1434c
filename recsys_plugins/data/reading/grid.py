"""Turn the rows of a text file or a sheet into a table, by finding where the data starts and what its columns are."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.names import plain
from recsys_plugins.data.reading.spec import FileFormat
from recsys_plugins.data.reading.table import RawTable, distinct_names
from recsys_plugins.data.separators import MAX_COLUMNS, SAMPLE_ROWS, header_strength
from recsys_plugins.errors import UserError

_IF_LISTS = (
    "If each line is a user and then their items, use --set dataset.layout=lists, and if it is only the items of a "
    "basket, --set dataset.layout=baskets."
)


@dataclass(frozen=True)
class Layout:
    """The position and the columns of a table within a file.

    Attributes:
        names: The names of the columns.
        start: The number of rows above the first row of data.
        header: Whether the table has a header. None if its first row was taken as the header but might be data.
    """

    names: list[str]
    start: int
    header: bool | None

    def too_long(self, name: str, row: int, values: int) -> UserError:
        """Return the error for a `row` of the file `name` that has more `values` than the table has columns."""
        problem = f"{name}, row {row}: {values} values, but the table has {len(self.names)} columns."
        fix = 'Remove the extra ones, or mark off a value that holds the separator as "a, b".'
        hint = f" {_IF_LISTS}" if len(self.names) <= 2 or not self.header else ""
        return UserError(f"{problem} {fix}{hint}")


def find_layout(name: str, first_rows: list[list[str]], file_format: FileFormat, known: set[str]) -> Layout:
    """Work out the layout of the file `name` from its first rows."""
    sample = [[cell.strip() for cell in row] for row in first_rows]
    if not any(map(any, sample)):
        raise UserError(f"{name} is empty." if len(sample) < SAMPLE_ROWS else f"{name} starts with empty rows only.")
    start, header = _find_start(sample, file_format, known)
    lines = [np.trim_zeros([*map(len, row)], "b") for row in sample[start:]]
    # Lines of many different lengths suggest lists of items. Lines with empty cells are not counted, because they
    # are more likely the rows of a sparse matrix.
    widths = sorted({len(line) for line in lines if all(line)} - {0, 1})
    if not header and not file_format.names and file_format.header is None and len(widths) > 3:
        raise UserError(
            f"The lines of {name} hold from {widths[0]} to {widths[-1]} values. {_IF_LISTS} If each is one "
            "interaction, name the columns with dataset.names, and check dataset.separator."
        )
    if any(map(any, sample[:start])):
        logger.info(f"{name}: the table starts in row {start + 1}. What stands above it is not read.")
    names = file_format.names or ([""] * _usual_width(sample[start:]) if header is False else sample[start])
    if len(names) > MAX_COLUMNS:
        raise UserError(
            f"{name} has more than {MAX_COLUMNS:,} columns. Give one row for each interaction or item, "
            "not a user-by-item matrix."
        )
    return Layout(distinct_names(names), start + (header is not False), header)


def to_table(name: str, cells: pd.DataFrame, layout: Layout, file_format: FileFormat, scope: str) -> RawTable:
    """Cut the table that `layout` describes out of a file's cells, and drop its empty rows.

    `cells` has every row of the file as stripped text, in columns that are numbered from 0.
    """
    width = len(layout.names)
    cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1)).iloc[layout.start :]
    cells = cells.reindex(columns=range(max(width, cells.shape[1])), fill_value="")
    filled = (cells != "").to_numpy()
    if len(too_long := np.flatnonzero(filled[:, width:].any(axis=1))):
        raise layout.too_long(name, cells.index[too_long[0]], np.flatnonzero(filled[too_long[0]])[-1] + 1)
    table = RawTable(
        name, cells.iloc[:, :width].set_axis(layout.names, axis=1), scope, file_format.decimal, layout.header
    )
    if not layout.header and len(table.names) > 1:
        headings = ~filled[:, 1:].any(axis=1) & cells[0].str.endswith(":")
        fix = "Give one row for each interaction, with both its user and its item."
        table.refuse(table.names[0], headings, f"does not fit the other lines: it is the heading of a block. {fix}")
    return table.where(filled.any(axis=1))


def _usual_width(rows: list[list[str]]) -> int:
    """Return the most frequent number of cells in a row. The larger number wins a tie."""
    widths = [len(row) for row in rows if any(row)]
    return max(widths, key=lambda width: (widths.count(width), width))


def _find_start(sample: list[list[str]], file_format: FileFormat, known: set[str]) -> tuple[int, bool | None]:
    """Return the position of the table's first row, and whether that is a header, or None if it is unclear."""
    header = False if file_format.names and file_format.header is None else file_format.header
    strength = header_strength(sample, known)
    named = [place for place in range(len(sample)) if strength[place] >= 2 and not _is_data(sample, place, known)]
    if header is not False and named:
        return max(named, key=strength.__getitem__), True
    filled = [(place, cells) for place, row in enumerate(sample) if (cells := list(filter(None, row)))]
    # Skip any titles above the table. A title is a row with a single cell that is not a number.
    start = next((place for place, cells in filled if len(cells) > 1 or _is_value(cells[0])), filled[0][0])
    if header is None:
        header = _is_header(sample[start], [sample[place] for place, _ in filled if place > start], known)
    return start, header


def _is_data(sample: list[list[str]], place: int, known: set[str]) -> bool:
    """Return whether the row at `place` is data, although it holds known column names.

    This can happen because values such as `member` and `video` are also usual names of columns.
    """
    row = sample[place]
    # Leave copies of the row out of the comparison, because concatenated files repeat their header.
    header = _is_header(row, [other for other in sample if other != row], known)
    widths = [sum(map(bool, cells)) for cells in sample[: place + 1]]
    return header is False or (header is None and widths[-1] <= max(widths[:-1], default=0))


def _is_header(first: list[str], below: list[list[str]], known: set[str]) -> bool | None:
    """Return True if the row `first` clearly differs from the rows `below`, and False if it clearly resembles them.

    If the evidence is mixed or there is none, return None.
    """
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
    """Return whether a cell is a number, or a date that is written in digits."""
    return re.fullmatch(r"[-+]?\d[\d.,:/ TZ+-]*", cell) is not None


def shape(cell: str) -> str:
    """Replace each run of digits with one placeholder, so that `u7` and `u12` compare as equal."""
    return re.sub(r"\d+", "\0", cell)
