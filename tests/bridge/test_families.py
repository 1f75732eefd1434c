"""RecBole's sequential and context-aware models. `benchmarks/all_models.py` runs every one of them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from recsys_plugins import UserError, run
from recsys_plugins.bridge.sequences import TARGET_PLACES, prefix_batches, window_batches
from recsys_plugins.bridge.weights import capture
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.models.registry import find_model
from recsys_plugins.models.stock import catalogue as stock
from recsys_plugins.models.stock.sequential import CAUSAL
from recsys_plugins.models.stock.sequential_vectors import FORMS
from recsys_plugins.testing import planted_data
from tests.helpers import clustered_events, split_of

DATA = planted_data(users=12, items=16, per_user=9)
EVENTS = clustered_events(users=12, items=16, per_user=6)
SMALL = {"epochs": 1, "MAX_ITEM_LIST_LENGTH": 5, "hidden_size": 8, "inner_size": 8, "train_batch_size": 32}


@cache
def split():
    return split_of(DATA)


def model_config(name, **settings):
    spec = find_model(name)
    small = {key: value for key, value in SMALL.items() if key in spec.schema.model_fields}
    return ModelConfig(spec.model_class, spec.settings(small | settings), seed=0)


def fitted(name, on=None, **settings):
    return model_config(name, **settings).fit(on or split(), ("train",))[0]


def mixed_query(trained):
    """Histories that are longer than the model reads, shorter, and of one item."""
    query = trained.dataset.query(np.arange(1, 4))
    starts = query.history.offsets[:-1]
    return replace(query, history=query.history.between(starts, starts + np.array([7, 3, 1])))


def test_all_but_three_of_the_two_families_are_offered():
    assert [len(stock.model_names(family)) for family in ("sequential", "context_aware")] == [28, 18]


@pytest.mark.parametrize(
    ("name", "reason"), [("KGAT", "knowledge graph"), ("KSR", "knowledge graph"), ("S3Rec", "pretraining")]
)
def test_the_others_are_refused_with_their_reason(name, reason):
    with pytest.raises(UserError, match=reason):
        find_model(name)


@pytest.mark.parametrize("name", stock.model_names("sequential", "context_aware"))
def test_trains_and_reopens_with_the_same_scores(name):
    trained = fitted(name)
    reopened = replace(model_config(name), seed=1).reopen(split(), ("train",), capture(trained.model))
    query = mixed_query(trained)
    scores = trained.scores(query)
    assert np.isfinite(scores[:, 1:]).all() and np.array_equal(scores, reopened.scores(query))
    assert np.allclose(trained.scores(query.take(np.array([1])))[0], scores[1], atol=1e-5)
    if name in FORMS:
        with torch.no_grad():
            assert np.allclose(scores, trained.model.full_sort_predict(trained.model.query_inputs(query)), atol=1e-5)


@pytest.mark.parametrize("name", CAUSAL)
def test_one_pass_gives_the_loss_of_a_pass_for_each_target(name):
    trained = fitted(name, MAX_ITEM_LIST_LENGTH=10, train_batch_size=1000)
    losses = []
    for batches in (window_batches, prefix_batches):
        (batch,) = batches(trained.dataset.config, trained.dataset, np.random.default_rng(0))
        losses.append(trained.model.calculate_loss(batch).item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize("length", [1, 2, 4, 50])
def test_windows_hold_every_target_once_after_its_own_past(length):
    dataset = fitted("GRU4Rec", MAX_ITEM_LIST_LENGTH=length, loss_type="BPR", train_batch_size=7).dataset
    histories, found = dataset.histories, []
    rows = [histories.take(np.array([user])).items.tolist() for user in range(len(histories))]
    stretches = {tuple(row[start:end]) for row in rows for end in range(len(row) + 1) for start in range(end)}
    for batch in window_batches(dataset.config, dataset, np.random.default_rng(0)):
        assert batch["neg_item_id"].shape == batch["item_id"].shape
        for (window, place), target in zip(batch[TARGET_PLACES].nonzero(), batch["item_id"].tolist(), strict=True):
            past = batch["item_id_list"][window, : place + 1].tolist()
            assert (*past, target) in stretches
            found.append((past[-1], target))
    assert sorted(found) == sorted((row[place - 1], row[place]) for row in rows for place in range(1, len(row)))


@pytest.mark.parametrize("every_position", [True, False])
@pytest.mark.parametrize(("ties", "orders"), [("seeded", 3), ("file", 1)])
def test_each_epoch_reorders_events_that_share_a_time(every_position, ties, orders):
    tied = split_of(EVENTS.assign(timestamp=1), ties=ties)
    model, rng = fitted("GRU4Rec", tied, every_position=every_position).model, np.random.default_rng(0)
    targets = {tuple(sorted(item for b in model.batches(rng) for item in b["item_id"].tolist())) for _ in range(3)}
    assert len(targets) == orders


def test_bert4rec_reads_a_history_of_one_item_and_can_score_as_stock():
    query = mixed_query(trained := fitted("BERT4Rec"))
    firsts = replace(query, history=query.history.between(np.arange(3), np.arange(1, 4)))
    assert len(np.unique(trained.scores(firsts), axis=0)) == 3

    trained = fitted("BERT4Rec", keep_first_item=False)
    with torch.no_grad():
        stock_scores = stock.stock_class("BERT4Rec").full_sort_predict(trained.model, trained.model.query_inputs(query))
    assert np.allclose(trained.scores(query), stock_scores, atol=1e-6)


def test_bert4rec_ends_when_a_history_holds_every_item():
    rounds = pd.DataFrame({"user_id": "regular", "item_id": list("abc" * 3), "timestamp": range(9)})
    repeats = split_of(pd.concat([rounds, rounds.assign(user_id="tea", item_id="a")]), repeats=True)
    model = fitted("BERT4Rec", repeats, train_neg_sample_args=None, ft_ratio=1).model
    assert sum(map(len, model.batches(np.random.default_rng(0)))) == 12


def test_a_context_aware_model_reads_features_and_nothing_of_the_interaction():
    trained = fitted("DeepFM")
    batch = next(trained.model.batches(np.random.default_rng(0)))
    assert set(batch.columns) == {"user_id", "user.interest", "item_id", "item.topic", "label"}
    assert trained.model.num_feature_field == 4 and batch["label"].mean() == 0.5
    assert batch["item.topic"].tolist() == split().items.codes["topic"][batch["item_id"], 0].tolist()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("FM", {"train_neg_sample_args": None}, "cannot be null"),
        ("SASRecF", {"selected_features": "topics"}, "Did you mean 'topic'"),
        ("BERT4Rec", {"MAX_ITEM_LIST_LENGTH": 4}, "masks no item"),
        ("KD_DAGFM", {"teacher": "print"}, "'CrossNet' or 'CIN'"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, settings, message):
    with pytest.raises(UserError, match=message):
        fitted(name, **settings)


SUBCLASSES = """
import torch
from recbole.model.context_aware_recommender import FM
from recbole.model.sequential_recommender import SASRec

