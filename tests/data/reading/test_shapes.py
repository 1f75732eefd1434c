"""The shapes of public datasets and exports: each is read rightly, or refused with its real cause."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = [(f"u{n % 12}", f"i{n * 7 % 23}", n % 5 + 1, 1_500_000_000 + n * 86_400) for n in range(60)]
EVENTS = pd.DataFrame(ROWS, columns=["user_id", "item_id", "rating", "timestamp"])
DATES = pd.to_datetime(EVENTS["timestamp"], unit="s")


def without_header(*columns):
    return pd.concat([EVENTS[c] if isinstance(c, str) else c for c in columns], axis=1).to_csv(
        index=False, header=False
    )


@pytest.mark.parametrize("name", ["reviews.jsonl", "reviews.json.gz", "reviews.txt"])
def test_json_lines(write, rows, name):
    reviews = [{"user": {"id": u}, "asin": i, "overall": r, "unixReviewTime": t, "votes": [0]} for u, i, r, t in ROWS]
    content = "\n".join(map(json.dumps, reviews)).encode()
    assert rows(write(name, gzip.compress(content) if name.endswith("gz") else content)) == list(map(list, ROWS))


def test_a_folder_of_parquet_parts_is_one_table_but_named_tables_are_not(rows, refusal):
    EVENTS.to_parquet("by_rating", partition_cols=["rating"])
    assert sorted(rows(Path("by_rating"))) == sorted(map(list, ROWS))
    pd.DataFrame({"user": ["007", "7"], "item": "a"}).to_parquet("run=1/by_user", partition_cols=["user"])
    assert rows(Path("run=1/by_user")) == [["007", "a"], ["7", "a"]]
    for folder, names in {"parts": ["part-0.snappy", "part-1.snappy"], "split": ["1_train", "2_test"]}.items():
        Path(folder).mkdir()
        Path(folder, "_SUCCESS").touch()
        for name, half in zip(names, (EVENTS[:30], EVENTS[30:]), strict=True):
            half.to_parquet(f"{folder}/{name}.parquet")
    assert rows(Path("parts")) == list(map(list, ROWS))
    assert "several tables" in refusal(Path("split"))
    Path("parts/_delta_log").mkdir()
    assert "deleted rows" in refusal(Path("parts"))


def test_ids_stored_as_bytes_and_decimals(rows):
    items = pa.array([Decimal(1), Decimal(10**28 + 1)], pa.decimal128(38, 9))
    stars = pa.array([Decimal("4.5"), None], pa.decimal128(2, 1))
    pq.write_table(pa.table({"user": [b"u0", b"\xff\x00"], "item": items, "stars": stars}), "a.parquet")
    first, second = rows(Path("a.parquet"))
    assert (first, second[:2]) == (["u0", "1", 4.5], ["ff00", str(10**28 + 1)])


def test_a_sheet_that_has_lost_the_digits_of_its_ids(rows, refusal):
    pd.DataFrame({"user": [10**15 - 1], "item": [1234567890123456789], "sku": "a"}).to_excel("a.xlsx", index=False)
    assert "lost digits" in refusal(Path("a.xlsx"), columns__item="item")
    assert rows(Path("a.xlsx")) == [["9" * 15, "a"]]


def test_na_is_no_id_among_numbers_only(load):
    data = load("user,item\nNA,NA\n7,NA\nnull,a\n8,a\n")
    assert (data.events.to_numpy().tolist(), data.dropped) == ([["7", "NA"], ["8", "a"]], {"no user": 2})


def test_ids_that_differ_only_in_unicode_composition_are_one(write, load):
    items = write("items.csv", "item,name\nCafe\u0301,Coffee\n")
    data = load("user,item\na,Caf\u00e9\nb,Cafe\u0301\n", items=items)
    assert list(data.events["item_id"].cat.categories) == list(data.items.frame.index) == ["Caf\u00e9"]


@pytest.mark.parametrize(
    ("second", "holds"),
    [(DATES, "times"), ("timestamp", "times"), ("rating", "like ratings"), (EVENTS["rating"] + 0.25, "decimals")],
)
def test_a_guess_by_position_stands_only_where_the_values_fit(rows, refusal, second, holds):
    content = without_header("user_id", second, "item_id")
    message = refusal(content)
    assert holds in message
    assert all(part in message for part in ("u2", "i14", "--set dataset.columns.item=N"))
    assert [row[:2] for row in rows(content, columns__item=3)] == [list(row[:2]) for row in ROWS]


def test_a_row_number_is_no_user_and_a_date_is_no_item(refusal):
    assert "different value in every row" in refusal(without_header(pd.Series(range(60)), "user_id", "item_id"))
    assert "holds times" in refusal(EVENTS.assign(item_id=DATES))


def test_a_choice_by_position_is_printed_with_values(load, capsys):
    load(without_header("item_id", "user_id"))
    assert "user = column 1 (i0, i7, i14), item = column 2 (u0, u1, u2)" in capsys.readouterr().err


def test_the_only_column_of_dates_is_the_time_unless_it_describes_the_user_or_item(load, capsys):
    pairs = EVENTS[["user_id", "item_id"]]
    born, released = (DATES.groupby(pairs[owner]).transform("first") for owner in pairs)
    log = pairs.assign(born=born, released=released, returned=DATES.mask(EVENTS["rating"] > 2))
    assert "timestamp" not in load(log.to_csv(index=False)).events
    assert load(log.assign(seen=DATES).to_csv(index=False)).events["timestamp"].tolist() == DATES.tolist()
    assert "time = 'seen' (2017-07-14" in capsys.readouterr().err
    assert "timestamp" not in load(log.assign(seen=DATES, sent=DATES)).events


MATRIX = pd.DataFrame([[user, *(user * item % 7 - 2.5 for item in range(20))] for user in range(9)])
REFUSED = {
    "blocks": ("1:\n17,1,2018-03-23\n18,5,2017-09-29\n2:\n17,4,2018-01-27\n", "row 1 (and 1 more), column '1': '1:'"),
    "lists": ("1 20 12 9 5 6\n2 17 15\n3 23 2 24\n4 6 8 2 4\n", "dataset.layout=lists"),
    "few lists": ("1 20 12\n2 17 15\n3 23 2 24\n", "dataset.layout=lists"),
    "lists under a header": ("user,item\n1,20,12\n", "dataset.layout=lists"),
    "matrix": (MATRIX.to_csv(index=False, header=False), "user-by-item matrix"),
    "matrix with names": (MATRIX.add_prefix("film ").rename(columns={"film 0": "user"}), "user-by-item matrix"),
    "sparse matrix": (EVENTS.pivot_table("rating", "user_id", "item_id").to_csv(), "user-by-item matrix"),
    "order lines": ("order_id,product_id\n1,36\n", "join the two on 'order_id' first"),
    "JSON array with a stray entry": ('[{"user": 1, "item": 2}, 3]', "entry 2 of its array is not an object"),
    "JSON array cut short": ('[{"user": 1, "item": 2},', "not valid JSON"),
    "baskets": ("tea,jam,bread\nmilk\njam,tea\ntea,milk\n", "dataset.layout=baskets"),
    "JSON in another encoding": (b'{"user": "\xe9", "item": 2}', "UTF8"),
    "rows' own ids": (EVENTS.assign(item_id=range(60)), "has a different item"),
    "every pair": (pd.DataFrame({"user": n // 10, "item": n % 10} for n in range(60)), "every one of the 10 items"),
}


@pytest.mark.parametrize(("source", "cause"), REFUSED.values(), ids=REFUSED)
def test_another_shape_is_refused_with_its_cause_and_no_word_of_quotes(refusal, source, cause):
    message = refusal(source)
    assert cause in message
    assert "quote" not in message


def test_implausible_data_can_be_insisted_on(rows):
    assert len(rows(REFUSED["every pair"][0], check_plausibility=False)) == 60


@pytest.mark.parametrize("last", ['u1,i1,"Tea" for two\n', 'u1,i1,"Weird\nu2,i3,Vinyl 12"', 'u1,i1,"open\n'])
def test_a_stray_quote_far_down_is_found(refusal, last):
    assert "row 302: a value that opens with a quote" in refusal("user,item,note\n" + 'u1,i2,"x"\n' * 300 + last)


@pytest.mark.parametrize("extra", [1, 5])
def test_a_row_with_too_many_values_far_down_is_found(refusal, extra):
    assert f"row 302: {3 + extra} values" in refusal("user,item,note\n" + "a,b,c\n" * 300 + "a,b,c" + ",d" * extra)


def test_a_folder_is_joined_on_the_interactions_name_for_the_id(write, load, refusal):
    write("books/ratings.csv", "user_id,book_id\n1,20\n")
    write("books/books.csv", "isbn,book_id,title\n5001,20,Tea\n")
    assert load(Path("books")).items.frame["title"].to_dict() == {"20": "Tea"}
    items = write("items.csv", "product,product_id,name\nTea,20,Green\n")
    assert load("user,product\n1,20\n", items=items).items.frame["name"].to_dict() == {"20": "Green"}
    write("orders/orders.csv", "order_id,user_id\n1,1\n")
    write("orders/lines.csv", "order_id,product_id\n1,1\n")
    assert "join them first" in refusal(Path("orders"))
