"""Read a database's table, or the result of a query, as the text that a CSV file of the same rows would hold."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from recsys_plugins.data.database import Database, are_list_columns, column_names, locate_table
from recsys_plugins.data.reading.spec import FileFormat
from recsys_plugins.data.reading.table import RawTable, distinct_names
from recsys_plugins.data.reading.values import cell_text
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.inputs import current_inputs, note_file

if TYPE_CHECKING:
    from sqlalchemy import Inspector

_BLOCK_ROWS = 20_000  # Fetching in blocks limits how many cells are Python objects at once.
_EXACT_FLOATS_BELOW = 2.0**53
_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_ONE_SELECT = re.compile(r"[\s(]*(?:select|with)\b[^;]*+[;\s]*", re.IGNORECASE)


def read_database(database: Database, file_format: FileFormat, scope: str) -> RawTable:
    """Read the `table` or the `query` of `file_format`. Without either, read the database's only table."""
    import sqlalchemy as sa

    query = file_format.query
    if query and file_format.table:
        raise UserError(f"Give {scope}.table or {scope}.query, not both.")
    # The transaction is read-only too, but a second statement could end it.
    if query and not _ONE_SELECT.fullmatch(_QUOTED_OR_COMMENT.sub(" ", query)):
        raise UserError(f"{scope}.query must be one SELECT statement, since reading never changes a database.")
    with database.transaction() as connection:
        options = {"stream_results": True, "max_row_buffer": _BLOCK_ROWS}
        if query:
            # Without parameters, a % or a colon in the query is an ordinary character.
            result = connection.exec_driver_sql(query, execution_options=options | {"no_parameters": True})
            name, read_from = f"The query on {database}", query
        else:
            schema, read_from = _choose_table(sa.inspect(connection), database, file_format.table, scope)
            table = sa.Table(read_from, sa.MetaData(), schema=schema, quote=True)
            result = connection.execute(sa.select(sa.text("*")).select_from(table), execution_options=options)
            name = f"{database} (table {read_from})"
        names = distinct_names(list(result.keys()))
        blocks = [_as_frame(rows, names, file_format.decimal or ".") for rows in result.partitions(_BLOCK_ROWS)]
    current_inputs().tables.add((database.identity, read_from))
    if isinstance(database.location, Path):
        note_file(database.location)
    frame = pd.concat(blocks) if blocks else pd.DataFrame(columns=names, dtype="str")
    return RawTable(name, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), scope, file_format.decimal)


def _choose_table(inspector: "Inspector", database: Database, name: str | None, scope: str) -> tuple[str | None, str]:
    """Return the schema and the name of the table or view to read."""
    tables = [*inspector.get_table_names(), *inspector.get_view_names()]
    if name:
        schema, table = locate_table(inspector, name)
        if not inspector.has_table(table, schema):
            raise unknown(f"table of {database}:", name, tables)
        return schema, table
    # Lists that were written beside a log do not count, or the command that read the log would stop working.
    others = (table for table in tables if not are_list_columns(column_names(inspector, table)))
    first, second = next(others, None), next(others, None)
    if first is None or second is not None:
        held = f"the tables {', '.join(sorted(tables)[:40])}" if tables else "no table"
        raise UserError(f"{database} has {held}. Choose with --set {scope}.table=NAME or --set '{scope}.query=SQL'.")
    return None, first


def _as_frame(rows: Sequence[Any], names: list[str], decimal_mark: str) -> pd.DataFrame:
    """Convert rows to text, because pandas would round long ids beside a NULL, and a SQLite column can mix types."""
    columns = {}
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        kinds = set(map(type, cells))
        if list in kinds:  # An array stays a list, as it does in Parquet.
            columns[name] = pd.Series(cells, dtype=object)
        elif kinds <= {str, int}:
            columns[name] = pd.Series(list(map(str, cells)), dtype="str").str.strip()
        else:
            columns[name] = pd.Series([_text(cell, decimal_mark) for cell in cells], dtype="str").str.strip()
    return pd.DataFrame(columns)


def _text(cell: Any, decimal_mark: str) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float | Decimal):
        # A float this large has lost digits. It is written with an exponent, so that it is refused as an id.
        rounded = isinstance(cell, float) and abs(cell) >= _EXACT_FLOATS_BELOW
        return (f"{cell:.16e}" if rounded else cell_text(cell)).replace(".", decimal_mark)
    return cell_text(bytes(cell)) if isinstance(cell, bytes | memoryview) else str(cell)
