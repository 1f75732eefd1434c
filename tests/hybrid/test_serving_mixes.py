from typing import get_args

import numpy as np
import pandas as pd
import pytest

from recsys_plugins import Bundle, Recommender, export, run
from recsys_plugins.hybrid.running import run_hybrid
from recsys_plugins.hybrid.tuning import Method, tune
from recsys_plugins.testing import check_serving
from tests.helpers import purchases

METHODS = get_args(Method)
NEWCOMERS = [f"new{number}" for number in range(8)]


def sales():
    """Some customers first come on the last day, so that no model was trained on them."""
    late = [(user, f"i{n}", pd.Timestamp(2024, 2, 29)) for place, user in enumerate(NEWCOMERS) for n in (place, 9)]
    regular = purchases(users=150)
    return pd.concat([regular, pd.DataFrame(late, columns=regular.columns)], ignore_index=True)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    rng = np.random.default_rng(0)
    # Five products have not sold, and some have no price.
    products = {"id": [f"i{n}" for n in range(65)], "price": np.where(rng.random(65) < 0.1, np.nan, rng.random(65))}
    products["tags"] = rng.choice(["a", "a|b", "c|d", None], 65)
    customers = {"id": [f"u{n}" for n in range(150)], "country": rng.choice(["FR", "JP", None], 150)}
    settings = {
        "dataset.items": {
            "file": pd.DataFrame(products),
            "id": "id",
            "numeric": "price",
            "multi_valued": {"tags": "|"},
        },
        "dataset.users": {"file": pd.DataFrame(customers), "id": "id", "categorical": "country"},
        "protocol.repeats": True,
        "protocol.depth": 30,
        "BPR.epochs": 20,
        "BPR.learning_rate": 0.05,
    }
    return run(["BuyAgain", "CosineCF", "BPR"], sales(), "time", settings, out=tmp_path_factory.mktemp("x")).experiment


@pytest.fixture(scope="module", params=METHODS)
def hybrid(experiment, request):
    tuning = tune(experiment, method=request.param, trials=3)
    mixer = next(trial.mixer for trial in tuning.tried if len(trial.mixer.pruned().members) == 3)
    return run_hybrid(experiment, tuning.choice.model_copy(update={"mixer": mixer})).runs[-1]


def test_every_method_is_served_as_it_was_evaluated(hybrid, tmp_path):
    check_serving(hybrid, tmp_path / "bundle")


def test_a_member_that_can_offer_only_popularity_is_never_named(hybrid, tmp_path):
    saved = pd.read_parquet(hybrid.path / "test_topk.parquet")
    known = hybrid.split.rows("train", "valid")["user"].unique()
    new = ~saved["user_id"].isin(hybrid.split.user_ids.text(known))
    assert set(saved["user_id"][new]) == set(NEWCOMERS)
    assert set(saved["model"][new]) == {"popularity"}
    assert set(saved["model"][~new]) - {"BPR"} == {"BuyAgain", "CosineCF"}

    export(hybrid, tmp_path / "bundle", refit=False)
    for pipeline in (Recommender(hybrid), Bundle(tmp_path / "bundle").pipeline):
        for request in ({"history": ["i1", "i2"]}, {"user": NEWCOMERS[0]}):
            answer = pipeline.recommend(**request, k=40)
            named = {item["model"] for item in answer.items}
            assert (len(answer.items), answer.source) == (40, "history")
            assert "BPR" not in named and named & {"BuyAgain", "CosineCF"}
        nobody = pipeline.recommend("nobody")
        assert (nobody.source, {item["model"] for item in nobody.items}) == ("popularity", {"popularity"})


def test_many_users_at_once_get_their_own_lists_and_a_longer_list_only_adds_to_them(hybrid):
    recommender, users = Recommender(hybrid), ["u1", "nobody", NEWCOMERS[0], "u2"]
    together = recommender.recommend_all(users).groupby("user_id")["item_id"].agg(list)
    longer = 60 if hybrid.record.settings["mixer"]["method"] == "boosted" else 30
    for user in users:
        assert [item["item_id"] for item in recommender.recommend(user, k=longer).items][:10] == together[user]
