from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pyarrow as pa
import pytest

from recsys_plugins import Bundle, UserError
from recsys_plugins.data.database import as_database
from recsys_plugins.retrieval.list_tables import write_list_table
from recsys_plugins.urls import hide_passwords, without_passwords
from tests.databases.sql import PASSWORD, SECRET, execute, store
from tests.helpers import clustered_events, recsys

EVENTS = clustered_events(users=20)
SCHEMA = pa.schema({"user_id": "string", "item_id": "string", "rank": "int32", "score": "float32", "source": "string"})


def lists_of(user, schema=SCHEMA):
    row = {"user_id": user, "item_id": "=1", "rank": 1, "score": 0.5, "source": "model", "title": "Tea"}
    return pa.Table.from_pylist([row], schema)


def test_a_week_from_orders_to_lists(url):
    store(url, "orders", EVENTS)
    store(url, "customers", pd.DataFrame({"user_id": ["u1"]}))
    assert recsys("run", "Pop", "--dataset", url, "--set", "dataset.table=orders").code == 0
    store(url, "orders", EVENTS.head(3).assign(user_id="new", timestamp=EVENTS["timestamp"].max() + 1))
    assert recsys("export", "Pop", "--to", "bundle", "--dataset", url, "--json").json["users"] == 21

    for k in (5, 3):
        written = recsys("recommend", "bundle", "--all", "-k", k, "--to", url, "--table", "lists", "--json").json
    expected = Bundle("bundle").recommend_all(k=3)[["user_id", "item_id", "rank", "score"]]
    assert written["rows"] == 21 * 3
    rows = execute(url, "SELECT user_id, item_id, rank, score FROM lists")
    assert sorted(rows) == sorted(expected.itertuples(index=False, name=None))

    for table, cause in {"orders": "is an input", "ORDERS": "is an input", "customers": "not a table of lists"}.items():
        assert cause in recsys("recommend", "bundle", "--all", "--to", url, "--table", table).stderr
    assert "--table NAME" in recsys("recommend", "bundle", "--all", "--to", url).stderr
    assert execute(url, "SELECT count(*) FROM orders") == [(len(EVENTS) + 3,)]

    pd.read_sql("SELECT * FROM orders", url).to_csv("orders.csv", index=False)
    assert recsys("export", "Pop", "--to", "bundle", "--dataset", "orders.csv", "--json").json["users"] == 21


def test_a_log_with_the_columns_of_lists_is_not_replaced():
    log = EVENTS[["user_id", "item_id"]].assign(rank=1, score=1.0, source="web")
    store("sqlite:///shop.db", "shown", log)
    assert recsys("run", "Pop", "--dataset", "shop.db", "--set", "dataset.query=SELECT * FROM shown").code == 0
    Path("link.db").hardlink_to("shop.db")
    assert "is an input" in recsys("recommend", "Pop", "--all", "--to", "link.db", "--table", "shown").stderr
    assert "an input" in recsys("compare", "--to", "shop.db", "--format", "csv").stderr
    assert execute("sqlite:///shop.db", "SELECT count(*) FROM shown") == [(len(log),)]


def test_a_table_is_replaced_in_one_transaction(url):
    database, name = as_database(url), 'My "lists"; DROP TABLE x -- 5% :a'
    quoted = '"{}"'.format(name.replace('"', '""'))

    def failing(schema, seen_meanwhile=None):
        yield lists_of("half", schema)
        if seen_meanwhile:
            assert execute(url, "SELECT user_id FROM shown") == seen_meanwhile
        raise UserError("stopped")

    with pytest.raises(UserError, match="stopped"):
        write_list_table(failing(SCHEMA), SCHEMA, database, name)
    with pytest.raises(Exception, match=r"no such table|does not exist"):
        execute(url, f"SELECT * FROM {quoted}")

    write_list_table([lists_of("old")], SCHEMA, database, name)
    execute(url, f"CREATE VIEW shown AS SELECT * FROM {quoted}")
    with pytest.raises(UserError, match="stopped"):
        write_list_table(failing(SCHEMA, [("old",)]), SCHEMA, database, name)
    assert execute(url, "SELECT * FROM shown") == [("old", "=1", 1, 0.5, "model")]
    with pytest.raises(UserError, match="not a table of lists"):
        write_list_table([lists_of("new")], SCHEMA, database, "shown")

    titled = SCHEMA.append(pa.field("title", pa.string()))
    write_list_table([lists_of("new", titled)], titled, database, name)
    assert execute(url, f"SELECT user_id, title FROM {quoted}") == [("new", "Tea")]


