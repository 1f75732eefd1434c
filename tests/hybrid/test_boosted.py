from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.hybrid.running import gain_on_test, run_hybrid
from recsys_plugins.hybrid.stages import mix_saved, stage_context
from recsys_plugins.hybrid.tuning import tune
from recsys_plugins.pipeline.mixers import boosted, trees
from recsys_plugins.pipeline.mixers.features import Candidates
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.hybrid_settings import DEFAULT_CONFIG, HybridSettings
from tests.helpers import purchases, recsys, split_of
from tests.workflows.made_up import add_run

LEAD = "ndcg@10"


def with_random_members(split, out="saved"):
    experiment = Experiment.create(split, out)
    return experiment, [add_run(experiment, name, 0, seed) for seed, name in enumerate("AB")]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Loyal customers and two random members, with the boosted mix that the command chose, and what it printed."""
    folder = tmp_path_factory.mktemp("loyal")
    experiment, _ = with_random_members(split_of(purchases(users=150), "next-basket"), folder)
    outcome = recsys("tune-hybrid", "--method", "boosted", "--out", folder, "--config", folder / "mix.yaml")
    return experiment, HybridSettings.load(folder / "mix.yaml"), outcome.stdout


def test_the_trees_find_what_no_list_shows(tuned):
    experiment, choice, shown = tuned
    importances = choice.mixer.ranker.importances
    leading = max(importances, key=importances.get)
    assert leading.startswith("own:") and leading in shown
    assert sum(importances.values()) == pytest.approx(1, abs=0.01)
    assert gain_on_test(run_hybrid(experiment, choice))[1].ci[0] > 0.2


def test_only_a_mix_for_a_period_is_pulled_towards_its_strongest_member(tuned):
    assert tuned[1].mixer.ranker.anchor == 0
    experiment, _ = with_random_members(split_of(purchases(users=150), "time", repeats=True))
    mixer = tune(experiment, method="boosted", keep_mix=True).choice.mixer
    members = [experiment.run(name) for name in mixer.members]
    lists = {run.model: run.lists("test") for run in members}
    candidates = Candidates.of(lists, depth := 5, depth, stage_context(members, "test"))
    pull = mixer.ranker.scores(candidates) - mixer.ranker.model_copy(update={"anchor": 0}).scores(candidates)
    found = lists[mixer.members[0]].items[candidates.rows, :depth] == candidates.items[:, None]
    ranks = np.where(found.any(axis=1), found.argmax(axis=1) + 1, np.e * depth)
    assert pull == pytest.approx(-np.log(5 + ranks), abs=1e-5)


def test_on_noise_it_is_at_chance():
    users, items, known = 600, 100, 8
    rng = np.random.default_rng(0)
    rows = [(f"u{u}", f"i{i}", rng.random()) for u in range(users) for i in rng.choice(items, known + 2, False)]
    experiment, _ = with_random_members(split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])))
    tuning = tune(experiment, method="boosted", keep_mix=True)
    gains = 1 / np.log2(np.arange(2, 12))
    chance, error = gains.sum() / (items - known), np.sqrt((gains**2).sum() / (items - known) / users)
    assert tuning.chosen.valid[LEAD] > chance + 3 * error, "the trees learn their own targets by heart"
    assert tuning.cross_fitted[LEAD] == pytest.approx(chance, abs=3 * error)
    assert run_hybrid(experiment, tuning.choice).runs[-1].record.test[LEAD] == pytest.approx(chance, abs=3 * error)


def test_the_trees_are_the_same_again_whatever_the_test_rows_are(tuned):
    experiment, choice, _ = tuned
    split = experiment.split
    test = split.parts["test"].assign(item=lambda rows: rows["item"].to_numpy()[::-1])
    other, _ = with_random_members(replace(split, parts=split.parts | {"test": test}))
    assert other.path.name != experiment.path.name
    assert tune(other, method="boosted").choice.mixer == choice.mixer


def test_lists_are_the_same_in_blocks_and_from_a_child_process_and_changed_trees_are_refused(tuned, monkeypatch):
    experiment, choice, _ = tuned
    members = choice.current_members(experiment)
    here = mix_saved(choice.mixer, members, "test")
    monkeypatch.setattr(trees, "IN_CHILD_PROCESS", True)
    monkeypatch.setattr(boosted, "ROWS_AT_ONCE", 64)
    assert np.array_equal(mix_saved(choice.mixer, members, "test").scores, here.scores)

    choice.save(DEFAULT_CONFIG)
    DEFAULT_CONFIG.write_text(DEFAULT_CONFIG.read_text().replace("leaf_value=", "leaf=", 1))
    refused = recsys("run-hybrid", "--experiment", experiment.path)
    assert (refused.code, "were changed" in refused.stderr) == (1, True)


def test_features_equal_a_plain_calculation_on_the_earlier_rows():
    events = purchases(users=30, items=20)
    brands = pd.Series({f"i{n}": "abc"[n % 3] for n in range(20)})
    countries = pd.Series({f"u{n}": "xy"[n % 2] for n in range(30)})
    users = FeatureTable(FeatureColumns(categorical=["country"]), countries.to_frame("country"))
    items = FeatureTable(FeatureColumns(categorical=["brand"]), brands.to_frame("brand"))
    split = split_of(Data("shop", events, users, items), "time", repeats=True)
    _, (member, _) = with_random_members(split)
    lists = member.lists("valid")
    candidates = Candidates.of({"A": lists}, 20, 20, stage_context([member], "valid"))
    features = candidates.features(repeats=True, by_period=True)

    train = split.parts["train"]
    train = train.assign(
        brand=brands[split.item_ids.text(train["item"])].to_numpy(),
        country=countries[split.user_ids.text(train["user"])].to_numpy(),
        age=(train["timestamp"].max() - train["timestamp"]).dt.days,
    )
    faded = 0.5 ** (train["age"] / 14)
    for place in range(0, len(candidates.items), 13):
        user, item = candidates.rows[place], candidates.items[place]
        of_user, of_item = train[train["user"] == user], train[train["item"] == item]
        bought, country = of_user[of_user["item"] == item], of_user["country"].iloc[0]
        observed, usual = (of_item["country"] == country).sum(), len(of_item) * (train["country"] == country).mean()
        same_brand = of_user["brand"] == of_item["brand"].iloc[0]
        expected = {
            "A: rank": 1 + np.log(20 / (lists.items[user].tolist().index(item) + 1)),
            "item: share of the last 14 days": faded[of_item.index].sum() / faded.sum(),
            "item: lift for the user's country": (observed + 5) / (usual + 5),
            "item: share of the user's last 3 with its brand": same_brand[-3:].mean(),
            "user: activity": len(of_user) / len(train) * train["user"].nunique(),
            "user: days since their latest event": of_user["age"].min(),
            "user: share of repeats": of_user["item"].duplicated().mean(),
            "own: share of the user's baskets": len(bought) / of_user["timestamp"].nunique(),
        } | ({"own: days since last bought": bought["age"].min()} if len(bought) else {})
        assert {name: features[name][place] for name in expected} == pytest.approx(expected, rel=1e-4)
