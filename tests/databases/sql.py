"""Ways to fill and inspect a database that do not use the product."""

import sqlalchemy as sa

SECRET = "hunter2xyz"
PASSWORD = f"{SECRET}@ /:{SECRET}"


def execute(url, *statements):
    """Run the statements, and return the rows of the last."""
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        return list(map(tuple, result)) if result.returns_rows else None


def store(url, table, frame):
    frame.to_sql(table, sa.create_engine(url, poolclass=sa.NullPool), index=False, if_exists="append")
