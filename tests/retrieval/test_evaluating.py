"""`recsys evaluate` grades bundles on later events."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from scipy import stats

import recsys_plugins as rp
from tests.helpers import purchases, recsys
from tests.retrieval.shop import visits

CUT = "2024-02-15"
LOG = pd.concat([purchases(users=60), purchases(users=66, items=64, baskets=1, seed=1)], ignore_index=True)
LOG = LOG.assign(rating=[1.0, 4.0, 5.0] * (len(LOG) // 3))
EARLIER = LOG[LOG["timestamp"] < CUT]


def hits(bundle, later):
    lists = rp.Bundle(bundle).recommend_all(later["user_id"].unique(), k=5)
    found = later.merge(lists, how="left", on=["user_id", "item_id"])
    return found["rank"].notna().groupby(found["user_id"]).any().astype(float)


@pytest.mark.parametrize("settings", [{}, {"protocol.repeats": True, "protocol.min_rating": 3}])
def test_the_figures_are_those_of_a_split_by_time_at_the_same_cut(settings):
    rp.export(rp.fit("CosineCF", EARLIER, protocol="time", settings=settings), "bundle")
    runs = rp.run(["CosineCF", "Pop"], LOG, "time", settings | {"protocol.test_from": CUT}).runs
    for later in (LOG, LOG[LOG["timestamp"] >= CUT]):
        evaluation = rp.evaluate("bundle", later)
        assert evaluation.users == len(runs[0].split.stage("test").evaluated)
        assert evaluation.targets == runs[0].split.stage("test").targets.nnz
        assert [grade.model for grade in evaluation.results] == ["CosineCF", "Pop"]
    assert evaluation.to_frame()["ndcg@10"].tolist() == pytest.approx(
        [r.record.test["ndcg@10"] for r in runs], abs=0.01
    )


def test_bundles_meet_the_same_events_after_the_newest_ends():
    for name, events in {"old": LOG[LOG["timestamp"] < "2024-02-01"], "new": EARLIER}.items():
        rp.export(rp.fit("BuyAgain", events, protocol="next-basket"), name)
    LOG.to_csv("log.csv", index=False)
    command = ["evaluate", "old", "new", "--dataset", "log.csv", "--metric", "hit@5", "--baseline", "old"]
    document = recsys(*command, "--json").json
    old, new = (hits(name, LOG[LOG["timestamp"] >= CUT]) for name in ("old", "new"))
    assert [result["model"] for result in document["results"]] == ["old", "new", "Pop"]
    assert [result["test"]["hit@5"] for result in document["results"][:2]] == pytest.approx([old.mean(), new.mean()])
    interval = stats.ttest_rel(new, old).confidence_interval()
    assert document["results"][1]["difference"]["ci"] == pytest.approx(list(interval))
    assert "old: its data ends earlier" in recsys(*command).stdout


def test_a_table_is_read_as_the_bundles_data_was_but_without_its_end():
    log = LOG.rename(columns={"user_id": "who"}).assign(kind=["sale", "sale", "test"] * (len(LOG) // 3))
    filters = {"kind": {"one_of": ["sale"]}, "timestamp": {"max": "2024-02-14"}}
    settings = {"dataset.columns.user": "who", "dataset.filters": filters}
    rp.export(rp.run("Pop", EARLIER).runs[0], "plain")
    rp.export(rp.fit("Pop", log, protocol="next-basket", settings=settings), "bundle")
    sales = log[(log["timestamp"] >= CUT) & (log["kind"] == "sale")]
    assert rp.evaluate("bundle", log).targets == len(sales.drop_duplicates(["who", "item_id"]))
    assert "protocol.repeats=True" in rp.evaluate(["bundle", "plain"], log).notes[0]


def test_data_that_cannot_be_graded_is_refused():
    rp.export(rp.fit("Pop", EARLIER), "bundle")
    mistakes = {
        "no event after 2024-02-14": EARLIER,
        "has no times": LOG.drop(columns="timestamp"),
        "another kind of time": LOG.assign(timestamp=LOG["timestamp"].dt.day_of_year),
        "knows none of the later items": LOG.assign(item_id=LOG["item_id"].str.upper()),
        "had before": EARLIER.assign(timestamp=EARLIER["timestamp"] + pd.Timedelta(days=100)),
    }
    for message, later in mistakes.items():
        with pytest.raises(rp.UserError, match=message):
            rp.evaluate("bundle", later)
    rp.export(rp.fit("Pop", EARLIER.drop(columns="timestamp")), "timeless")
    with pytest.raises(rp.UserError, match="does not record when its data ends"):
        rp.evaluate("timeless", LOG)


def test_each_later_click_is_graded_from_its_session_so_far():
    log = visits(200)
    rp.export(rp.fit("Transitions", log[:600], protocol="next-click"), "bundle")
    bundle, popular, found = rp.Bundle("bundle"), log[:600]["item_id"].mode()[0], []
    for _, session in log[600:].groupby("user_id"):
        items = session["item_id"].tolist()
        for place in range(1, len(items)):
            listed = bundle.for_visitor(items[:place], k=1)["items"][0]["item_id"]
            found.append([listed == str(items[place]), popular == items[place]])
    evaluation = rp.evaluate("bundle", log, metric="hit@1")
    assert (evaluation.users, evaluation.targets) == (50, 150)
    assert evaluation.to_frame()["hit@1"].tolist() == pytest.approx(pd.DataFrame(found).mean().tolist())


def test_only_target_events_are_graded_and_a_returned_purchase_is_none():
    log = LOG.drop(columns="rating").assign(event=["view", "view", "purchase"] * (len(LOG) // 3), quantity=1)
    log = pd.concat(
        [log, log[2::15].assign(quantity=-1, timestamp=lambda rows: rows["timestamp"] + pd.Timedelta("1h"))]
    )
    settings = {"protocol.target_events": "purchase"}
    rp.export(rp.fit("Pop", log[log["timestamp"] < CUT], protocol="time", settings=settings), "bundle")
    (saved,) = rp.run("Pop", log, "time", settings | {"protocol.test_from": CUT}).runs
    assert rp.evaluate("bundle", log).targets == saved.split.stage("test").targets.nnz


def test_a_databases_table_is_remembered():
    with closing(sqlite3.connect("shop.db")) as database:
        for name in ("orders", "archive"):
            EARLIER.to_sql(name, database, index=False)
        rp.export(rp.run("Pop", "shop.db", settings={"dataset.table": "orders"}).runs[0], "bundle")
        LOG.to_sql("orders", database, index=False, if_exists="replace")
    expected = rp.evaluate("bundle", LOG).results
    for settings in ({}, {"dataset.query": "SELECT * FROM orders"}):
        assert rp.evaluate("bundle", "shop.db", settings).results == expected
