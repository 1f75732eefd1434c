"""From rows of text, as delimited files and sheets hold them, to a table: where it starts and what its columns are."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_plugins.console import say
from recsys_plugins.data.reading.names import plain
from recsys_plugins.data.reading.spec import Format
from recsys_plugins.data.reading.table import Table, distinct_names
from recsys_plugins.errors import UserError

ROWS = pa.list_(pa.string())
SAMPLE_ROWS = 100
MAX_COLUMNS = 2_000


def header_strength(rows: list[list[str]], known: set[str]) -> list[int]:
    """How many different known column names each row holds."""
    return [len(known.intersection(map(plain, row[:MAX_COLUMNS]))) for row in rows]


def table_from_rows(name: str, blocks: Iterator[pa.ListArray], form: Format, known: set[str], scope: str) -> Table:
    first = next(blocks, pa.array([], ROWS))
    sample = [[cell.strip() for cell in row] for row in first[:SAMPLE_ROWS].to_pylist()]
    if not any(map(any, sample)):
        raise UserError(f"{name} is empty." if len(first) < SAMPLE_ROWS else f"{name} starts with empty rows only.")
    start, header = _find_start(sample, form, known)
    if any(map(any, sample[:start])):
        say(f"{name}: the table starts in row {start + 1}. What stands above it is not read.")
    if form.names:
        names = form.names
    elif header is False:
        names = [""] * _usual_width(sample[start:])
    else:
        names = sample[start]
    if len(names) > MAX_COLUMNS:
        raise UserError(f"{name} has more than {MAX_COLUMNS:,} columns. Give one row for each interaction or item.")
    names, start = distinct_names(names), start + (header is not False)

    pieces, numbers, done = [], [], start
    for block in chain([first[start:]], blocks):
        columns, filled = _columns(block, len(names), name, done)
        piece = pa.table(columns, names=names)
        pieces.append(piece if filled.all() else piece.filter(filled))
        numbers.append(done + 1 + np.flatnonzero(filled).astype(np.int32))
        done += len(block)
    frame = pa.concat_tables(pieces).to_pandas(types_mapper=pd.ArrowDtype)
    frame.index = pd.Index(np.concatenate(numbers))
    return Table(name, frame, scope, form.decimal, header)


def _usual_width(rows: list[list[str]]) -> int:
    widths = [len(row) for row in rows if any(row)]
    return max(widths, key=lambda width: (widths.count(width), width))


def _find_start(sample: list[list[str]], form: Format, known: set[str]) -> tuple[int, bool | None]:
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


def _columns(block: pa.ListArray, width: int, name: str, rows_before: int) -> tuple[list[pa.Array], np.ndarray]:
    """The block's columns, with short rows padded, and which rows hold anything."""
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(block.flatten()), "\0")
    lengths = pc.list_value_length(block).to_numpy()
    starts = np.cumsum(lengths) - lengths
    filled_before = np.concatenate([[0], np.cumsum(pc.binary_length(cells).to_numpy() > 0)])
    in_width = filled_before[starts + np.minimum(lengths, width)]
    if len(too_long := np.flatnonzero(filled_before[starts + lengths] > in_width)):
        raise UserError(
            f"{name}, row {rows_before + too_long[0] + 1}: {lengths[too_long[0]]} values, but the table has {width} "
            "columns. Put a value that holds the separator in double quotes."
        )
    columns = [cells.take(pa.array(starts + place, mask=lengths <= place)).fill_null("") for place in range(width)]
    return columns, in_width > filled_before[starts]
