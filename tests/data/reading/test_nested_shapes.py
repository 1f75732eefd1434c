"""Lists, baskets, nested events, JSON arrays and folders whose schema changes."""

import json
from datetime import date, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys_plugins.core.ids import Ids

TITLES = {"u1": ["rye bread", "rice", "green tea"], "u2": ["green tea"], "u3": ["Bob's oat milk", "rice"]}


@pytest.mark.parametrize(
    "line",
    [
        lambda user, items: ",".join([user, *items]),
        lambda user, items: "\t".join([user, *items]),
        lambda user, items: f"{user}\t{', '.join(items)}",
        lambda user, items: f"{user},{'|'.join(items)}",
        lambda user, items: f"{user},{';'.join(items)}",
        lambda user, items: f'{user},"{", ".join(items)}"',
        lambda user, items: f"{user}\t{items}",
        lambda user, items: f"{user}\t{json.dumps(items)}",
        lambda user, items: json.dumps({"user": user, "country": "NZ", "items": items}),
    ],
)
def test_titles_in_lists_keep_their_spaces(rows, line):
    content = "\n".join(line(user, items) for user, items in TITLES.items())
    expected = [[user, item, place] for user, items in TITLES.items() for place, item in enumerate(items, start=1)]
    assert rows(content, layout="lists") == expected


def test_a_space_after_the_user_and_commas_between_the_items(rows):
    assert [row[:2] for row in rows("7 1,2\n8 2,3\n", layout="lists")] == [
        ["7", "1"],
        ["7", "2"],
        ["8", "2"],
        ["8", "3"],
    ]
    assert [row[0] for row in rows("Ann Lee,tea\nBo Wu,tea\n", layout="lists")] == ["Ann Lee", "Bo Wu"]


@pytest.mark.parametrize(
    "source",
    [
        "green tea,jam\nmilk\n\njam,milk\n",
        "Item 1;Item 2\ngreen tea;jam\nmilk;\njam;milk\n",
        "sep=;\ngreen tea;jam\nmilk\njam;milk\n",
        "# Exported: 2024-02-25\ngreen tea,jam\nmilk\njam,milk\n",
        "Baskets in March\n\ngreen tea,jam\nmilk\njam,milk\n",
        'items\n"green tea,jam"\nmilk\n"jam,milk"\n',
        pd.DataFrame({"items": [["green tea", "jam"], ["milk"], [], ["jam", "milk"]]}),
    ],
)
def test_baskets_without_ids(rows, source):
    expected = [["1", "green tea"], ["1", "jam"], ["2", "milk"], ["3", "jam"], ["3", "milk"]]
    assert rows(source, layout="baskets") == expected


def test_baskets_of_different_files_stay_apart(write, rows, refusal):
    first, _ = write("a.txt", "1 2\n"), write("b.txt", "2 3\n")
    assert [row[0] for row in rows(Path("*.txt"), layout="baskets")] == ["1", "1", "2", "2"]
    assert "without ids" in refusal(first, layout="baskets", test=first)


LONG_ID = 2**60 + 1
SESSIONS = [
    {"session": 0, "events": [{"aid": LONG_ID, "ts": 5, "type": "clicks"}, {"aid": 7, "ts": 9, "type": "orders"}]},
    {"session": 1, "events": []},
    {"session": 2, "events": [{"aid": None, "ts": 2, "type": "clicks"}, {"aid": 7, "ts": 3, "type": "carts"}]},
]


@pytest.mark.parametrize("layout", ["rows", "lists"])
def test_nested_events_become_rows_with_their_times_and_kinds(write, load, layout):
    pq.write_table(pa.Table.from_pylist(SESSIONS), "a.parquet")
    lines, wrapped = "\n".join(map(json.dumps, SESSIONS)), json.dumps({"data": SESSIONS}, indent=1)
    for source in (write("a.jsonl", lines), write("a.json", wrapped), Path("a.parquet"), pd.DataFrame(SESSIONS)):
        data = load(source, layout=layout)
        found = data.events[["user_id", "item_id", "rating", "timestamp"]].astype(object).to_numpy().tolist()
        assert found == [["0", str(LONG_ID), 1, 5], ["0", "7", 3, 9], ["2", "7", 2, 3]]
        assert (data.dropped, data.times_are_positions) == ({"no item": 1}, False)


def test_a_list_of_other_objects_is_not_unpacked_and_other_types_are_no_events(rows):
    review = {"user": "a", "asin": "b", "type": "Book", "similar": [{"asin": "c"}, {"asin": "d"}]}
    assert rows(json.dumps(review)) == [["a", "b"]]


def test_lists_side_by_side_become_columns(rows, refusal):
    table = pd.DataFrame({"user": ["a"], "item_id": [["x", "y"]], "timestamp": [[9, 5]]})
    assert rows(table, layout="lists") == [["a", "x", 9], ["a", "y", 5]]
    assert "row 1: the lists" in refusal(table.assign(timestamp=[[9]]), layout="lists")


@pytest.mark.parametrize("start", ["", "\ufeff\n"])
def test_a_json_array(write, rows, start):
    events = [{"user": {"id": LONG_ID}, "item": "007", "ts": "2024-03-10T10:00:00+01:00"}, {"item": "7"}]
    content = start + json.dumps(events, indent=2)
    assert rows(write("a.json", content)) == [[str(LONG_ID), "007", datetime(2024, 3, 10, 9)]]


@pytest.mark.parametrize("dump", [json.dumps, lambda events: "\n".join(map(json.dumps, events))])
def test_json_ids_may_be_numbers_in_some_rows_and_text_in_others(write, rows, dump):
    events = [{"user": LONG_ID, "item": 71053, "stars": 4.5}, {"user": 2, "item": "85123A", "stars": 3}]
    assert rows(write("a.json", dump(events))) == [[str(LONG_ID), "71053", 4.5], ["2", "85123A", 3]]


@pytest.mark.parametrize("days", [(1, 2), (2, 1)])
def test_the_parts_of_a_parquet_folder_may_differ(rows, days):
    noon = datetime(2024, 1, 2, 12)
    old = {"user": pa.array([1], pa.int8()), "item": [7], "time": [date(2024, 1, 1)]}
    new = {"user": [300] * 3, "item": ["007", "07", "x"], "time": [noon] * 3, "label": [1, 1, 0]}
    for day, columns in zip(days, (old, new), strict=True):
        Path(f"log/day={day}").mkdir(parents=True)
        pq.write_table(pa.table(columns), f"log/day={day}/part-0.parquet")
    assert sorted(rows(Path("log"))) == [["1", "7", datetime(2024, 1, 1)], ["300", "007", noon], ["300", "07", noon]]


def test_invisible_characters_make_no_new_id(load):
    items = load("user,item\na,Rye bread\nb,Rye\u00a0bread\nc,\ufeffRye\u202fbread\u200b\n").events["item_id"]
    assert list(items.cat.categories) == ["Rye bread"]
    assert Ids.shuffled(items).number("Rye\u00a0bread") == 1
