"""Read files that list user ids or item ids.

Unknown ids are allowed in such a file, so damage could pass for a few unknown ids and silently shorten the list. A file
that looks damaged is therefore refused.
"""

import csv
import re
from http import HTTPStatus
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from recsys_plugins.console import logger
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.names import USUAL_NAMES, header_names, plain
from recsys_plugins.data.separators import SAMPLE_ROWS, SEPARATORS, STAND_IN, find_separator
from recsys_plugins.errors import UserError
from recsys_plugins.inputs import note_file

_SHOWN = 80  # A message shows at most this many characters of a line.
_SEPARATOR_CHARACTERS = "".join(SEPARATORS)
_MARKUP = r"<[!?/]?[A-Za-z][^<>]*>|^<[!?]|^[{\[]\s*(?:[\"{]|$)"
_HTTP_ERRORS = {status.phrase.lower() for status in HTTPStatus if status >= HTTPStatus.BAD_REQUEST}


def read_ids(path: Path, side: str, known: Ids) -> list[str]:
    """Read ids from a file that has one on each line, or from the id column of a CSV or Parquet table.

    Args:
        path: The file.
        side: "user" or "item". The column may have any of the names that a dataset's column of these ids may have.
        known: The ids in the data. They help to find the column, and to notice a damaged file.

    Returns:
        The ids in the file's order, including unknown ones.

    Raises:
        UserError: If the file cannot be read, has a stray quote, or holds something else, such as an error page.
    """
    note_file(path)
    read = _parquet_column if path.suffix.lower() in (".parquet", ".pq") else _text_column
    try:
        ids = [id_.strip() for id_ in read(path, side, known) if id_.strip()]
        unknown = [id_ for id_ in ids if not known.number(id_)]
        _refuse_damaged(unknown, side, known)
        if ids and len(unknown) == len(ids):
            _refuse_other_content(ids, side, known)
            logger.info(f"{path} names no known {side}.")
    except (OSError, ValueError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"{path} cannot be read: {reason}. Give a UTF-8 file with one id on each line, or a table with a column "
            f"'{side}_id'."
        ) from None
    return ids


def _parquet_column(path: Path, side: str, known: Ids) -> list[str]:
    """Return the values of a Parquet table's only column, or of its column of ids."""
    table = pq.read_table(path)
    places = [0] if table.num_columns == 1 else _id_columns(table.column_names, side)
    if not places:
        raise ValueError(f"it has no column of {side} ids")
    return _first_with_known_ids([table[place].drop_null().cast("string").to_pylist() for place in places], known)


def _text_column(path: Path, side: str, known: Ids) -> list[str]:
    """Return the id column of delimited text or, if it has no header with several columns, its whole lines."""
    text = path.read_text("utf-8-sig")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text")
    lines = text.split("\n")
    # A header such as `Item ID` is one name, so spaces separate nothing here.
    separator = find_separator(lines[:SAMPLE_ROWS], header_names([])).strip(" ") or STAND_IN
    for number, line in enumerate(lines[:SAMPLE_ROWS], start=1):
        header = [name.strip(' "') for name in line.split(separator)]
        if known.number(header[0]) and not any(header[1:]):
            break  # The ids have begun. A later one such as `Video` must not be taken for a header.
        if _id_columns(header, side):
            if len(header) > 1:
                return _table_column(lines[number - 1 :], number, separator, side, known)
            return _whole_lines(lines[number:], number + 1, known)
    return _whole_lines(lines, 1, known)


def _whole_lines(lines: list[str], first_number: int, known: Ids) -> list[str]:
    """Return each line as one id, which may hold a comma. A spreadsheet's quotes and empty cells are removed."""
    ids = [row[0] for _, row in _rows([line.strip() for line in lines], first_number, "\0")]
    return [id_ if known.number(id_) else id_.rstrip(_SEPARATOR_CHARACTERS) for id_ in ids]


def _table_column(lines: list[str], first_number: int, separator: str, side: str, known: Ids) -> list[str]:
    """Return the id column of a table whose header is the first of `lines`."""
    (_, header), *rows = _rows([line.replace(separator, STAND_IN) for line in lines], first_number, STAND_IN)
    places = _id_columns(header, side)
    if not places:
        raise ValueError(f"line {first_number} has a stray quote")
    for number, row in rows:
        if any(row[len(header) :]) or len(row) <= places[0]:
            raise ValueError(f"line {number} has {len(row)} values, but the table has {len(header)} columns")
        # A description may take up several lines. If those lines hold ids, two stray quotes have enclosed rows.
        if any("\n" in cell for cell in row):
            inner_rows = [line.split(STAND_IN) for line in STAND_IN.join(row).split("\n")[1:]]
            if any(known.number(cells[places[0]].strip()) for cells in inner_rows if len(cells) > places[0]):
                raise ValueError(f"line {number} has a stray quote")
    columns = [[row[place].replace(STAND_IN, separator) for _, row in rows if len(row) > place] for place in places]
    return _first_with_known_ids(columns, known)


def _rows(lines: list[str], first_number: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """Parse the lines strictly, and return each row that is not empty with the number of its first line."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, number = [], first_number
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows.append((number, row))
            number = first_number + reader.line_num
    except csv.Error:
        raise ValueError(f"line {number} has a stray quote") from None
    return rows


def _id_columns(header: list[str], side: str) -> list[int]:
    """Return the positions of the columns whose names are usual for the ids, with the most reliable name first."""
    tiers = [{f"{side}id"}, *USUAL_NAMES[side], {"id"}]
    names = [plain(name) for name in header]
    return list(dict.fromkeys(place for tier in tiers for place, name in enumerate(names) if name in tier))


def _first_with_known_ids(columns: list[list[str]], known: Ids) -> list[str]:
    """Return the first column that holds a known id, or else the first. A table may have both `sku` and `title`."""
    return next((ids for ids in columns if any(known.number(id_.strip()) for id_ in ids)), columns[0])


def _refuse_damaged(unknown: list[str], side: str, known: Ids) -> None:
    """Raise a ValueError if one of the `unknown` ids is part of a web page, or has a known id hidden in it."""
    for id_ in unknown:
        if re.search(_MARKUP, id_[:1000]):
            raise ValueError(f"it holds a web page or JSON in place of {side} ids, as in {id_[:_SHOWN]!r}")
        if "\n" in id_ or ('"' in id_ and known.number(id_.replace('"', ""))):
            raise ValueError(f"it has a stray quote at {id_[:_SHOWN]!r}")
        if any(known.number(part.strip(' "')) for part in re.split(r"[\t;,|]|::", id_)):
            raise ValueError(f"it has several values on a line, as in {id_[:_SHOWN]!r}")


def _refuse_other_content(ids: list[str], side: str, known: Ids) -> None:
    """Raise a ValueError if a file without any known id holds the text of an error, or rows of several values."""
    if any(separator in ids[0] for separator in SEPARATORS):
        raise ValueError(f"it has several values on a line, as in {ids[0][:_SHOWN]!r}")
    sentences = [id_ for id_ in ids if " " in id_] if not any(" " in id_ for id_ in known.number_of) else []
    if errors := sentences or [id_ for id_ in ids if re.sub(r"^[0-9]{3} ", "", id_).lower() in _HTTP_ERRORS]:
        raise ValueError(f"it names no known {side}, and {errors[0][:_SHOWN]!r} does not look like an id")
