"""Read any supported file, or a DataFrame, as a table. pandas, pyarrow and calamine do the parsing."""

import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_plugins.console import logger
from recsys_plugins.data.database import as_database
from recsys_plugins.data.reading.arrow_files import read_json, read_parquet
from recsys_plugins.data.reading.delimited import read_delimited
from recsys_plugins.data.reading.grid import find_layout, to_table
from recsys_plugins.data.reading.spec import FileFormat, TableInput
from recsys_plugins.data.reading.sql import read_database
from recsys_plugins.data.reading.table import RawTable, distinct_names
from recsys_plugins.data.reading.values import cell_text
from recsys_plugins.data.separators import SAMPLE_ROWS, header_strength
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.inputs import note_file

PARQUET_SUFFIXES = (".parquet", ".pq")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".lz4")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".xz", ".7z", ".rar")
_SHEET_DIGITS = 15  # A spreadsheet stores only this many digits of a number.


def read_table(source: TableInput, file_format: FileFormat, known: set[str], scope: str) -> RawTable:
    """Read delimited text, a spreadsheet, Parquet, JSON, a database or a DataFrame.

    Args:
        source: The path of the file, or the DataFrame.
        file_format: What the user said about how the file is written.
        known: The column names by which a header is recognised, as `header_names` returns them.
        scope: The prefix of the file's settings, such as "dataset.items", which error messages refer to.

    Returns:
        The table, with cells that have not been checked yet.
    """
    if database := as_database(source):
        return read_database(database, file_format, scope)
    if not isinstance(source, Path):
        return _from_frame("The DataFrame", source, file_format, scope)
    kind = file_kind(source)
    try:
        if kind == "text":
            return read_delimited(source, file_format, known, scope)
        if kind == "a spreadsheet":
            return _read_sheet(source, file_format, known, scope)
        return _from_frame(
            str(source),
            read_parquet(source) if kind == "Parquet" else read_json(source, file_format),
            file_format,
            scope,
        )
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{source} cannot be read as {kind}: {error}") from None


def matching_files(sources: list[TableInput]) -> Iterator[TableInput]:
    """Yield each source once, and replace a pattern with the files that match it.

    Numbers in the files' names are sorted by value, so `day2` comes before `day10`.
    """
    seen: set[Path] = set()
    for source in sources:
        if not isinstance(source, Path):
            yield source
            continue
        # Escape brackets, because they are more often part of a folder's name than of a pattern.
        names = glob(str(source).replace("[", "[[]"), recursive=True) if is_pattern(source) else [str(source)]  # noqa: PTH207
        if not names:
            raise UserError(f"No file matches {source}.")
        for path in map(Path, sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))):
            if path.resolve() not in seen:
                seen.add(path.resolve())
                yield path


def is_pattern(path: Path) -> bool:
    """Return whether `path` has a wildcard and is not the name of an existing file."""
    return bool({"*", "?"} & set(str(path))) and not path.exists()


def is_parquet(path: Path) -> bool:
    """Return whether `path` is a Parquet file, or a folder with the parts of one, such as `part-0.parquet`."""
    if path.suffix.lower() in PARQUET_SUFFIXES or not path.is_dir():
        return path.suffix.lower() in PARQUET_SUFFIXES
    names = [entry.name for entry in path.iterdir() if not entry.name.startswith((".", "_"))]
    part = r"\w+=.*|(part|data)?(?=.*[0-9])[-_.0-9a-f]+(snappy\.|gz\.|zstd\.)?parquet"
    return all(re.fullmatch(part, name) for name in names) and any(path.rglob("*.parquet"))


def file_kind(path: Path) -> str:
    """Return the kind of file at `path`, in the words that error messages use for it."""
    if not path.exists():
        raise UserError(f"There is no file {path}.")
    note_file(path)
    if is_parquet(path):
        return "Parquet"
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name one of the files in it, or several with a pattern such as *.csv.")
    if path.name.lower().endswith(_ARCHIVE_SUFFIXES):
        raise UserError(f"{path} is an archive. Unpack it, and name the folder or file that it holds.")
    if path.suffix.lower() in SHEET_SUFFIXES:
        return "a spreadsheet"
    try:
        with pa.input_stream(path) as file:
            start = file.read(64)
    except OSError as error:
        packed = " If it is not compressed, take the ending off its name." if path.suffix in COMPRESSED_SUFFIXES else ""
        raise UserError(f"{path} cannot be read: {error}.{packed}") from None
    is_json = {suffix.lower() for suffix in path.suffixes[-2:]} & {*JSON_SUFFIXES} or re.match(rb"\W*{\s*['\"]", start)
    return "JSON" if is_json else "text"


def _from_frame(name: str, frame: pd.DataFrame, file_format: FileFormat, scope: str) -> RawTable:
    """Wrap a DataFrame as a table. Named index levels become columns, and rows are numbered from 1."""
    frame = frame.reset_index(level=[level for level in frame.index.names if level and level not in frame.columns])
    header = list(frame.columns) != list(range(frame.shape[1]))
    names = [str(column) if header else "" for column in frame.columns]
    frame = frame.set_axis(distinct_names(names), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return RawTable(name, frame, scope, file_format.decimal, header)


def _read_sheet(path: Path, file_format: FileFormat, known: set[str], scope: str) -> RawTable:
    """Read the sheet that the user named or, without a name, the only sheet that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            if file_format.sheet is not None and file_format.sheet not in book.sheet_names:
                raise unknown(f"sheet of {path}", file_format.sheet, book.sheet_names)
            sheets = {
                name: [list(map(_sheet_text, row)) for row in rows]
                for name in ([file_format.sheet] if file_format.sheet else book.sheet_names)
                if (rows := book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False))
            }
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a spreadsheet: {error}.") from None
    if len(sheets) > 1:
        tables = [name for name, rows in sheets.items() if max(header_strength(rows[:SAMPLE_ROWS], known)) >= 2]
        if len(tables) != 1:
            raise UserError(f"{path} has the sheets {', '.join(sheets)}. Choose one with --set {scope}.sheet=NAME.")
        logger.info(f"{path}: reading the sheet '{tables[0]}' only.")
        sheets = {tables[0]: sheets[tables[0]]}
    cells = next(iter(sheets.values()), [])
    layout = find_layout(str(path), cells[:SAMPLE_ROWS], file_format, known)
    return to_table(str(path), pd.DataFrame(cells, dtype="str"), layout, file_format, scope)


def _sheet_text(cell: Any) -> str:
    """Return a spreadsheet's cell as text.

    A number that is too long to have been stored exactly is written with an exponent, so that it is refused as an id.
    """
    rounded = isinstance(cell, int | float) and abs(cell) >= 10**_SHEET_DIGITS
    return np.format_float_scientific(cell, trim="0") if rounded else cell_text(cell).strip()
