"""Read files that list user ids or item ids."""

import csv
import re
from pathlib import Path

import pyarrow.parquet as pq

from recsys_plugins.console import logger
from recsys_plugins.core.ids import Ids
from recsys_plugins.errors import UserError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20  # The header is sought in this many lines, because a title may stand above it.


def read_ids(path: Path, side: str, known: Ids) -> list[str]:
    """Read ids from a file that has one on each line, or from the id column of a CSV or Parquet table.

    Args:
        path: The file.
        side: "user" or "item". It decides whether the column `user_id` or `item_id` is read.
        known: The ids in the data. They serve only to notice a file in which no id is known.

    Returns:
        The ids in the file's order, including unknown ones.
    """
    try:
        ids = _parquet_column(path, side) if path.suffix.lower() == ".parquet" else _text_column(path, side)
    except (OSError, ValueError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read: {reason}. Give a UTF-8 file with one id on each line.") from None
    ids = [id_.strip() for id_ in ids if id_.strip()]
    if ids and not any(map(known.number, ids)):
        if any(separator in ids[0] for separator in _SEPARATORS):
            raise UserError(
                f"{path} has several values on a line, as in '{ids[0][:80]}'. Give one id on each line, or a table "
                f"with a column '{side}_id'."
            )
        logger.info(f"{path} names no known {side}.")
    return ids


def _parquet_column(path: Path, side: str) -> list[str]:
    table = pq.read_table(path)
    place = 0 if table.num_columns == 1 else _id_column(table.column_names, side)
    if place is None:
        raise ValueError(f"it has no column '{side}_id'")
    return table.column(place).drop_null().cast("string").to_pylist()


def _text_column(path: Path, side: str) -> list[str]:
    lines = path.read_text("utf-8-sig").splitlines()
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        separator = max(_SEPARATORS, key=line.count)
        header, *rows = csv.reader(lines[start:], delimiter=separator) if line.strip() else [[]]
        if (place := _id_column(header, side)) is not None:
            return [row[place] for row in rows if len(row) > place]
    # Without a header, each line is one id, which may hold a comma. Only a spreadsheet's quotes are removed.
    return [row[0] for row in csv.reader(lines, delimiter="\0", skipinitialspace=True) if row]


def _id_column(header: list[str], side: str) -> int | None:
    """Return the position of the column that holds the user or item ids, or None if the header has none."""
    names = [re.sub(r"[\W_]", "", name).lower() for name in header]
    synonym = {"user": "customer", "item": "product"}[side]
    return next((names.index(name) for name in (f"{side}id", f"{synonym}id", side) if name in names), None)
