"""`export --dataset`: the evaluated settings on newer data."""

from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins import Bundle, export, run, run_fixed_shares
from recsys_plugins.errors import UserError
from tests.helpers import clustered_events, recsys
from tests.retrieval.shop import ids

OLD = clustered_events().assign(kind="sale")
WEEK = pd.DataFrame({"user_id": ["new"] * 3 + ["u1"], "item_id": ["i0", "i3", "fresh", "returned"], "rating": 5.0})
WEEK = WEEK.assign(timestamp=range(1_700_100_000, 1_700_100_004), kind=["sale"] * 3 + ["return"])
DATASET = """
interactions: logs/old.csv
filters: {kind: {one_of: [sale]}}
items: {file: items.csv, categorical: [shelf]}
"""


@pytest.fixture
def experiment():
    Path("logs").mkdir()
    OLD.to_csv("logs/old.csv", index=False)
    WEEK.to_csv("logs/week.csv", index=False)
    pd.DataFrame({"item_id": ["i0", "i1", "fresh"], "shelf": ["a", "b", "b"]}).to_csv("items.csv", index=False)
    Path("shop.yaml").write_text(DATASET)
    return run(["CosineCF", "Pop"], "shop.yaml", settings={"CosineCF.k": 3}).experiment


def test_a_hybrid_is_trained_on_newer_files_as_it_was_evaluated(experiment):
    hybrid, saved = run_fixed_shares(experiment, {"CosineCF": 2, "Pop": 1}).runs[-1], sorted(Path("saved").rglob("*"))
    summary = recsys("export", hybrid.model, "--dataset", "logs/*.csv", "--to", "bundle", "--json").json
    assert (summary["users"], summary["interactions"]) == (61, len(OLD) + 3)
    assert (summary["first_event"], summary["last_event"]) == ("2023-11-14T22:13:20", "2023-11-16T02:00:02")
    assert sorted(Path("saved").rglob("*")) == saved

    Path("all.yaml").write_text(DATASET.replace("old", "*"))
    again = run(["CosineCF", "Pop"], "all.yaml", settings={"CosineCF.k": 3}, out="again").experiment
    export(run_fixed_shares(again, {"CosineCF": 2, "Pop": 1}).runs[-1], "evaluated")
    bundle = Bundle("bundle")
    pd.testing.assert_frame_equal(bundle.recommend_all(), Bundle("evaluated").recommend_all())
    assert set(ids(bundle.for_visitor(where={"shelf": "b"}))) == {"i1", "fresh"}


@pytest.mark.parametrize(
    ("newer", "options", "message"),
    [
        (OLD.rename(columns={"user_id": "item_id", "item_id": "user_id"}), [], "probably another dataset"),
        (OLD.drop(columns="rating"), [], "had ratings"),
        (OLD, ["--no-refit"], "Give one of them"),
        (OLD, ["--set", "CosineCF.k=5"], "keeps the evaluated settings"),
    ],
)
def test_likely_mistakes_are_refused(experiment, newer, options, message):
    newer.to_csv("newer.csv", index=False)
    no_features = ["--set", "dataset.items=null"] * ("another" in message)
    outcome = recsys("export", "CosineCF", "--dataset", "newer.csv", "--to", "bundle", *options, *no_features)
    assert outcome.code == 1 and message in outcome.stderr and not Path("bundle").exists()


def test_filters_are_not_lost_with_the_yaml_that_held_them(experiment):
    Path("shop.yaml").unlink()
    outcome = recsys("export", "Pop", "--dataset", "logs/*.csv", "--to", "bundle")
    assert outcome.code == 1 and "shop.yaml" in outcome.stderr


LINES = OLD.drop(columns=["rating", "kind"]).assign(Description="The " + OLD["item_id"], Quantity=1)


def test_titles_that_nobody_asked_for_may_be_missing_or_renamed():
    evaluated = run("Pop", LINES).runs[0]
    renamed = LINES.drop(columns="Description").assign(ProductName="A " + LINES["item_id"])
    for newer, article in [(LINES.drop(columns="Description"), "The"), (renamed, "A")]:
        export(evaluated, "bundle", dataset=newer)
        first = Bundle("bundle").for_visitor()["items"][0]
        assert first["title"] == f"{article} {first['item_id']}"


def test_returns_do_not_become_purchases_when_their_column_is_lost():
    lines = LINES.assign(Quantity=LINES["Quantity"].mask(LINES.index < 5, -1))
    evaluated, newer = run("Pop", lines).runs[0], lines.rename(columns={"Quantity": "Menge"})
    with pytest.raises(UserError, match="had 5 returns"):
        export(evaluated, "bundle", dataset=newer)
    for column, rows in {"Menge": len(lines) - 5, "none": len(lines)}.items():
        settings = {"dataset.columns.quantity": column}
        assert export(evaluated, "bundle", dataset=newer, settings=settings).interactions == rows
