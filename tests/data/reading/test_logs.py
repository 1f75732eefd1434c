"""Logs as shops and services keep them: several files, baskets, dates, labels and events."""

from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins.data.loading import load_data
from tests.helpers import pairs, split_of

LISTS = {
    "spaces": "a 3 1 2\n\nb 2 4\nc\na 4\n",
    "commas and a header": "user,items\na,3,1,2\nb,2,4,\na,4\n",
    "items in one cell": "a\t3 1 2\nb\t2 4\na\t4\n",
    "written as Python does": 'user_id,history\na,"[3, 1, 2]"\nb,"[2, 4]"\na,[4]\n',
    "real lists": pd.DataFrame({"who": ["a", "b", "c", "a"], "what": [[3, 1, 2], [2, 4], [], [4]]}),
}


@pytest.mark.parametrize("source", LISTS.values(), ids=LISTS)
def test_the_place_in_a_users_list_is_their_order_of_events(load, rows, source):
    expected = [["a", "3", 1], ["a", "1", 2], ["a", "2", 3], ["b", "2", 1], ["b", "4", 2], ["a", "4", 4]]
    assert rows(source, layout="lists") == expected
    split = split_of(load(source, layout="lists"))
    assert (pairs(split, "valid"), pairs(split, "test")) == ({("a", "2")}, {("a", "4"), ("b", "4")})


def test_several_files_are_one_log_in_the_order_of_their_numbers(write, load, refusal):
    write("logs [new]/day10.csv", "item;user;name\nz;1;Zip\n")
    write("logs [new]/day2.csv", "user,item,name\n1.0,y,Yam\n,y,Yam\n2.0,x,Axe\n")
    write("logs [new]/day3.csv", "user,item,name\n")
    expected = [["1", "y"], ["2", "x"], ["1", "z"]]
    data = load_data("logs [new]/*.csv", {"items": {"text": ["name"]}})
    assert (data.name, data.events.to_numpy().tolist(), data.dropped) == ("logs [new]", expected, {"no user": 1})
    assert data.items.frame["name"].to_dict() == {"x": "Axe", "y": "Yam", "z": "Zip"}
    listed = write("logs [new]/both.yaml", "interactions: [day2.csv, 'day*.csv']")
    assert load(listed).events.to_numpy().tolist() == expected
    assert "No file matches" in refusal(Path("logs [new]/*.tsv"))


def test_events_are_weighed_alike_in_all_files(write, load):
    write("a.csv", "visitorid,itemid,event\n1,x,view\n1,y,addtocart\n")
    write("b.csv", "visitorid,itemid,event\n1,z,transaction\n")
    data = load(Path("*.csv"))
    assert data.events["rating"].tolist() == [1, 2, 3]
    assert data.event_weights == {"view": 1, "addtocart": 2, "transaction": 3}
    assert load(Path("*.csv"), event_weights__purchase=9).events["rating"].tolist() == [1, 2, 9]
    write("c.csv", "visitorid,itemid,event\n2,z,share\n")
    data = load(Path("*.csv"))
    assert (list(data.events), data.event_weights) == (["user_id", "item_id", "event"], {})


@pytest.mark.parametrize("name", ["InvoiceNo", "order_id", "Basket", "transaction_id"])
def test_baskets(load, name):
    content = f"user,item,{name},visit\na,x,007,p\na,y,007,q\na,z,,q\n"
    baskets = load(content).events["basket"]
    assert (baskets.dtype, baskets.cat.codes.tolist(), list(baskets.cat.categories)) == (
        "category",
        [0, 0, -1],
        ["007"],
    )
    assert load(content, columns__basket="visit").events["basket"].tolist() == ["p", "q", "q"]
    assert "basket" not in load(content, columns__basket="none").events


def test_an_id_for_each_row_is_no_basket(load):
    assert "basket" not in load("user,item,transaction_id\na,x,1\na,y,2\n").events


def test_damaged_baskets_stop_the_run_only_if_they_were_asked_for(load, refusal):
    content = "user,item,order_id\na,x,1.23457E+12\n"
    assert "basket" not in load(content).events
    assert "lost digits" in refusal(content, columns__basket="order_id")


@pytest.mark.parametrize(
    "written",
    [
        lambda time: time.isoformat(),
        lambda time: time.strftime("%d/%m/%Y %H:%M"),
        lambda time: time.value // 10**9,
        lambda time: time.value // 10**6,
        lambda time: time.strftime("%Y%m%d"),
    ],
)
def test_filters_take_dates_and_keep_the_last_day_whole(load, written):
    times = pd.to_datetime(["2011-10-31 23:59", "2011-11-01 00:00", "2011-11-30 23:59", "2011-12-01 00:00"])
    content = "user,item,paid\n" + "".join(f"a,{n},{written(time)}\n" for n, time in enumerate(times)) + "a,unpaid,\n"
    data = load(content, filters__paid={"min": date(2011, 11, 1), "max": "2011-11-30"})
    assert data.events["item_id"].tolist() == ["1", "2", "unpaid"]
    assert data.dropped == {"paid before 2011-11-01": 1, "paid after 2011-11-30": 1}


def test_a_bound_may_have_a_time_of_day_and_needs_a_column_of_dates(rows, refusal):
    content = "user,item,time,n\na,x,2011-11-01 09:00,1\na,y,2011-11-01 11:00,2\n"
    assert [row[1] for row in rows(content, filters__time__max="2011-11-01T12:00+02:00")] == ["x"]
    assert "holds no dates" in refusal(content, filters__n__min="2011-11-01")
    assert "a date such as" in refusal(content, filters__time__min="01/11/2011")
    assert "both be dates" in refusal(content, filters__time={"min": 1, "max": "2011-11-01"})


@pytest.mark.parametrize("name", ["rating", "label:float", "clicked"])
def test_a_column_of_0_and_1_says_whether_it_happened(load, name):
    content = f"user,item,{name}\na,x,0\na,y,1\nb,x,1.0\nb,y,0\n"
    data = load(content, min_rating=1 if name == "rating" else None)
    assert data.events.to_numpy().tolist() == [["a", "y"], ["b", "x"]]
    assert list(data.dropped.values()) == [2]
    # Hiding these pairs from the lists would tell every model the answers.
    assert data.low_rated.empty
    assert len(load(content, columns__label="none").events) == 4


def test_other_labels_and_ratings_are_left_alone(load, refusal):
    content = "user,item,label,rating\na,x,EMI,0\na,y,0,0.5\na,z,1,1\n"
    assert load(content).events["rating"].tolist() == [0, 0.5, 1]
    assert "row 2, column 'label': 'EMI' is no label" in refusal(content, columns__label="label")


def test_a_column_of_counts_is_offered_as_the_weight(rows, capsys):
    assert rows("user,item,plays\na,x,7\n") == [["a", "x"]]
    assert "--set dataset.columns.rating=plays" in capsys.readouterr().err
