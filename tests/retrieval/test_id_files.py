"""Files of user or item ids are read whole, or refused."""

from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins import UserError
from recsys_plugins.core.ids import Ids
from recsys_plugins.retrieval.id_files import read_ids

KNOWN = Ids(pd.Index(["A1", "B2", "C3", "Video"], dtype=object))


def read(text, side="item"):
    Path("ids.csv").write_bytes(text.encode())
    return read_ids(Path("ids.csv"), side, KNOWN)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "::"])
@pytest.mark.parametrize(
    ("side", "name"), [("item", "StockCode"), ("item", "sku"), ("item", "id"), ("user", "visitorid"), ("user", "uid")]
)
def test_the_columns_and_separators_are_those_of_datasets(side, name, separator):
    table = f"note,{name}\nsold out,A1\n,new\nlate,B2\n".replace(",", separator)
    assert read(table, side) == read(f"{name}\nA1\nnew\nB2\n", side) == ["A1", "new", "B2"]


def test_of_two_usual_columns_the_one_with_known_ids_is_read():
    assert read("product_id,sku\n901,A1\n902,B2\n") == ["A1", "B2"]
    pd.DataFrame({"title": ["Tea", "Jam"], "StockCode": ["A1", "B2"]}).to_parquet("ids.parquet")
    assert read_ids(Path("ids.parquet"), "item", KNOWN) == ["A1", "B2"]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("A1\nVideo\nB2\n", ["A1", "Video", "B2"]),
        ("A1,,\nB2,,\n,,\n", ["A1", "B2"]),
        ("A1\rB2\r", ["A1", "B2"]),
        ('sku,note\nA1,"two\nlines, really"\nB2,12" pan\n', ["A1", "B2"]),
        ("Z9\n", ["Z9"]),
        ("sku,note\n", []),
        ("", []),
    ],
)
def test_sound_files_are_read_whole(text, ids):
    assert read(text) == ids


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('A1\n"B2\nC3\n', "line 2 has a stray quote"),
        ('"A1\nB2\nC3"\n', "stray quote"),
        ('A1\nB2"\nC3\n', "stray quote"),
        ('sku,note\nA1,"Weird\nB2,x\n', "line 2 has a stray quote"),
        ('sku,note\nA1,"Weird\nB2,x\nC3,Vinyl 12"\n', "line 2 has a stray quote"),
        ("note,sku\nTea, green,A1\nJam,B2\n", "line 2 has 3 values"),
        ("note,sku\nTea,A1\nJa", "line 3 has 1 values"),
        ("A1\nB2,C3\n", "several values"),
        ("<!DOCTYPE html>\n<html>\n<title>\nItem\n</title>\n</html>\n", "web page"),
        ("A1\n<html><body>502 Bad Gateway</body></html>\n", "web page"),
        ('{"error": "expired"}', "JSON"),
        ("upstream connect error", "does not look like an id"),
        ("Forbidden\n", "does not look like an id"),
    ],
)
def test_a_damaged_file_is_never_a_shorter_list(text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)
