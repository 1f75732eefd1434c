from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recbole.config import Config
from recbole.data import create_dataset
from ruamel.yaml import YAML

from recsys_plugins import UserError, register, run
from tests.helpers import pairs, recsys

LAST = {"split": {"LS": "valid_and_test"}, "order": "TO", "group_by": "user", "mode": "full"}
SHOP = {
    "dataset": "shop",
    "data_path": "data",
    "USER_ID_FIELD": "who",
    "ITEM_ID_FIELD": "what",
    "RATING_FIELD": "stars",
    "TIME_FIELD": "when",
    "load_col": {"inter": ["who", "what", "stars", "when", "shop"]},
}


@pytest.fixture(autouse=True)
def shop(tmp_path):
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "what:token": (rng.random(900) ** 2 * 70).astype(int),
            "who:token": (rng.random(900) ** 2 * 60).astype(int),
            "stars:float": rng.integers(1, 6, 900),
            "when:float": rng.permutation(900),
            "shop:token": rng.choice(["north", "south", "web"], 900),
        }
    )
    (folder := tmp_path / "data" / "shop").mkdir(parents=True)
    events.to_csv(folder / "shop.inter", sep="\t", index=False)
    rows = "".join(f"{n}\tbrand{n % 3}\t{n}\n" for n in range(70))
    (folder / "shop.item").write_text(f"what:token\tbrand:token\tprice:float\n{rows}")


def written(**keys):
    YAML().dump(SHOP | keys, (file := Path("recbole.yaml")))
    return file


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "keys",
    [
        {"user_inter_num_interval": "[8,inf)", "item_inter_num_interval": "(5,inf)"},
        {"user_inter_num_interval": "[4,50)", "item_inter_num_interval": "[2,20];[25,60]"},
        {"user_inter_num_interval": "[7,inf)", "item_inter_num_interval": "[6,inf)", "rm_dup_inter": "first"},
        {"val_interval": {"stars": "(1,2];[4,inf)", "shop": ["north", "web"]}, "user_inter_num_interval": "[5,inf)"},
        {"threshold": {"stars": 3}, "item_inter_num_interval": "[10,inf)"},
    ],
)
def test_filters_keep_the_rows_that_stock_recbole_keeps(keys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["recbole"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    register()
    dataset = create_dataset(Config("BPR", config_file_list=[file := written(**keys)]))
    rows = dataset.inter_feat.query("label == 1") if "threshold" in keys else dataset.inter_feat
    theirs = set(zip(*(dataset.id2token(field, rows[field].to_numpy()) for field in ("who", "what")), strict=True))
    assert pairs(run("Pop", configs=[file]).experiment.split, "train", "valid", "test") == theirs
    assert 100 < len(theirs) < len(pd.read_csv("data/shop/shop.inter", sep="\t", usecols=[0, 1]).drop_duplicates())


def test_a_file_sets_protocol_seed_and_model_and_says_what_each_key_became():
    file = written(
        eval_args=LAST | {"mode": "uni5"},
        metrics=["Recall", "NDCG"],
        topk=[3, 5],
        valid_metric="Recall@3",
        seed=7,
        epochs=2,
        hidden_size=8,
        learner="Adam",
        train_neg_sample_args=None,
        gpu_id=1,
        show_progress=False,
        n_heads=4,
    )
    outcome = recsys("run", "GRU4Rec", "--config", file, "--set", "GRU4Rec.epochs=1", "--json")
    assert "hidden_size -> GRU4Rec.hidden_size=8" in outcome.stderr
    assert "Without effect here: gpu_id, show_progress, n_heads." in outcome.stderr
    (saved,) = run("GRU4Rec", settings={"GRU4Rec.epochs": 1}, configs=[file]).runs
    record, protocol = saved.record, saved.experiment.split.protocol
    assert outcome.json["results"][0]["test"] == record.test
    assert (protocol.split, protocol.negatives, protocol.topk, protocol.seed) == ("leave-one-out", 5, [3, 5], 7)
    assert (record.seed, record.settings["hidden_size"], len(record.curve)) == (7, 8, 1)
    assert record.curve[0]["valid"] == pytest.approx(record.valid["recall@3"])


@pytest.mark.parametrize(
    ("keys", "split", "test_fraction"),
    [
        ({}, "random", 0.1),
        ({"eval_args": {"split": {"RS": [7, 1, 2]}}}, "random", 0.2),
        ({"eval_args": {"split": {"RS": [0.6, 0.1, 0.3]}, "order": "TO", "group_by": None}}, "time", 0.3),
    ],
)
def test_splits_follow_recboles_defaults_and_keep_low_ratings(keys, split, test_fraction):
    protocol = run("Pop", configs=[written(**keys)]).experiment.split.protocol
    assert (protocol.split, protocol.test_fraction, protocol.min_rating) == (split, test_fraction, None)


def test_the_command_wins_over_the_file():
    file = written(eval_args={"mode": "pop10"}, seed=7, dataset="other")
    (saved,) = run("Pop", "shop", "loo", seed=3, configs=[file]).runs
    assert (saved.experiment.split.protocol.split, saved.record.seed) == ("leave-one-out", 3)


def test_only_loaded_columns_are_used():
    split = run(
        "Pop", configs=[written(load_col={"inter": ["who", "what"], "item": ["what", "brand"]})]
    ).experiment.split
    assert list(split.parts["train"]) == ["user", "item"]
    assert [feature.name for feature in split.items.features] == ["brand"]
    assert not run("Pop", configs=[written()]).experiment.split.items.features


def test_all_keys_without_an_equivalent_are_named_at_once():
    keys = {"eval_args": {"mode": "pop100"}, "metrics": ["AUC"], "rm_dup_inter": "last", "shuffle": False, "epoch": 3}
    with pytest.raises(UserError) as refusal:
        run("BPR", configs=[written(**keys, train_neg_sample_args={"dynamic": True})])
    for named in ("mode", "AUC", "rm_dup_inter", "shuffle", "dynamic", "Did you mean 'epochs'"):
        assert named in str(refusal.value)