class Same(SASRec):
    pass

class Reversed(SASRec):
    def full_sort_predict(self, interaction):
        return -super().full_sort_predict(interaction)

class Shifted(FM):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.shift = config["shift"] or 0

    def predict(self, interaction):
        return super().predict(interaction) + self.shift
"""


def test_a_users_subclass_keeps_its_own_methods(tmp_path):
    (tmp_path / "mine.py").write_text(SUBCLASSES)
    plain = fitted("SASRec")
    query = mixed_query(plain)
    assert np.array_equal(fitted("mine.py:Same").scores(query), plain.scores(query))
    assert np.allclose(fitted("mine.py:Reversed").scores(query), -plain.scores(query), atol=1e-6)
    assert np.allclose(fitted("mine.py:Shifted", shift=3).scores(query), fitted("FM").scores(query) + 3)
    assert run("mine.py:Same", EVENTS, settings={"Same.epochs": 1}).failed == {}


@pytest.mark.parametrize("name", [name for name in stock.model_names() if name != "Pop"])
def test_every_stock_model_has_a_search_space_within_its_settings(name):
    spec = find_model(name)
    assert spec.search_space
    for key, values in spec.search_space.items():
        for value in values if isinstance(values, list) else (values.low, values.high):
            assert getattr(spec.settings({key: value}), key) == value
