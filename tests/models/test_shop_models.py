"""BuyAgain, Trending and the fallback, against plain calculations."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from recsys_plugins import Experiment, Recommender, UserError
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.workflows.jobs import plan_jobs, split_dataset
from recsys_plugins.workflows.refreshing import newer_split
from recsys_plugins.workflows.saved_models import reopen
from recsys_plugins.workflows.training import train_and_test
from tests.helpers import purchases, split_of

SHOP = purchases()


def run_of(model, split, **settings):
    (job,) = plan_jobs([model], {f"{model}.{key}": value for key, value in settings.items()}, 0)
    return Experiment.create(split).save(train_and_test(split, job))


def faded(rows, half_life):
    return (0.5 ** ((rows["timestamp"].max() - rows["timestamp"]).dt.days / half_life)).groupby(rows["item"]).sum()


@pytest.mark.parametrize("unit", ["dates", "milliseconds", "counter"])
def test_trending_halves_an_events_weight_with_each_half_life(unit):
    dates = SHOP["timestamp"].astype("datetime64[ms]")
    times = {"dates": dates, "milliseconds": dates.astype("int64"), "counter": dates.dt.day_of_year}[unit]
    run = run_of("Trending", split_of(SHOP.assign(timestamp=times), "time", repeats=True), half_life=5)
    model = reopen(run)
    expected = faded(split_of(SHOP, "time", repeats=True).rows(*run.record.trained_on), 5)
    assert np.allclose(model.scores(model.dataset.query(np.array([1])))[0, expected.index], expected, 1e-5)


def test_trending_needs_times():
    with pytest.raises(UserError, match="Trending needs times"):
        run_of("Trending", split_of(SHOP.drop(columns="timestamp")))


@pytest.mark.parametrize("users", [10, 150])
def test_buy_again_matches_a_plain_calculation(users):
    split = split_of(purchases(users), "next-basket")
    model, train = reopen(run_of("BuyAgain", split, half_life=20)), split.parts["train"]
    bought, buyers = train["item"].value_counts(), train.groupby("item")["user"].nunique()
    overall = 1 - buyers.sum() / bought.sum()
    weight = ((bought - buyers + 20 * overall) / (bought + 20) / overall) ** 0.5
    recent = faded(train, 14)
    share = recent / max(recent.sum() / train.groupby(["user", "timestamp"]).size().mean(), 100)
    expected = (faded(train[train["user"] == 3], 20) * weight).fillna(0) + 7 * share
    assert np.allclose(model.scores(model.dataset.query(np.array([3])))[0, expected.index], expected, 1e-5)


def test_buy_again_finds_habits_and_is_at_chance_on_noise():
    recalls = {}
    for loyalty in (0.6, 0):
        split = split_of(purchases(users=300, items=100, loyalty=loyalty), "next-basket")
        recalls[loyalty] = run_of("BuyAgain", split).record.test["recall@10"]
    assert recalls[0.6] > 0.5 and recalls[0] == pytest.approx(0.1, abs=0.035)


def test_buy_again_says_why_and_when_it_cannot_help():
    recommender = Recommender(run_of("BuyAgain", split_of(SHOP, "next-basket")))
    events = [{"item_id": item, "time": f"2024-03-{day:02}"} for item, day in [("i1", 1), ("i2", 9), ("i1", 6)]]
    reasons = [item["explanation"]["text"] for item in recommender.recommend(history=events, explain=True).items]
    assert "Bought before: 2 times, last 3 days before their latest event." in reasons
    assert Counter(text.partition(":")[0] for text in reasons) == {"Bought before": 2, "Popular of late": 8}
    assert "protocol.repeats=true" in run_of("BuyAgain", split_of(SHOP)).record.notes[0]


def test_recent_popularity_is_explained_by_place_and_not_by_its_faded_count():
    scorer = Popularity(np.array([0, 0.3, 2.5, 0, 0.3, 0.01], np.float32), "recent events")
    reasons = [reason["text"] for reason in scorer.reasons(None, np.array([2, 1, 4, 5, 3]))]
    assert reasons[:4] == [f"Popular of late: number {place} among all items." for place in (1, 2, 2, 4)]
    assert reasons[4].startswith("Fills the list")


def test_new_users_get_what_is_trending_only_where_validation_prefers_it():
    steady = purchases(users=150, loyalty=0)
    seasonal = steady.assign(item_id=steady["item_id"].str[-1] + (steady["timestamp"] >= "2024-02-08").astype("str"))
    newcomer = pd.DataFrame([("new", "1True", pd.Timestamp("2024-02-29"))], columns=SHOP.columns)
    settings = {"protocol.repeats": True, "protocol.refit": False}
    assert split_dataset(steady, "time", settings).info.fallback_half_life is None

    split = split_dataset(pd.concat([seasonal, newcomer]), "time", settings)
    assert "half-life of 7 days" in split.notes()[-1]
    for model, in_season in {"CosineCF": True, "Trending": True, "Pop": False}.items():
        run = run_of(model, split)
        answer = Recommender(run).recommend("nobody")
        listed = [item["item_id"] for item in answer.items]
        assert answer.source == "popularity" and all(item.endswith(str(in_season)) for item in listed)
        assert split.item_ids.text(run.lists("test").items[split.user_ids.number("new"), :10]) == listed
    assert newer_split(run.experiment, steady, {}).info.fallback_half_life == 7
