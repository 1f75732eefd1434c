"""Write many users' lists to a table of a database."""

from collections.abc import Iterable

import pyarrow as pa
import sqlalchemy as sa

from recsys_plugins.data.database import Database, are_list_columns, column_names, locate_table
from recsys_plugins.errors import UserError
from recsys_plugins.workflows.outputs import require_not_input_table

_ROWS_IN_A_BATCH = 10_000
_SQL_TYPES = {pa.string(): sa.Text, pa.int32(): sa.Integer, pa.float32(): sa.Double}


def write_list_table(blocks: Iterable[pa.Table], schema: pa.Schema, database: Database, name: str) -> int:
    """Replace the rows of the table `name` in one transaction, and return the number of new rows.

    A missing table is created. An existing one is emptied and not dropped, so that it keeps its indexes, permissions
    and views, and its readers see the old lists until the new ones are complete.
    """
    rows = 0
    with database.transaction(writing=True) as connection:
        inspector = sa.inspect(connection)
        place, name = locate_table(inspector, name)
        require_not_input_table(database, name)
        columns = (sa.Column(field.name, _SQL_TYPES[field.type], quote=True) for field in schema)
        table = sa.Table(name, sa.MetaData(), *columns, schema=place, quote=True)
        if inspector.has_table(name, place):
            _empty(connection, table, database)
        else:
            table.create(connection)
        for block in blocks:
            rows += len(block)
            for batch in block.to_batches(_ROWS_IN_A_BATCH):
                if len(batch):
                    connection.execute(table.insert(), batch.to_pylist())
    return rows


def _empty(connection: sa.Connection, table: sa.Table, database: Database) -> None:
    """Delete the rows of an existing table of lists. Raise a UserError if it is any other table, or a view."""
    inspector = sa.inspect(connection)
    present = column_names(inspector, table.name, table.schema)
    if not are_list_columns(present) or table.name in inspector.get_view_names(table.schema):
        raise UserError(
            f"'{table.name}' in {database} is not a table of lists, so it is not replaced. Its columns are "
            f"{', '.join(present)}. Name another with --table."
        )
    quoted = connection.dialect.identifier_preparer.format_table(table)
    if connection.dialect.name == "postgresql":
        # Otherwise two commands at once would both leave their rows. This lock lets others read.
        connection.exec_driver_sql(f"LOCK TABLE {quoted} IN EXCLUSIVE MODE")
    if "title" in table.columns and "title" not in present:
        connection.exec_driver_sql(f"ALTER TABLE {quoted} ADD title TEXT")
    connection.execute(table.delete())
