from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins import UserError
from recsys_plugins.data.loading import load_data
from tests.databases.sql import execute, store
from tests.helpers import clustered_events

EVENTS = clustered_events(users=20)
CSV = """user_id,item_id,rating,created_at
9007199254740993,007,4.5,2024-03-31 00:30:00+00:00
9007199254740992,7,,2024-03-31 03:30:00.25+02:00
,7,1.125,2024-01-01 12:00:00-05:00
12,A b,3,2024-01-01 12:00:00-05:00
12,,2,2024-01-02 12:00:00+05:30
"""


def refusal(source, **settings):
    with pytest.raises(UserError) as caught:
        load_data(source, settings)
    return str(caught.value)


def test_a_table_and_a_query_give_what_a_csv_file_gives(url):
    cells = (line.split(",") for line in CSV.splitlines()[1:])
    values = ", ".join("(" + ", ".join(f"'{cell}'" if cell else "NULL" for cell in row) + ")" for row in cells)
    columns = "user_id BIGINT, item_id TEXT, rating NUMERIC(6, 3), created_at TIMESTAMPTZ"
    execute(url, f"CREATE TABLE orders ({columns})", f"INSERT INTO orders VALUES {values}")
    Path("orders.csv").write_text(CSV)
    expected = load_data("orders.csv", {})
    assert expected.events["user_id"].tolist() == ["9007199254740993", "9007199254740992", "12"]
    query = "-- all; of them\nWITH o AS (SELECT * FROM orders) SELECT * FROM o WHERE 'a :b;' LIKE 'a%';"
    for settings in ({}, {"table": "Orders"}, {"query": query}, {"decimal": ","} if "postgres" in url else {}):
        data = load_data(url, settings)
        pd.testing.assert_frame_equal(data.events, expected.events)
        assert data.dropped == expected.dropped == {"no user": 1, "no item": 1}


def test_a_sqlite_file_is_known_by_its_content_and_may_mix_types():
    rows = "(1, 'a'), ('1', 2.0), ('x', 2)"
    execute("sqlite:///shop.db", "CREATE TABLE t (user_id, item_id)", f"INSERT INTO t VALUES {rows}")
    path = Path("shop.db").rename("my shop #1 100%.backup")
    assert load_data(path, {}).events.astype(str).to_numpy().tolist() == [["1", "a"], ["1", "2"], ["x", "2"]]
    execute("sqlite:///big.db", "CREATE TABLE t (user_id, item_id)", "INSERT INTO t VALUES (1e17, 'a')")
    assert "lost digits" in refusal("big.db")


@pytest.mark.parametrize("source", ["shop.db", "sqlite:///shop.db", "sqlite:///new/shop?mode=rwc&uri=true"])
def test_a_missing_sqlite_file_is_not_created(source):
    assert "There is no SQLite file" in refusal(source, table="orders")
    assert list(Path().iterdir()) == []


def test_names_are_never_sql_and_reading_never_writes(url):
    odd = 'Order "lines"; DROP TABLE orders -- 5% :a.b'
    store(url, "orders", EVENTS)
    execute(url, 'CREATE VIEW "{}" AS SELECT * FROM orders'.format(odd.replace('"', '""')))
    assert len(load_data(url, {"table": odd}).events) == len(EVENTS)
    assert "Unknown table" in refusal(url, table="orders; DELETE FROM orders")
    assert "Did you mean 'orders'" in refusal(url, table="order")
    assert "dataset.table=NAME" in refusal(url)
    assert "not both" in refusal(url, table="orders", query="SELECT 1")
    assert "no rows" in refusal(url, query="SELECT * FROM orders WHERE 1 = 0")
    for query in [
        "DELETE FROM orders RETURNING *",
        "SELECT * FROM orders; COMMIT; DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM orders RETURNING *",
        "VACUUM INTO 'copy.db'",
    ]:
        refusal(url, query=query)
    assert execute(url, "SELECT count(*) FROM orders") == [(len(EVENTS),)]
    assert not Path("copy.db").exists()


def test_a_function_in_a_query_cannot_write_and_a_schema_can_be_named(postgres):
    store(postgres, "orders", EVENTS)
    execute(postgres, "CREATE SEQUENCE n", "CREATE SCHEMA sales", "ALTER TABLE orders SET SCHEMA sales")
    assert "read-only" in refusal(postgres, query="SELECT *, nextval('n') FROM sales.orders")
    assert len(load_data(postgres.replace("postgresql", "postgres"), {"table": "sales.orders"}).events) == len(EVENTS)


def test_a_dataset_yaml_names_a_database_and_a_table_of_features():
    Path("shop").mkdir()
    store("sqlite:///shop/shop.db", "orders", EVENTS)
    store("sqlite:///shop/shop.db", "products", pd.DataFrame({"item_id": ["i1", "i2"], "name": ["Tea", None]}))
    Path("shop/dataset.yaml").write_text("interactions: sqlite:///shop.db\ntable: orders\nitems: {table: products}")
    assert load_data("shop", {}).items.frame["name"].dropna().to_dict() == {"i1": "Tea"}
    assert len(load_data("shop", {"query": "SELECT * FROM orders LIMIT 30"}).events) == 30


def test_a_mistaken_source_is_explained():
    EVENTS.to_csv("orders.csv")
    assert "dataset.query is for a database" in refusal("orders.csv", query="SELECT 1")
    assert "knows no database 'nothing'" in refusal("nothing://127.0.0.1/shop")
    assert "sqlite:///FILE" in refusal("sqlite://shop.db")
    Path("cut.db").write_bytes(b"SQLite format 3\0 and no more")
    assert "cut.db could not be read" in refusal("cut.db")
