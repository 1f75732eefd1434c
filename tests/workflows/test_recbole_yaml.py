from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

from recsys_plugins import UserError, run
from recsys_plugins.workflows.jobs import resolve_request
from tests.helpers import recsys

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


@pytest.mark.parametrize(
    ("models", "keys", "named"),
    [
        (["SASRec", "Pop"], {}, r"eval_args \(RecBole's default\): it is .* for SASRec and .* for Pop"),
        (["SASRec", "Pop"], {"eval_args": LAST}, "repeatable .* true for SASRec and false for Pop"),
        (["SASRec"], {"eval_args": {"mode": "full"}}, "needs order: TO"),
        (["DIN"], {}, "metrics .* no AUC or LogLoss"),
        (["FM"], {}, "(?s)no AUC.*its mode is labeled.*not from labels"),
        (["Pop"], {"eval_args": LAST, "load_col": {"inter": ["who", "what"]}}, "order: TO needs times"),
    ],
)
def test_defaults_that_cannot_be_followed_are_refused(models, keys, named):
    with pytest.raises(UserError, match=named):
        resolve_request(models, configs=[written(**keys)])


def test_keys_that_are_left_out_take_recboles_defaults_for_the_model():
    din = resolve_request(["DIN"], configs=[written(metrics=["NDCG"], valid_metric="NDCG@10")]).settings
    assert (din["protocol.negatives"], din["protocol.repeats"]) == (100, True)
    Path("films.yaml").write_text("dataset: ml-100k")
    request = resolve_request(["SASRecF"], configs=["films.yaml"])
    assert (request.protocol, request.settings["protocol.valid_metric"]) == ("loo", "mrr@10")
    assert request.jobs[0].settings["selected_features"] == ["class"] and request.settings["dataset.users"] is None


def test_rows_labelled_0_are_counted_by_the_filters_and_then_dropped():
    rows = pd.read_csv(file := "data/shop/shop.inter", sep="\t").drop_duplicates(["who:token", "what:token"])
    (rows := rows.assign(**{"label:float": rows["when:float"] % 2})).to_csv(file, sep="\t", index=False)
    active = rows[rows.groupby("who:token").transform("size") >= 10]
    file = written(load_col={"inter": "*"}, user_inter_num_interval="[10,inf)")
    for settings, expected in (({}, active["label:float"].sum()), ({"protocol.min_rating": None}, len(active))):
        assert run("Pop", settings=settings, configs=[file]).experiment.split.info.summary.interactions == expected


@pytest.mark.parametrize("keys", [{"benchmark_filename": ["train", "test"]}, {"alias_of_item_id": ["what_list"]}])
def test_a_session_benchmark_grades_each_rows_item_from_its_list(keys):
    def write(part, sessions):
        rows = (f"{n}\t{' '.join(map(str, items[:-1]))}\t{items[-1]}\n" for n, items in enumerate(sessions))
        Path(f"data/shop/shop.{part}.inter").write_text("who:token\twhat_list:token_seq\twhat:token\n" + "".join(rows))

    sessions = [[(start + 7 * step) % 30 for step in range(4)] for start in range(30)]
    write("train", [session[:end] for session in sessions * 2 for end in (2, 3, 4)])
    write("valid", sessions[:5])
    write("test", tested := [session[:end] for session in sessions[5:15] for end in (2, 4)])
    file = written(load_col=None, **{"benchmark_filename": ["train", "valid", "test"]} | keys)
    (saved,) = run("Transitions", configs=[file]).runs
    split = saved.experiment.split
    stage, text = split.stage("test"), split.item_ids.text
    graded = [[*stage.history.take(np.array([row])).items, *stage.targets[row].indices] for row in stage.evaluated]
    assert sorted([int(item) for item in text(np.array(items))] for items in graded) == sorted(tested)
    # The three rows of each training session are one session again.
    assert len(split.rows("train", "valid")) == 4 * (60 if "benchmark_filename" in keys else 65)
    assert saved.record.test["mrr@10"] == 1


def test_only_benchmark_filename_makes_files_a_split():
    rows = pd.read_csv("data/shop/shop.inter", sep="\t").drop_duplicates(["who:token", "what:token"])
    for names in (["a", "b", "c"], ["train", "valid", "test"]):
        for name, part in zip(names, (rows[70:], rows[:30], rows[30:70]), strict=True):
            part.to_csv(f"data/shop/shop.{name}.inter", sep="\t", index=False)
    assert not run("Pop", configs=[written()]).experiment.split.info.given
    for unwanted in ("inter", "train.inter"):
        Path(f"data/shop/shop.{unwanted}").unlink()
    split = run("Pop", configs=[written(benchmark_filename=["a", "b", "c"])]).experiment.split
    assert (split.info.dataset, len(split.parts["valid"]), len(split.parts["test"])) == ("shop", 30, 40)


def test_all_keys_without_an_equivalent_are_named_at_once():
    keys = {"eval_args": {"mode": "pop100"}, "metrics": ["AUC"], "rm_dup_inter": "both", "shuffle": False, "epoch": 3}
    with pytest.raises(UserError) as refusal:
        run("BPR", configs=[written(**keys, train_neg_sample_args={"dynamic": True})])
    for named in ("mode", "AUC", "rm_dup_inter", "shuffle", "dynamic", "Did you mean 'epochs'"):
        assert named in str(refusal.value)
