from os.path import normpath
from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins.data.reading.spec import DatasetSpec, read_dataset_yaml
from recsys_plugins.settings import parse_assignments, validate
from tests.helpers import ROOT, clustered_events, pairs, split_of


def test_every_row_left_out_is_counted_once_under_its_reason(load):
    content = """invoice,user,item,rating,quantity,country
1,a,x,5,1,UK
2,,x,unreadable,1,UK
3,a,,5,1,UK
invoice,user,item,rating,quantity,country
C4,a,y,5,-1,UK
5,a,y,5,-1,UK
6,a,y,5,900,UK
7,a,y,5,1,FR
8,a,test,5,1,UK
9,a,y,2,1,UK
10,a,z,,1,UK
"""
    filters = {
        "Invoice": {"not_starting_with": "C"},
        "quantity": {"min": "1", "max": "99"},
        "country": {"one_of": "UK,IE"},
        "item": {"none_of": "test"},
    }
    data = load(content, filters=filters, min_rating="3")
    assert data.events["item_id"].tolist() == ["x", "z"]
    reasons = ["no user", "no item", "repeated header", "invoice starts with C", "quantity below 1"]
    reasons += ["quantity above 99", "country is not UK or IE", "item is test", "rating below 3"]
    assert data.dropped == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize("seed", range(3))
def test_minimum_activity_counts_different_partners_and_holds_for_all_that_is_left(load, seed):
    events = clustered_events(users=30, items=40, per_user=4, seed=seed)
    events = pd.concat([events, events[:40]])
    left = set(zip(events["user_id"], events["item_id"], strict=True))
    while weak := {(u, i) for u, i in left if sum(u == v for v, _ in left) < 3 or sum(i == j for _, j in left) < 3}:
        left -= weak
    data = load(events, min_user_interactions=3, min_item_interactions=3)
    assert left
    assert set(zip(data.events["user_id"], data.events["item_id"], strict=True)) == left
    assert len(data.events) + sum(data.dropped.values()) == len(events)


@pytest.mark.parametrize(
    "setting",
    ["user_counts=[2,3]", "user_counts=[2,inf)", "filters.rating.within=[4,5]", "filters.rating.within=[4,4];[5,5]"],
)
def test_an_interval_needs_no_quotes(rows, setting):
    kept = rows("user,item,rating\na,x,4\na,y,5\nb,x,3\n", **parse_assignments([setting]))
    assert kept == [["a", "x", 4], ["a", "y", 5]]


def test_event_names_become_ratings(rows, refusal):
    content = "user,item,event_type\na,w,View\na,x,cart\na,y,purchase\na,z,like\n"
    assert [row[2] for row in rows(content)] == [1, 2, 3, 4]
    content += "b,z,share\n"
    assert rows(content)[0] == ["a", "w", "View"]
    assert "row 6, column 'event_type': 'share'" in refusal(content, event_weights__like="9")
    assert [row[2] for row in rows(content, event_weights={"share": "5", "view": 0.5})] == [0.5, 2, 3, 4, 5]
    assert rows("user,item,action,rating\na,b,view,5\n") == [["a", "b", 5, "view"]]


def test_features_of_every_kind_from_a_yaml_in_another_folder(write, load, capsys):
    write("shop/events.csv", "Kunde,Ware\n007,a\n7,b\n7,c\n")
    products = (
        "id;name;kind;tags;price\na;Cafe\u0301;NA;x|y;1,5\nb;;tool;;\nb;Saw;;y;\nunsold;Hat;;;free\nTotal;;;;1,5\n"
    )
    write("shop/products.csv", products)
    write("shop/customers.csv", "Kunde,age\n007,30\n")
    yaml = """interactions: events.csv
columns: {user: Kunde, item: Ware}
items: {file: products.csv, text: [name], categorical: [kind], multi_valued: {tags: "|"}, numeric: [price]}
users: {file: customers.csv, numeric: [age]}
"""
    data = load(write("shop/dataset.yaml", yaml))
    assert (data.name, len(data.events)) == ("shop", 3)
    items = "item_id,name,kind,tags,price\na,Café,NA,x|y,1.5\nb,Saw,tool,y,\nunsold,Hat,,,\n"
    assert data.items.frame.to_csv() == items
    assert data.users.frame["age"].to_dict() == {"007": 30}
    assert "describes 2 of 3 items" in capsys.readouterr().err
    assert list(load(Path("shop"), items__numeric=[], users=None).items.frame) == ["name", "kind", "tags"]


def test_features_from_the_interactions_own_table_and_from_a_dataframe(load):
    content = "user,item,name\na,x,\nb,x,Mug\n"
    assert load(content, items__text="name").items.frame["name"].to_dict() == {"x": "Mug"}
    films = pd.DataFrame({"item": ["x"], "genres": [["Drama", "War"]]})
    items = load(content, items={"file": films, "multi_valued": {"genres": "|"}}).items
    assert items.features[0].values == ["Drama", "War"]


def test_a_split_and_negatives_made_elsewhere_are_kept(write, load):
    write("train.csv", "u,i\na,1\na,2\nb,3\nb,4\n")
    write("valid.csv", "i;u\n3;a\n")
    write("test.csv", "u,i\nb,1\n")
    write("negatives.csv", "user,item\nb,2\n")
    yaml = "{interactions: train.csv, valid: valid.csv, test: test.csv, candidates: negatives.csv, "
    split = split_of(load(write("given.yml", yaml + "columns: {user: u, item: i}}")))
    assert (pairs(split, "valid"), pairs(split, "test")) == ({("a", "3")}, {("b", "1")})
    assert split.item_ids.text(split.negatives["test"]["item"]) == ["2"]


def test_the_files_of_a_split_must_write_times_alike(write, load, refusal):
    train = "user,item,time\na,b,1700000000\n"
    for time in ("1700000001000", "2024-01-01"):
        assert "differently" in refusal(train, test=write("test.csv", f"user,item,time\na,c,{time}\n"))
    assert "timestamp" not in load(train, test=write("test.csv", "user,item\na,c\n")).events


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("interaction: events.csv", "Did you mean 'interactions'"),
        ("interactions: {a: b}", "must be the path of a file"),
        ("interactions: gone.csv", "no file gone.csv"),
        ("interactions: events.csv\nvalid: events.csv", "no 'test'"),
        ("interactions: events.csv\nmin_rating: 3", "needs ratings"),
        ("interactions: events.csv\nevent_weights: {view: 1}", "dataset.columns.event"),
        ("interactions: events.csv\nitems: {txt: name}", "Did you mean 'text'"),
        ("interactions: events.csv\nitems: {text: name}", "no column 'name'"),
        ("interactions: events.csv\nfilters: {colour: {min: 1}}", "no column 'colour'"),
    ],
)
def test_a_mistake_in_the_yaml_is_named(write, refusal, yaml, cause):
    write("events.csv", "user,item\na,b\n")
    assert cause in refusal(write("d.yaml", yaml))


@pytest.mark.parametrize("path", sorted((ROOT / "configs/datasets").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_yamls_are_valid_and_point_into_the_dataset_folder(path):
    spec = validate(DatasetSpec, read_dataset_yaml(path), "dataset")
    # Not resolved, since a dataset may be a link to another disk.
    assert Path(normpath(spec.interactions[0])).is_relative_to(ROOT / "dataset")
