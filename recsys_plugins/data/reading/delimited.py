"""Read CSV and other delimited text. pandas parses it, and this module explains its failures."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_plugins.data.reading.grid import find_layout, shape, to_table
from recsys_plugins.data.reading.spec import DEFAULT_ENCODING, FileFormat
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.separators import MAX_COLUMNS, SAMPLE_ROWS, STAND_IN, find_separator
from recsys_plugins.errors import UserError

_BLOCK_ROWS = 100_000  # Reading in blocks limits how many cells are Python strings at once.

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


def read_delimited(path: Path, file_format: FileFormat, known: set[str], scope: str) -> RawTable:
    """Read a delimited text file as a table whose cells are all text."""
    data, file_format = read_text(path, file_format, known, scope)
    sample = list(islice(checked_rows(path, data, file_format, scope), SAMPLE_ROWS))
    layout = find_layout(str(path), sample, file_format, known)
    try:
        blocks = pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if file_format.separator == " " else file_format.separator,
            # The extra column is filled only in rows that have too many values, which reveals them.
            names=range(max(len(layout.names), min(max(map(len, sample)), MAX_COLUMNS)) + 1),
            quoting=csv.QUOTE_MINIMAL if file_format.quoted else csv.QUOTE_NONE,
            escapechar=file_format.escape,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=_BLOCK_ROWS,
        )
        cells = pd.concat(block.apply(lambda column: column.str.strip()) for block in blocks)
    except pd.errors.ParserError as error:
        for number, row in enumerate(checked_rows(path, data, file_format, scope), start=1):
            if number > layout.start and any(row[len(layout.names) :]):
                raise layout.too_long(str(path), number, len(row)) from None
        raise UserError(f"{path} cannot be read: {error}") from None
    if file_format.quoted and b'"' in data and _may_have_stray_quote(data, len(cells), str(file_format.separator)):
        # pandas lets a stray quote swallow the rows after it, so such a file is parsed once more, strictly.
        for _ in checked_rows(path, data, file_format, scope):
            pass
    return to_table(str(path), cells, layout, file_format, scope)


def read_text(
    path: Path, file_format: FileFormat, known: set[str], scope: str, ragged: bool = False
) -> tuple[bytes, FileFormat]:
    """Return the file's content in UTF-8, and its format with the separator filled in.

    The parsers take only a separator of one byte, so a longer one is replaced in both the content and the format.
    `ragged` says that the lines are lists of items, which differ in length.
    """
    encoding = file_format.encoding or DEFAULT_ENCODING
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
            data = file.read().removeprefix("\ufeff").encode()
        if b"\0" in data[:2]:
            raise UnicodeError  # This is UTF-16 without a byte order mark, which also decodes as UTF-8.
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
    first_lines = map(bytes.decode, islice(io.BytesIO(data), SAMPLE_ROWS))
    separator = file_format.separator or find_separator(first_lines, known, ragged)
    if len(separator.encode()) > 1:
        change = {"separator": STAND_IN, "quoted": file_format.quoted and len(separator) == 1}
        return data.replace(separator.encode(), STAND_IN.encode()), file_format.model_copy(update=change)
    return data, file_format.model_copy(update={"separator": separator})


def checked_rows(path: Path, data: bytes, file_format: FileFormat, scope: str) -> Iterator[list[str]]:
    """Parse the result of `read_text` strictly, and yield each row. Raise a UserError at a stray quote."""
    lines: Iterable[str] = map(bytes.decode, io.BytesIO(data))
    separator, rows_read, lines_read = str(file_format.separator), 0, 0
    reader = csv.reader(
        (" ".join(line.split()) + "\n" for line in lines) if separator == " " else lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if file_format.quoted else csv.QUOTE_NONE,
        escapechar=file_format.escape,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for row in reader:
            if reader.line_num > lines_read + 1 and _swallows_rows(row, separator):
                raise csv.Error("it runs on through lines that look like rows")
            rows_read, lines_read = rows_read + 1, reader.line_num
            yield row
    except csv.Error as error:
        raise UserError(
            f"{path}, row {rows_read + 1}: a value that opens with a quote is not closed properly ({error}). Write a "
            f'quote inside a quoted value twice (""). If the file writes \\" instead, use --set \'{scope}.escape=\\\'; '
            f"if its quotes are ordinary characters, --set {scope}.quoted=false."
        ) from None


def _may_have_stray_quote(data: bytes, rows: int, separator: str) -> bool:
    """Return whether a row takes up several lines, or a value continues after its closing quote."""
    ends = f"\\x{ord(separator):02x}\n"
    # Wrap the bytes as one Arrow value, without a copy, because Arrow searches many times faster than `re`.
    whole = pa.Array.from_buffers(
        pa.large_binary(), 1, [None, pa.array([0, len(data)]).buffers()[1], pa.py_buffer(data)]
    )
    goes_on = pc.match_substring_regex(whole, f'[{ends}] *"(?:[^"]|"")*"[^"{ends}]')[0]
    return rows < data.count(b"\n") + (not data.endswith(b"\n")) or goes_on.as_py()


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Return whether the extra lines inside a row's cells all look like rows of the table.

    That happens when two stray quotes enclose the rows between them.
    """
    starts = [line.split(separator) for cell in row for line in cell.split("\n")[1:] if line.strip()]
    return bool(starts) and all(len(cells) > 1 and shape(cells[0]) == shape(row[0]) for cells in starts)
