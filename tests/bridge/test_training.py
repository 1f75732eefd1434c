import inspect
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from recbole.trainer import Trainer as StockTrainer
from scipy import sparse

from recsys_plugins import run
from recsys_plugins.bridge import progress
from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import standard_batches
from recsys_plugins.bridge.sampling import NegativeSampler
from recsys_plugins.bridge.trainer import Trainer
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.models.registry import find_model
from recsys_plugins.workflows import training
from recsys_plugins.workflows.saved_models import reopen
from tests.helpers import clustered_events, split_of

ODD = Path(__file__).with_name("odd_models.py")
EVENTS = clustered_events()


def test_the_trainer_leaves_no_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr("sys.argv", ["run_model.py", "--epochs=7"])
    threads = threading.active_count()
    (saved,) = run("BPR", EVENTS, settings={"BPR.epochs": 2}, out="out").runs
    assert len(saved.record.curve) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert (os.environ["CUDA_VISIBLE_DEVICES"], threading.active_count()) == ("1", threads)


@pytest.mark.parametrize(("name", "epochs"), [("BPR", 3), ("TwoTower", 3), ("ALS", 1), ("ItemKNN", 1)])
def test_recboles_fit_drives_every_epoch(name, epochs, monkeypatch):
    callers, train_epoch = [], Trainer._train_epoch

    def watched(*arguments, **options):
        callers.append(sys._getframe(1).f_code)
        return train_epoch(*arguments, **options)

    monkeypatch.setattr(Trainer, "_train_epoch", watched)
    settings = {f"{name}.epochs": epochs} if epochs > 1 else {}
    assert run(name, EVENTS, settings=settings | {"protocol.refit": False}).failed == {}
    assert callers == [inspect.unwrap(StockTrainer.fit).__code__] * epochs


def test_early_stopping_on_large_data_follows_a_fixed_sample_and_figures_cover_everyone(monkeypatch):
    monkeypatch.setattr(training, "_VALIDATED_PAIRS", 0)
    monkeypatch.setattr(training, "_MIN_VALIDATED_USERS", 20)
    (saved,) = run("BPR", EVENTS, settings={"BPR.epochs": 3, "BPR.learning_rate": 0.05}).runs
    by_user = per_user(saved.lists("valid"), saved.experiment.split.stage("valid"), [10])["ndcg@10"]
    assert max(epoch["valid"] for epoch in saved.record.curve) == pytest.approx(by_user[:20].mean())
    assert saved.record.valid["ndcg@10"] == pytest.approx(by_user.mean()) != by_user[:20].mean()


def test_the_last_epoch_is_validated_whatever_the_step():
    curve = run("BPR", EVENTS, settings={"BPR.epochs": 5, "BPR.eval_step": 3}).runs[0].record.curve
    assert [epoch["epoch"] for epoch in curve if "valid" in epoch] == [3, 5]


def test_a_long_run_is_estimated_once_from_its_first_batches(monkeypatch, capsys):
    estimate = progress.TimeEstimate("BPR", epochs=300, may_stop_early=True)
    for step in range(1, 9):
        monkeypatch.setattr(progress, "perf_counter", lambda step=step: 1000 + 2.0 * step)
        estimate.after_step(step / 20)
    assert capsys.readouterr().err == "BPR: about 40 s an epoch, so 3.3 h for epochs=300, unless it stops early.\n"


def test_the_best_epoch_is_restored():
    record = run("BPR", EVENTS, settings={"BPR.learning_rate": 0.2, "BPR.stopping_step": 3}).runs[0].record
    scores = [epoch["valid"] for epoch in record.curve]
    assert record.valid["ndcg@10"] == pytest.approx(max(scores)) != scores[-1]
    assert len(scores) == record.best_epoch + 4


def test_a_flat_model_stops():
    assert len(run(f"{ODD}:Flat", EVENTS).runs[0].record.curve) == 12


def test_a_constant_scorer_is_at_chance():
    hit = run(f"{ODD}:Constant", protocol="ncf").runs[0].record.test["hit@10"]
    assert hit == pytest.approx(0.1, abs=0.04)


