from collections import Counter

import numpy as np
import pandas as pd
import pytest

import recsys_plugins as rp
from tests.helpers import purchases, recsys
from tests.workflows.made_up import add_run

ITEMS = pd.DataFrame({"item_id": [f"i{n}" for n in range(60)], "aisle": [f"a{n % 6}" for n in range(60)]})
AISLE = dict(ITEMS.to_numpy())
EVERY_AISLE = {"aisle": sorted(set(AISLE.values()))}


def shop(out, models, protocol, events=None, **settings):
    settings = {f"protocol.{key}": value for key, value in settings.items()}
    settings["dataset.items"] = {"file": ITEMS, "categorical": ["aisle"]}
    events = purchases() if events is None else events
    return rp.run(models, events, protocol=protocol, settings=settings, out=out).experiment


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The saved lists rank the whole catalogue, so the lists under any rule follow from them."""
    return shop(tmp_path_factory.mktemp("whole"), ["BuyAgain", "ItemKNN"], "next-basket")


@pytest.fixture(scope="module")
def shallow(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("shallow"), ["BuyAgain", "ItemKNN"], "next-basket", depth=10)


def items_by_user(experiment, *names):
    rows = pd.concat(pd.read_parquet(experiment.path / name) for name in names)
    return {user: list(own["item_id"]) for user, own in rows.groupby("user_id")}


def one_per_aisle(ranked, had):
    counts = Counter()
    return [item for item in ranked if counts.update([AISLE[item]]) or counts[AISLE[item]] == 1]


@pytest.mark.parametrize(
    ("options", "keep"),
    [
        (["--where", "aisle=a1,a2"], lambda ranked, had: [item for item in ranked if AISLE[item] in ("a1", "a2")]),
        (["--max-per", "aisle=1"], one_per_aisle),
        (["--only", "new"], lambda ranked, had: [item for item in ranked if item not in had]),
        (["--only", "known"], lambda ranked, had: [item for item in ranked if item in had]),
    ],
)
def test_a_rule_is_applied_to_the_whole_ranking_and_to_histories_without_the_test_rows(whole, shallow, options, keep):
    targets = items_by_user(whole, "split/test.parquet")
    had = items_by_user(whole, "split/train.parquet", "split/valid.parquet")
    for result in recsys("compare", "--experiment", shallow.path, *options, "--json").json["results"]:
        ranked = items_by_user(whole, whole.run(result["model"]).path / "test_topk.parquet")
        lists = {user: keep(ranked[user], had[user])[:10] for user in targets}
        recall = np.mean([len({*lists[user]} & {*own}) / len({*own}) for user, own in targets.items()])
        ruled = result["with_rules"]
        assert ruled["test"]["recall@10"] == pytest.approx(recall)
        assert ruled["short_lists"] == sum(len(items) < 10 for items in lists.values())
        assert result["test"] == shallow.run(result["model"]).record.test
        assert ruled["change"]["mean"] == pytest.approx(ruled["test"]["ndcg@10"] - result["test"]["ndcg@10"])


@pytest.mark.parametrize(
    ("protocol", "settings"),
    [
        ("next-basket", {}),
        ("time", {"refit": False}),
        ("ncf", {"negatives": 20}),
        ("cold-users", {}),
        ("cold-items", {}),
        ("next-click", {}),
    ],
)
def test_rules_that_exclude_nothing_give_the_saved_figures(protocol, settings):
    events = purchases(users=30)
    if protocol == "next-click":
        events["timestamp"] = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(events.index, "min")
    experiment = shop("saved", ["Trending", "ItemKNN"], protocol, events, **settings)
    rp.run_fixed_shares(experiment, {"Trending": 1, "ItemKNN": 2})
    if protocol == "next-basket":
        rp.run_hybrid(experiment, rp.tune_hybrid(experiment, method="logistic", keep_mix=True).choice)
    caps = {"aisle": 10} if protocol in ("next-basket", "ncf") else None
    for standing in rp.compare(experiment, where=EVERY_AISLE, max_per=caps).standings:
        assert standing.with_rules.test.items() <= standing.test.items(), standing.name


def test_on_noise_the_lists_under_a_rule_score_chance():
    noise = purchases(users=300, baskets=3, loyalty=0)
    experiment = shop("saved", ["BuyAgain"], "next-basket", noise)
    for rules in ({"max_per": {"aisle": 2}}, {"only": "new"}):
        (standing,) = rp.compare(experiment, metric="recall", **rules).standings
        assert standing.with_rules.test["recall@10"] == pytest.approx(10 / 60, abs=0.04)


def test_imported_lists_keep_their_figures_and_mistakes_are_named():
    experiment = shop("saved", ["Pop"], "time")
    add_run(experiment, "Theirs", 3, 0)
    rp.run_fixed_shares(experiment, {"Pop": 1, "Theirs": 1})
    document = recsys("compare", "--where", "aisle=a1,a9", "--json").json
    assert [result["model"] for result in document["results"] if result["with_rules"]] == ["Pop"]
    shown = " ".join(recsys("compare", "--where", "aisle=a1,a9", "--to", "table.csv").stdout.split())
    assert "Theirs: is not graded under the rules" in shown and "'a9'" in shown
    assert pd.read_csv("table.csv")["with_rules.ndcg@10"].count() == 1
    for options, message in [(["--max-per", "isle=1"], "Did you mean 'aisle'"), (["--only", "known"], "repeats")]:
        outcome = recsys("compare", "Theirs", *options)
        assert outcome.code == 1 and message in outcome.stderr
