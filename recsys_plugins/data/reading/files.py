"""Any supported file, or a DataFrame, as a table."""

import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recsys_plugins.console import say
from recsys_plugins.data.reading.delimited import delimited_rows
from recsys_plugins.data.reading.grid import ROWS, SAMPLE_ROWS, header_strength, table_from_rows
from recsys_plugins.data.reading.names import plain
from recsys_plugins.data.reading.spec import Format
from recsys_plugins.data.reading.table import Table, distinct_names
from recsys_plugins.data.reading.values import as_text, cell_text
from recsys_plugins.errors import UserError, unknown

PARQUET_SUFFIXES = (".parquet", ".pq")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".xz", ".7z", ".rar")


def read_table(source: Path | pd.DataFrame, form: Format, known: set[str], scope: str) -> Table:
    """`known` are column names that mark a header, and `scope` is where messages send the user for settings."""
    if isinstance(source, pd.DataFrame):
        return _from_frame("The DataFrame", source, form, scope)
    if not source.exists():
        raise UserError(f"There is no file {source}.")
    suffix = source.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return _from_frame(str(source), _read_parquet(source), form, scope)
    if source.is_dir():
        raise UserError(f"{source} is a folder. Name one of the files in it.")
    if suffix in _ARCHIVE_SUFFIXES or source.name.lower().endswith(".tar.gz"):
        raise UserError(f"{source} is an archive. Unpack it, and name the folder or file that it holds.")
    if suffix in (".json", ".jsonl"):
        raise UserError(f"{source} is JSON. Save it as CSV or Parquet, or pass it from Python as a DataFrame.")
    rows = _sheet_rows if suffix in SHEET_SUFFIXES else delimited_rows
    return table_from_rows(str(source), rows(source, form, known, scope), form, known, scope)


def matching_files(sources: list[Path | pd.DataFrame]) -> Iterator[Path | pd.DataFrame]:
    """Each source once, with a pattern replaced by the files that match it: `day2` first, then `day10`."""
    seen = set()
    for source in sources:
        if isinstance(source, pd.DataFrame):
            yield source
            continue
        paths = [source]
        if is_pattern(source):
            # Brackets are more often part of a folder's name than of a pattern.
            found = glob(str(source).replace("[", "[[]"), recursive=True)  # noqa: PTH207
            paths = [
                Path(name) for name in sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
            ]
        if not paths:
            raise UserError(f"No file matches {source}.")
        yield from (path for path in paths if path.resolve() not in seen)
        seen.update(path.resolve() for path in paths)


def is_pattern(path: Path) -> bool:
    return bool({"*", "?"} & set(str(path))) and not path.exists()


def read_lists(source: Path | pd.DataFrame, form: Format, known: set[str]) -> Table:
    """A user and then their items in each row, as one row for each item. The rows keep their lines' numbers."""
    if isinstance(source, Path) and _is_delimited(source):
        lines = pd.Series(
            pd.arrays.ArrowExtensionArray(pa.chunked_array(delimited_rows(source, form, known, "dataset"), ROWS))
        )
        lines.index += 1
        name, users, items = str(source), as_text(lines[lines.list.len() > 0].list[0]), lines.list[1:].explode()
        if form.header or (form.header is None and len(users.dropna()) and plain(users.dropna().iloc[0]) in known):
            items = items.drop(users.first_valid_index())
    else:
        table = read_table(source, form, known, "dataset")
        name, users = table.name, table.frame.iloc[:, 0]
        items = table.frame.iloc[:, 1:].astype(object).stack().droplevel(1).explode()
    items = as_text(items).dropna()
    if items.index.is_unique:  # all of a user's items stand in one cell
        items = as_text(items.str.strip("[]").str.split(r"[,|\s]+", regex=True).explode()).dropna()
    return Table(
        name, pd.DataFrame({"user": users.loc[items.index].array, "item": items.array}, items.index), "dataset"
    )


def _is_delimited(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in (
        *PARQUET_SUFFIXES,
        *SHEET_SUFFIXES,
        *_ARCHIVE_SUFFIXES,
        ".json",
        ".jsonl",
    )


def _from_frame(name: str, frame: pd.DataFrame, form: Format, scope: str) -> Table:
    frame = frame.reset_index(level=[level for level in frame.index.names if level and level not in frame.columns])
    header = list(frame.columns) != list(range(frame.shape[1]))
    names = [str(column) if header else "" for column in frame.columns]
    frame = frame.set_axis(distinct_names(names), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(name, frame, scope, form.decimal, header)


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        # Arrow's own types, or long integer ids with a gap among them would be rounded to floats.
        return pq.read_table(path).to_pandas(
            types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None
        )
    except pa.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None


def _sheet_rows(path: Path, form: Format, known: set[str], scope: str) -> Iterator[pa.ListArray]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            if form.sheet is not None and form.sheet not in book.sheet_names:
                raise unknown(f"sheet of {path}", form.sheet, book.sheet_names)
            sheets = {
                name: [list(map(cell_text, row)) for row in rows]
                for name in ([form.sheet] if form.sheet else book.sheet_names)
                if (rows := book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False))
            }
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a spreadsheet: {error}.") from None
    if len(sheets) > 1:
        tables = [name for name, rows in sheets.items() if max(header_strength(rows[:SAMPLE_ROWS], known)) >= 2]
        if len(tables) != 1:
            raise UserError(f"{path} has the sheets {', '.join(sheets)}. Choose one with --set {scope}.sheet=NAME.")
        say(f"{path}: reading the sheet '{tables[0]}' only.")
        sheets = {tables[0]: sheets[tables[0]]}
    return (pa.array(rows, ROWS) for rows in sheets.values())
