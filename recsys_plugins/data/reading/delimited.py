"""Delimited text as blocks of rows."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from recsys_plugins.data.reading.grid import ROWS, SAMPLE_ROWS, header_strength, shape
from recsys_plugins.data.reading.spec import DEFAULT_ENCODING, Format
from recsys_plugins.errors import UserError

_BLOCK_CHARACTERS = 1 << 21
_BLOCK_ROWS = 5_000
_SNIFFED_CHARACTERS = 1 << 17
_SEPARATORS = ("\t", "::", ";", ",", "|")  # the earlier wins a tie

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


def delimited_rows(path: Path, form: Format, known: set[str], scope: str) -> Iterator[pa.ListArray]:
    encoding = form.encoding or DEFAULT_ENCODING
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
            text = _next_block(file).removeprefix("\ufeff")
            if "\0" in text[:2]:
                raise UnicodeError  # UTF-16 without a BOM passes for UTF-8 with a NUL beside each letter
            separator = form.separator or _find_separator(text, known)
            quoted, done = form.quoted and len(separator) == 1, 0
            # Until a quote turns up, each line is a row, and Arrow splits them several times faster.
            while text and not (quoted and '"' in text):
                lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
                if separator == " ":
                    yield pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
                else:
                    yield pc.split_pattern(lines, separator)
                done, text = done + len(lines), _next_block(file)
            if text:
                rows = _quoted_rows(chain(io.StringIO(text), file), separator, form, f"{path}", done, scope)
                while block := list(islice(rows, _BLOCK_ROWS)):
                    yield pa.array(block, ROWS)
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f", near {str(error.object[max(error.start - 20, 0) : error.end + 20])[1:]}"
        raise UserError(
            f"{path} is not {encoding.upper()} text{near}. Save it as UTF-8, or name its encoding "
            f"with --set {scope}.encoding=cp1252 (or latin-1, utf-16, utf-16-le, ...)."
        ) from None
    except OSError as error:
        packed = " If it is not compressed, take the ending off its name." * (path.suffix in (".gz", ".bz2", ".zst"))
        raise UserError(f"{path} cannot be read: {error}.{packed}") from None


def _next_block(file: io.TextIOWrapper) -> str:
    return file.read(_BLOCK_CHARACTERS) + file.readline()


def _quoted_rows(
    lines: Iterable[str], separator: str, form: Format, name: str, done: int, scope: str
) -> Iterator[list[str]]:
    # Strict, because a stray quote would otherwise swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, escapechar=form.escape, skipinitialspace=True, strict=True)
    try:
        lines_read = 0
        for row in reader:
            if reader.line_num > lines_read + 1 and _swallows_rows(row, separator):
                raise csv.Error("it runs on through lines that look like rows")
            lines_read = reader.line_num
            yield row
            done += 1
    except csv.Error as error:
        raise UserError(
            f"{name}, row {done + 1}: a value that opens with a quote is not closed properly ({error}). Write a "
            f'quote inside a quoted value twice (""). If the file writes \\" instead, use --set \'{scope}.escape=\\\'; '
            f"if its quotes are ordinary characters, --set {scope}.quoted=false."
        ) from None


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether a cell's further lines all start as this row does. Two stray quotes make such a cell."""
    starts = [line.split(separator) for cell in row for line in cell.split("\n")[1:] if line.strip()]
    return bool(starts) and all(len(cells) > 1 and shape(cells[0]) == shape(row[0]) for cells in starts)


def _find_separator(text: str, known: set[str]) -> str:
    """The separator that reveals a header, or else the one that gives most lines the same number of values."""
    lines = [line[:_SNIFFED_CHARACTERS] for line in text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]

    def fit(separator: str) -> tuple[bool, int]:
        rows = [next(csv.reader([line.replace(separator, "\x1f")], delimiter="\x1f")) for line in lines]
        rows = [row for row in rows if len(row) > 1]
        alike = Counter(map(len, rows)).most_common(1)
        return max(header_strength(rows, known), default=0) >= 2, alike[0][1] if alike else 0

    best = max(_SEPARATORS, key=fit)
    # Spaces also stand in titles and dates, so they are the last resort.
    return best if fit(best) >= (False, len(lines) / 2) or fit(" ") <= fit(best) else " "