def test_no_password_is_shown_or_saved(postgres):
    store(postgres, "orders", EVENTS)
    store(postgres, "products", pd.DataFrame({"item_id": ["i1"], "name": ["Tea"]}))
    bare = "postgresql://shop@" + postgres.rpartition("@")[2]
    in_query = f"{bare}?sslmode=disable&password={quote(PASSWORD, safe='')}"
    wrong = bare.replace("shop@", f"shop:{SECRET}@")
    orders = ["--set", "dataset.table=orders"]
    items = ["--set", f"dataset.items={{file: '{in_query}', table: products}}"]
    given = {
        "study.yaml": f"models: [Pop]\ntrials: 0\ndatasets: ['{postgres}', {{dataset: '{wrong}', name: other}}]\n"
        "settings: {dataset.table: orders}",
        "recbole.yaml": f"dataset: '{in_query}'\ndata_path: nowhere\nseed: 1",
        "broken.yaml": f"interactions: {bare}?password={SECRET}: [",
    }
    for name, content in given.items():
        Path(name).write_text(content)

    working = [
        ["run", "Pop", "--dataset", postgres, *orders, *items, "--track", "--json"],
        ["run", "Pop", "--config", "recbole.yaml", *orders],
        ["compare", "--to", "table.md"],
        ["export", "Pop", "--to", "bundle", "--dataset", in_query, "--json"],
        ["recommend", "Pop", "--all", "--to", in_query, "--table", "lists", "--json"],
        ["report", "--to", "report.html"],
    ]
    failing = [
        ["study", "study.yaml", "--to", "study.json"],
        ["data", "--dataset", wrong],
        ["data", "--dataset", wrong.replace(SECRET, f"a@{SECRET}")],
        ["data", "--dataset", wrong.partition("@")[0]],
        ["data", "--dataset", f"{bare}?password=a@{SECRET}"],
        ["data", "--dataset", f"{in_query}&nothing=1"],
        ["data", "--dataset", f"jdbc:{wrong}"],
        ["data", "--dataset", wrong.replace("postgresql", "postgresql+pg8000")],
        ["data", "--dataset", postgres],
        ["data", "--dataset", postgres, "--set", "dataset.query=SELECT nothing"],
        ["data", "--dataset", "broken.yaml"],
        ["data", "--set", f"dataset.min_rating={wrong}"],
        ["data", wrong],
        ["export", "Pop", "--to", wrong],
        ["recommend", "Pop", "--all", "--to", wrong, "--table", "lists"],
        ["run", "Pop", "--dataset", wrong],
    ]
    for arguments in [*working, *failing]:
        outcome = recsys(*arguments)
        assert bool(outcome.code) == (arguments in failing), outcome.stderr
        assert SECRET not in outcome.stdout + outcome.stderr, arguments
    saved = [path for path in Path().rglob("*") if path.name not in given]
    assert {"mlflow.db", "origin.json", "unfinished.json", "report.html"} <= {path.name for path in saved}
    assert [
        path for path in saved if SECRET in str(path) or (path.is_file() and SECRET.encode() in path.read_bytes())
    ] == []
    assert f"--dataset {bare}" in Path("report.html").read_text().replace("&#39;", "")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("postgresql://me:a b/c@d@host:5/db", "postgresql://me@host:5/db"),
        ("postgresql://me@host:5/db?password=a@b&sslmode=require", "postgresql://me@host:5/db?sslmode=require"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Da", "mssql+pyodbc:///"),
        ("sqlite:///C:/a@b.db", "sqlite:///C:/a@b.db"),
    ],
)
def test_a_url_loses_only_its_password(given, kept):
    assert without_passwords(given) == hide_passwords(kept) == kept
