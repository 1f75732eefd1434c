"""Read any supported file, or a DataFrame, as a table. pandas, pyarrow and calamine do the parsing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.json

from recsys_plugins.console import logger
from recsys_plugins.data.names import plain
from recsys_plugins.data.reading.delimited import checked_rows, read_delimited, read_text
from recsys_plugins.data.reading.grid import find_layout, to_table
from recsys_plugins.data.reading.spec import DEFAULT_ENCODING, FileFormat
from recsys_plugins.data.reading.table import RawTable, distinct_names
from recsys_plugins.data.reading.values import as_text, cell_text
from recsys_plugins.data.separators import SAMPLE_ROWS, header_strength
from recsys_plugins.errors import UserError, unknown

PARQUET_SUFFIXES = (".parquet", ".pq")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".lz4")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".xz", ".7z", ".rar")
_SHEET_DIGITS = 15  # A spreadsheet stores only this many digits of a number.


def read_table(source: Path | pd.DataFrame, file_format: FileFormat, known: set[str], scope: str) -> RawTable:
    """Read delimited text, a spreadsheet, Parquet, JSON Lines or a DataFrame.

    Args:
        source: The path of the file, or the DataFrame.
        file_format: What the user said about how the file is written.
        known: The column names by which a header is recognised, as `header_names` returns them.
        scope: The prefix of the file's settings, such as "dataset.items", which error messages refer to.

    Returns:
        The table, with cells that have not been checked yet.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame("The DataFrame", source, file_format, scope)
    kind = _file_kind(source)
    try:
        if kind == "text":
            return read_delimited(source, file_format, known, scope)
        if kind == "a spreadsheet":
            return _read_sheet(source, file_format, known, scope)
        return _from_frame(
            str(source),
            _read_parquet(source) if kind == "Parquet" else _read_json(source, file_format),
            file_format,
            scope,
        )
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{source} cannot be read as {kind}: {error}") from None


def read_lists(source: Path | pd.DataFrame, file_format: FileFormat, known: set[str]) -> RawTable:
    """Read a file in which each line is a user followed by their items, as a table with one row for each item.

    Each row is indexed by the number of the line that it came from.
    """
    if isinstance(source, Path) and _file_kind(source) == "text":
        rows = checked_rows(source, *read_text(source, file_format, known, "dataset"), "dataset")
        lines = pd.Series({number: row for number, row in enumerate(rows, start=1) if any(row)}, dtype=object)
        if len(lines) and (plain(lines.iloc[0][0]) in known if file_format.header is None else file_format.header):
            lines = lines.iloc[1:]
        name, users, items = str(source), lines.str[0], lines.str[1:].explode()
    else:
        table = read_table(source, file_format, known, "dataset")
        name, users = table.name, table.frame.iloc[:, 0]
        items = table.frame.iloc[:, 1:].astype(object).stack().droplevel(1).explode()
    items = as_text(items).dropna()
    if items.index.is_unique:  # Each user has a single cell, so it must hold all their items.
        items = as_text(items.str.split(r"[][,|'\s]+", regex=True).explode()).dropna()
    if items.empty:
        raise UserError(f"No line of {name} has a user and then items. Check dataset.layout and dataset.separator.")
    frame = pd.DataFrame({"user": users.loc[items.index].array, "item": items.array}, items.index)
    return RawTable(name, frame, "dataset")


def matching_files(sources: list[Path | pd.DataFrame]) -> Iterator[Path | pd.DataFrame]:
    """Yield each source once, and replace a pattern with the files that match it.

    Numbers in the files' names are sorted by value, so `day2` comes before `day10`.
    """
    seen: set[Path] = set()
    for source in sources:
        if isinstance(source, pd.DataFrame):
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


def _file_kind(path: Path) -> str:
    """Return the kind of file at `path`, in the words that error messages use for it."""
    if not path.exists():
        raise UserError(f"There is no file {path}.")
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
            start = file.read(16)
    except OSError as error:
        packed = " If it is not compressed, take the ending off its name." if path.suffix in COMPRESSED_SUFFIXES else ""
        raise UserError(f"{path} cannot be read: {error}.{packed}") from None
    is_json = {suffix.lower() for suffix in path.suffixes[-2:]} & {*JSON_SUFFIXES} or re.match(rb"\W*{\s*['\"]", start)
    return "JSON Lines, one object on each line" if is_json else "text"


def _from_frame(name: str, frame: pd.DataFrame, file_format: FileFormat, scope: str) -> RawTable:
    """Wrap a DataFrame as a table. Named index levels become columns, and rows are numbered from 1."""
    frame = frame.reset_index(level=[level for level in frame.index.names if level and level not in frame.columns])
    header = list(frame.columns) != list(range(frame.shape[1]))
    names = [str(column) if header else "" for column in frame.columns]
    frame = frame.set_axis(distinct_names(names), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return RawTable(name, frame, scope, file_format.decimal, header)


def _read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file or a partitioned folder, one column at a time to save memory."""
    if (path / "_delta_log").exists():
        raise UserError(f"{path} is a Delta table, whose files may hold deleted rows. Export it as plain Parquet.")
    plain_files = pa.dataset.dataset(path)
    # Read text as categories, so that each id is stored once. Values in the names of partition folders, such as
    # `user=007`, are read as text too, because they may be ids.
    text = [field.name for field in plain_files.schema if field.type in (pa.string(), pa.large_string(), pa.binary())]
    keys = re.findall(r"([^/=]+)=[^/]*/", "".join(plain_files.files[:1]).removeprefix(path.as_posix()))
    codes = pa.dictionary(pa.int32(), pa.string())
    in_folders = pa.schema((key, codes) for key in keys if key not in plain_files.schema.names)
    files = pa.dataset.dataset(
        path,
        format=pa.dataset.ParquetFileFormat(dictionary_columns=text),
        partitioning=pa.dataset.partitioning(in_folders, flavor="hive", dictionaries="infer"),
    )
    columns = {}
    for name in files.schema.names:
        # The batches are large because each one stores a separate dictionary of ids.
        columns[name] = files.to_table([name], batch_size=1 << 24)[name]
        if columns[name].type == pa.int64():
            with suppress(pa.ArrowInvalid):  # This halves the memory, if the numbers fit.
                columns[name] = columns[name].cast(pa.int32())
        pa.default_memory_pool().release_unused()
    return _to_frame(pa.table(columns, metadata=plain_files.schema.metadata))


def _read_json(path: Path, file_format: FileFormat) -> pd.DataFrame:
    """Read JSON Lines. The fields of a nested object become columns such as `user.id`."""
    with pa.transcoding_input_stream(pa.input_stream(path), file_format.encoding or DEFAULT_ENCODING, "utf-8") as file:
        table = pa.json.read_json(file, pa.json.ReadOptions(block_size=1 << 24))
    table.validate(full=True)  # The parser does not check that the text is valid UTF-8.
    return _to_frame(table.flatten())


def _to_frame(table: pa.Table) -> pd.DataFrame:
    """Convert an Arrow table to a DataFrame without changing any number."""
    # Keep Arrow's types for integers and decimals. With NumPy's, a column of long ids with a missing value would be
    # rounded to floats, and decimals would become Python objects.
    exact = (pa.types.is_integer, pa.types.is_decimal)
    return table.to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if any(test(kind) for test in exact) else None,
        date_as_object=False,
        split_blocks=True,
    )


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
