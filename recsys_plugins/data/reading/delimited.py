"""Delimited text, which pandas parses. This module finds the separator, and names the cause if parsing fails."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_plugins.data.reading.grid import MAX_COLUMNS, SAMPLE_ROWS, find_layout, header_strength, shape, to_table
from recsys_plugins.data.reading.spec import DEFAULT_ENCODING, FileFormat
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.errors import UserError

_BLOCK_ROWS = 100_000  # only a block's cells are Python strings at a time
_SNIFFED_CHARACTERS = 1 << 17
_SEPARATORS = ("\t", "::", ";", ",", "|")  # the earlier wins a tie
_STAND_IN = "\x1f"  # for a separator of several characters, which the parsers do not take

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


def read_delimited(path: Path, form: FileFormat, known: set[str], scope: str) -> RawTable:
    data, form = read_text(path, form, known, scope)
    sample = list(islice(checked_rows(path, data, form, scope), SAMPLE_ROWS))
    layout = find_layout(str(path), sample, form, known)
    try:
        blocks = pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if form.separator == " " else form.separator,
            # One spare column shows the rows that have too many values.
            names=range(max(len(layout.names), min(max(map(len, sample)), MAX_COLUMNS)) + 1),
            quoting=csv.QUOTE_MINIMAL if form.quoted else csv.QUOTE_NONE,
            escapechar=form.escape,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=_BLOCK_ROWS,
        )
        cells = pd.concat(block.apply(lambda column: column.str.strip()) for block in blocks)
    except pd.errors.ParserError as error:
        for number, row in enumerate(checked_rows(path, data, form, scope), start=1):
            if number > layout.start and any(row[len(layout.names) :]):
                raise layout.too_long(str(path), number, len(row)) from None
        raise UserError(f"{path} cannot be read: {error}") from None
    if form.quoted and b'"' in data and _may_have_stray_quote(data, len(cells), str(form.separator)):
        # pandas lets a stray quote swallow the rows after it, so such a file is parsed once more, strictly.
        for _ in checked_rows(path, data, form, scope):
            pass
    return to_table(str(path), cells, layout, form, scope)


def read_text(path: Path, form: FileFormat, known: set[str], scope: str) -> tuple[bytes, FileFormat]:
    """The file in UTF-8, and its format with a separator of one character."""
    encoding = form.encoding or DEFAULT_ENCODING
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
            data = file.read().removeprefix("\ufeff").encode()
        if b"\0" in data[:2]:
            raise UnicodeError  # UTF-16 without a BOM passes for UTF-8 with a NUL beside each letter
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f", near {str(error.object[max(error.start - 20, 0) : error.end + 20])[1:]}"
        raise UserError(
            f"{path} is not {encoding.upper()} text{near}. Save it as UTF-8, or name its encoding "
            f"with --set {scope}.encoding=cp1252 (or latin-1, utf-16, utf-16-le, ...)."
        ) from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error}.") from None
    separator = form.separator or _find_separator(islice(io.BytesIO(data), SAMPLE_ROWS), known)
    if len(separator.encode()) > 1:
        change = {"separator": _STAND_IN, "quoted": form.quoted and len(separator) == 1}
        return data.replace(separator.encode(), _STAND_IN.encode()), form.model_copy(update=change)
    return data, form.model_copy(update={"separator": separator})


def checked_rows(path: Path, data: bytes, form: FileFormat, scope: str) -> Iterator[list[str]]:
    """The rows of `read_text`'s result, one by one. A stray quote is an error."""
    lines: Iterable[str] = map(bytes.decode, io.BytesIO(data))
    separator, done, lines_read = str(form.separator), 0, 0
    reader = csv.reader(
        (" ".join(line.split()) + "\n" for line in lines) if separator == " " else lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if form.quoted else csv.QUOTE_NONE,
        escapechar=form.escape,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for row in reader:
            if reader.line_num > lines_read + 1 and _swallows_rows(row, separator):
                raise csv.Error("it runs on through lines that look like rows")
            done, lines_read = done + 1, reader.line_num
            yield row
    except csv.Error as error:
        raise UserError(
            f"{path}, row {done + 1}: a value that opens with a quote is not closed properly ({error}). Write a "
            f'quote inside a quoted value twice (""). If the file writes \\" instead, use --set \'{scope}.escape=\\\'; '
            f"if its quotes are ordinary characters, --set {scope}.quoted=false."
        ) from None


def _may_have_stray_quote(data: bytes, rows: int, separator: str) -> bool:
    """Whether a row takes up several lines, or a value goes on after its closing quote."""
    ends = f"\\x{ord(separator):02x}\n"
    # Arrow searches many times faster than `re`, and from the same memory.
    whole = pa.Array.from_buffers(
        pa.large_binary(), 1, [None, pa.array([0, len(data)]).buffers()[1], pa.py_buffer(data)]
    )
    goes_on = pc.match_substring_regex(whole, f'[{ends}] *"(?:[^"]|"")*"[^"{ends}]')[0]
    return rows < data.count(b"\n") + (not data.endswith(b"\n")) or goes_on.as_py()


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether a cell's further lines all start as this row does. Two stray quotes make such a cell."""
    starts = [line.split(separator) for cell in row for line in cell.split("\n")[1:] if line.strip()]
    return bool(starts) and all(len(cells) > 1 and shape(cells[0]) == shape(row[0]) for cells in starts)


def _find_separator(first_lines: Iterable[bytes], known: set[str]) -> str:
    """The separator that reveals a header, or else the one that gives most lines the same number of values."""
    lines = [line.decode()[:_SNIFFED_CHARACTERS] for line in first_lines if line.strip()]

    def fit(separator: str) -> tuple[bool, int]:
        rows = [next(csv.reader([line.replace(separator, _STAND_IN)], delimiter=_STAND_IN)) for line in lines]
        rows = [row for row in rows if len(row) > 1]
        alike = Counter(map(len, rows)).most_common(1)
        return max(header_strength(rows, known), default=0) >= 2, alike[0][1] if alike else 0

    best = max(_SEPARATORS, key=fit)
    # Spaces also stand in titles and dates, so they are the last resort.
    return best if fit(best) >= (False, len(lines) / 2) or fit(" ") <= fit(best) else " "
