from pathlib import Path

import pandas as pd
import pytest

import recsys_plugins
from tests.helpers import ROOT, python, recsys

SHOP = ROOT / "examples/shop"


def test_the_figures_match_a_count_by_hand():
    Path("e.csv").write_text("user,item,rating,time\na,x,5,1\na,y,3,2\na,z,,3\na,x,1,4\nb,x,5,5\n,x,5,6\n")
    facts = recsys("data", "--dataset", "e.csv", "--json").json
    assert [facts[key] for key in ("rows_read", "interactions", "users", "items")] == [6, 4, 2, 3]
    assert facts["dropped"] == {"no user": 1, "repeated pair": 1}
    assert facts["sparsity"] == pytest.approx(2 / 6)
    assert facts["per_user"] == {"min": 1, "median": 2, "mean": 2, "max": 3}
    assert (facts["ratings"]["counts"], facts["ratings"]["unrated"]) == ({"3": 1, "5": 2}, 1)
    assert facts["times"] == {"first": 1, "last": 5}
    assert facts["evaluated_users"] == {"valid": 1, "test": 1}
    text = " ".join(recsys("data", "--dataset", "e.csv").stdout.split())
    assert "read 6 dropped: no user 1 dropped: repeated pair 1 kept 4" in text


@pytest.mark.parametrize("protocol", ["loo", "ratio", "ncf", "cold-users", "cold-items"])
def test_data_too_small_to_evaluate_is_still_described(protocol):
    Path("e.csv").write_text("user,item\na,x\n")
    outcome = recsys("data", "--dataset", "e.csv", "--protocol", protocol, "--json")
    assert outcome.json["interactions"] == 1
    assert "cannot be evaluated" in outcome.stderr


def test_when_every_row_is_dropped_the_message_says_why():
    Path("e.csv").write_text("user,item,rating,time\n,x,1,2024-01-01\n")
    outcome = recsys("data", "--dataset", "e.csv", "--set", "dataset.items.text=rating")
    assert outcome.code == 1
    assert "no user" in outcome.stderr


def test_the_shop_and_set():
    facts = recsys("data", "--dataset", SHOP, "--json").json
    assert (facts["users"], facts["items"], facts["evaluated_users"]["test"]) == (10, 24, 10)
    assert facts["features"]["items"] == dict.fromkeys(["name", "category", "tags", "price"], 24)
    views = (pd.read_csv(SHOP / "events.csv")["event"] == "view").sum()
    facts = recsys("data", "--dataset", SHOP, "--set", "dataset.min_rating=2", "--json").json
    assert facts["dropped"] == {"rating below 2": views}


def test_a_dataframe_through_the_python_api_gives_what_the_file_gives():
    from_file = recsys("run", "Pop", "--dataset", SHOP / "events.csv", "--json").json
    results = recsys_plugins.run(["Pop"], dataset=pd.read_csv(SHOP / "events.csv"))
    assert results.to_json()["results"][0]["test"] == from_file["results"][0]["test"]


def test_a_name_that_the_terminal_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    outcome = python("-m", "recsys_plugins", "data", "--dataset", ROOT / "examples/shop", "--set", "dataset.name=Café")
    assert outcome.code == 0, outcome.stderr
    assert outcome.stdout.startswith(r"Caf\xe9")
