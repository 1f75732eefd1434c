"""Read files in which each line is a list of items: a user's history, or a basket without an id."""

import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.names import USUAL_NAMES, plain
from recsys_plugins.data.reading.delimited import checked_rows, read_text
from recsys_plugins.data.reading.files import file_kind, read_table
from recsys_plugins.data.reading.nested import list_columns, unpacked, with_events_unpacked
from recsys_plugins.data.reading.spec import DatasetSpec, TableInput
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import as_text
from recsys_plugins.data.separators import SAMPLE_ROWS
from recsys_plugins.errors import UserError

_INNER_SEPARATORS = ("|", ";", ",")
# Fewer neighbouring items than this could be sorted by chance, or in a made-up example.
_FEWEST_SORTED_PAIRS = 50
_QUOTED = r"""'([^']*)'|"([^"]*)\""""


def read_lists(source: TableInput, spec: DatasetSpec, known: set[str]) -> RawTable:
    """Read a file in which each line is a user followed by their items, as a table with one row for each item.

    Each row is indexed by the number of the line that it came from.
    """
    if isinstance(source, Path) and file_kind(source) == "text":
        lines = _text_lines(source, spec, known)
        name, users, items = str(source), lines.str[0], _split_cells(lines.str[1:].explode())
    else:
        table = read_table(source, spec, known, "dataset")
        if (events := with_events_unpacked(table, spec)) is not table:
            return events
        if len(lists := list_columns(table)) > 1:  # Such as the items in one list, and their times in another.
            return unpacked(table, lists)
        if lists == table.names:
            raise UserError(f"{table.name} has lists but no users. If each is a basket, use dataset.layout=baskets.")
        first, *others = [name for name in table.names if name not in lists]
        name, users, items = table.name, table.frame[first], _items_in(table, others)
    users = users.loc[items.index]
    ids = as_text(users).drop_duplicates()
    if not ids.str.contains("[0-9]").any() and ids.isin(items).mean() > 0.5:
        logger.info(f"{name}: most users are also items. If its lines have no user, use --set dataset.layout=baskets.")
    return _as_table(name, users.array, items, "a user and then items")


def read_baskets(sources: list[TableInput], spec: DatasetSpec, known: set[str]) -> list[RawTable]:
    """Read files in which each line is the items of one basket, as tables with one row for each item.

    Each basket becomes a user. Its id is its position among the baskets of all the files, counted from 1.
    """
    tables, n_baskets = [], 0
    for source in sources:
        if isinstance(source, Path) and file_kind(source) == "text":
            name, items = str(source), _split_cells(_text_lines(source, spec, known).explode())
        else:
            table = read_table(source, spec, known, "dataset")
            name, items = table.name, _items_in(table, table.names)
        positions, lines = pd.factorize(items.index)
        tables.append(_as_table(name, positions + n_baskets + 1, items, "any items"))
        n_baskets += len(lines)
    return tables


def are_sorted_by_id(table: RawTable) -> bool:
    """Return whether every line of a table from `read_lists` has its items sorted by id, as numbers or as text."""
    same_line = table.frame.index[1:] == table.frame.index[:-1]
    if table.names != ["user", "item"] or same_line.sum() < _FEWEST_SORTED_PAIRS:
        return False
    as_written, items = pd.factorize(table.frame["item"], sort=True)
    as_numbers = pd.to_numeric(items, errors="coerce").to_numpy(float, na_value=np.nan)[as_written]
    return any((np.diff(values)[same_line] > 0).all() for values in (as_written, as_numbers))


def _text_lines(path: Path, spec: DatasetSpec, known: set[str]) -> pd.Series:
    """Return the values on each line of a text file, indexed by the line's number. A header is left out."""
    rows = checked_rows(path, *read_text(path, spec, known, "dataset", ragged=True), "dataset")
    lines = pd.Series({number: row for number, row in enumerate(rows, start=1) if any(row)}, dtype=object)
    if above := _lines_above(lines):
        logger.info(f"{path}: the lists start in row {lines.index[above]}. What stands above them is not read.")
        lines = lines.iloc[above:]
    if len(lines) and (_is_header(lines.iloc[0], spec, known) if spec.header is None else spec.header):
        return lines.iloc[1:]
    return lines


def _lines_above(lines: pd.Series) -> int:
    """Count the lines above the first list: Excel's `sep=;`, comments, or a title that an empty line sets apart."""
    first = lines.head(SAMPLE_ROWS)
    notes = first.map(lambda cells: re.match(r"sep=|#(?: |$)", cells[0]) is not None).to_numpy(bool)
    if notes.any() and not notes.all():
        return int(notes.argmin())
    # If other empty lines follow, they are more likely empty baskets.
    before_empty_lines = np.flatnonzero(np.diff(first.index) > 1).tolist()
    return int(before_empty_lines == [0] and len(first) > 2 and not any(first.iloc[0][1:]))


def _is_header(cells: list[str], spec: DatasetSpec, known: set[str]) -> bool:
    """Return whether the first line holds names, such as `user,items` or, above baskets, `Item 1,Item 2`."""
    if spec.layout == "lists":
        return plain(cells[0]) in known
    numbered = [re.fullmatch(r"(.*?)(?:s|[0-9]+)", plain(cell)) for cell in cells if cell]
    names = {name[1] if name else None for name in numbered}
    return len(names) == 1 and names <= USUAL_NAMES["item"][1]


def _items_in(table: RawTable, columns: list[str]) -> pd.Series:
    """Return the items in the table's column of lists or, if it has none, in the `columns`, row by row."""
    if lists := list_columns(table):
        return as_text(table.frame[lists[0]].astype(object).explode()).dropna()
    return _split_cells(table.frame[columns].astype(object).stack().droplevel(1))


def _split_cells(cells: pd.Series) -> pd.Series:
    """Return the items in the cells as text. If each line has a single cell, that cell holds all the line's items."""
    cells = as_text(cells).dropna()
    if cells.empty or not cells.index.is_unique:
        return cells
    if cells.str.fullmatch(r"""(?s)\[\s*(?:['"].*)?\]""").all():
        return as_text(cells.map(_quoted_items).explode()).dropna()
    cells = cells.str.replace(r"(?s)^\[(.*)\]$", r"\1", regex=True)
    # Titles hold spaces, so spaces separate the items only if nothing else does.
    separator = next((mark for mark in _INNER_SEPARATORS if cells.str.contains(mark, regex=False).any()), None)
    return as_text(cells.str.split(separator, regex=False).explode()).dropna()


def _quoted_items(cell: str) -> list[str]:
    """Return the items of a list that is written as in JSON, Python or NumPy, such as `['rye bread', 'tea']`."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    return ["".join(item) for item in re.findall(_QUOTED, cell)]


def _as_table(name: str, users: np.ndarray, items: pd.Series, expected: str) -> RawTable:
    """Pair the users with the items. Without any item, the error says what was `expected` on a line."""
    if items.empty:
        raise UserError(f"No line of {name} has {expected}. Check dataset.layout and dataset.separator.")
    return RawTable(name, pd.DataFrame({"user": users, "item": items.array}, items.index), "dataset")
