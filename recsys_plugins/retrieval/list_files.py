"""Write many users' lists to one Parquet or CSV file."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv
import pyarrow.parquet as pq

from recsys_plugins.data.database import are_list_columns
from recsys_plugins.errors import UserError
from recsys_plugins.storage import FORMULA_START, atomic_file
from recsys_plugins.workflows.outputs import columns_in, require_not_input

_ROWS_IN_A_GROUP = 2**18


def require_list_file(path: Path) -> None:
    """Raise a UserError unless `path` can be the name of a Parquet or CSV file."""
    if path.suffix.lower() not in (".parquet", ".csv") or path.is_dir():
        raise UserError(f"Lists are written to a file that ends in .parquet or .csv, but {path} is not such a file.")


def _require_replaceable(path: Path) -> None:
    """Raise a UserError if `path` is an input, or holds any table other than lists.

    The content is checked too, because a bundle or a DataFrame does not say which files its data came from.
    """
    require_not_input(path)
    if (names := columns_in(path)) and not are_list_columns(names):
        raise UserError(f"{path} holds a table that is not lists, so it is not replaced. Name another with --to.")


def write_lists(blocks: Iterable[pa.Table], schema: pa.Schema, path: Path) -> int:
    """Write the tables in `blocks` to one file, and return the number of rows. A failure leaves `path` unchanged."""
    require_list_file(path)
    _require_replaceable(path)
    is_csv, rows, buffered = path.suffix.lower() == ".csv", 0, [schema.empty_table()]
    with atomic_file(path) as draft, (pa_csv.CSVWriter if is_csv else pq.ParquetWriter)(str(draft), schema) as writer:
        for block in blocks:
            rows += len(block)
            buffered.append(_escape_formulas(block) if is_csv else block)
            if sum(map(len, buffered)) >= _ROWS_IN_A_GROUP:  # Parquet is slow to read in many small groups.
                writer.write_table(pa.concat_tables(buffered))
                del buffered[1:]
        writer.write_table(pa.concat_tables(buffered))
    return rows


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    columns = [
        pc.replace_substring_regex(column, f"({FORMULA_START})", r"'\1") if column.type == pa.string() else column
        for column in table.columns
    ]
    return pa.table(columns, schema=table.schema)