def test_nan_fails_that_model_alone():
    results = run([f"{ODD}:NotANumber", "Pop"], EVENTS)
    assert "NaN" in results.failed["NotANumber"]
    assert list(results.experiment.current()) == ["Pop"]


def test_a_model_is_neither_given_held_out_pairs_nor_spared_them_as_negatives():
    settings = {"Memoriser.epochs": 1, "protocol.refit": False}
    results = run(f"{ODD}:Memoriser", pd.concat([EVENTS, EVENTS]), settings=settings)
    memory = reopen(results.runs[0]).model.memory.cpu().numpy()
    held_out = results.experiment.split.rows("valid", "test")
    assert (memory > 0).sum() == len(EVENTS) - len(held_out)
    assert set(memory[held_out["user"], held_out["item"]]) == {-1, 0}


def test_a_refit_learns_validation_rows_for_test_only():
    (saved,) = run(f"{ODD}:Memoriser", EVENTS, "ncf", {"Memoriser.epochs": 1}).runs
    memory, parts = reopen(saved).model.memory.cpu().numpy(), saved.experiment.split.parts
    assert (memory[parts["valid"]["user"], parts["valid"]["item"]] == 1).all()
    assert (memory[parts["test"]["user"], parts["test"]["item"]] < 1).all()
    assert saved.lists("valid").scores.max() == 0


def test_pop_ranks_by_true_counts():
    (saved,) = run("Pop", protocol="ratio").runs
    counts = pd.read_parquet(saved.experiment.path / "split" / "train.parquet")["item_id"].value_counts()
    lists = pd.read_parquet(saved.path / "test_topk.parquet")
    assert (lists["score"] == lists["item_id"].map(counts)).all()
    assert saved.record.test["ndcg@10"] == pytest.approx(0.122, abs=0.01)


def test_random_gives_each_user_their_own_order():
    assert len(set(run("Random", EVENTS).runs[0].lists("test").items[1:, 0])) > 25


def test_short_users_get_lists_and_k_may_exceed_the_catalogue():
    rows = [("all", item) for item in "abcde"] + [("one", "a"), ("two", "a"), ("two", "b")]
    events = pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(timestamp=range(8))
    (saved,) = run("BPR", events, settings={"BPR.epochs": 1}).runs
    lengths = pd.read_parquet(saved.path / "test_topk.parquet")["user_id"].value_counts()
    assert lengths.to_dict() == {"one": 4, "two": 4, "all": 1}


def test_models_that_cannot_serve_new_users_give_popularity():
    pop, bpr = run(["Pop", "BPR"], EVENTS, "cold-users", {"BPR.epochs": 1}).runs
    assert np.array_equal(pop.lists("test").items, bpr.lists("test").items)
    assert bpr.record.fallback_users == 12


@given(arrays(bool, (4, 7)), st.booleans())
def test_negatives_are_exactly_the_unseen_items(seen, by_popularity):
    seen[:, 0] = False
    sampler, rng = NegativeSampler(sparse.csr_matrix(seen)), np.random.default_rng(0)
    for user in np.flatnonzero(sampler.unseen_counts):
        users = np.full(300, user)
        drawn = sampler.weighted(users, np.arange(7.0), rng) if by_popularity else sampler.uniform(users, rng)
        assert set(drawn) == set(np.flatnonzero(~seen[user])) - {0}


def batches_for(name, split, **settings):
    spec = find_model(name)
    config = Config(spec.model_class, spec.settings(settings), seed=0)
    return list(
        standard_batches(config, TrainingSet(config, split, ("train", "valid", "test")), np.random.default_rng(0))
    )


def test_pointwise_negatives_carry_no_rating():
    (batch,) = batches_for("NeuMF", split_of(EVENTS), train_neg_sample_args={"sample_num": 2})
    assert batch["label"].sum() == len(EVENTS) == len(batch) / 3
    assert (batch["rating"].isnan() == (batch["label"] == 0)).all()


def test_a_user_with_every_item_gets_no_negatives():
    events = pd.DataFrame({"user_id": ["all", "all", "some"], "item_id": ["a", "b", "a"]})
    split = split_of(events)
    (batch,) = batches_for("BPR", split)
    assert (split.user_ids.text(batch["user_id"]), split.item_ids.text(batch["neg_item_id"])) == (["some"], ["b"])
