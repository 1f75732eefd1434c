from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from recsys_plugins import run
from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.models.two_tower.batches import STEPS, stretch_batches
from recsys_plugins.models.two_tower.loss import SampledSoftmax
from recsys_plugins.models.two_tower.settings import TwoTowerSettings
from recsys_plugins.models.two_tower.towers import feature_width
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.training import reopen, train_and_test
from tests.helpers import ROOT, clustered_events, split_of


def record_of(split, model="TwoTower", **settings):
    (job,) = plan_jobs([model], {f"{model}.{key}": value for key, value in settings.items()}, 0)
    return train_and_test(split, job).record


def described(events):
    """Features that give away each user's and item's cluster."""

    def clusters(ids):
        frame = pd.DataFrame({"kind": [f"k{int(id_[1:]) % 3}" for id_ in ids]}, index=ids)
        return FeatureTable(FeatureColumns(categorical=["kind"]), frame)

    return Data("test", events, clusters(events["user_id"].unique()), clusters(events["item_id"].unique()))


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    settings = {"epochs": 1, "history_length": 20, "mixed_precision": False, "history_dropout_prob": 0}
    settings = {f"TwoTower.{key}": value for key, value in settings.items()}
    events = clustered_events(users=10, items=60, per_user=40)
    return reopen(run("TwoTower", events, settings=settings, out=tmp_path_factory.mktemp("saved")).runs[0])


def targets_with_their_histories(batch):
    for item, slot in zip(batch["item_id"].tolist(), batch["slot"].tolist(), strict=True):
        stretch, step = divmod(slot, STEPS)
        row = batch["history"][stretch].tolist()
        yield int(batch["user_id"][stretch]), item, [i for i in row[: len(row) - (STEPS - 1) + step] if i]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6).filter(any), st.booleans(), st.sampled_from([0, 0.6]))
def test_each_row_is_a_target_once_and_sees_only_what_came_before(lengths, ordered, dropout):
    rows = pd.DataFrame([(u, i) for u, n in enumerate(lengths) for i in range(1, n + 1)], columns=["user", "item"])
    settings = TwoTowerSettings(history_dropout_prob=dropout, history_length=128, id_dropout_prob=0.5)
    batches = stretch_batches(Histories.of_users(rows, len(lengths)), ordered, settings, np.random.default_rng(0))
    found = [target for batch in batches for target in targets_with_their_histories(batch)]
    assert sorted([user, item] for user, item, _ in found) == rows.to_numpy().tolist()
    for user, item, history in found:
        assert item not in history
        assert set(history) <= set(range(1, lengths[user] + 1))
        if ordered:
            assert history == list(range(item - len(history) if dropout else 1, item))


def test_training_and_serving_read_a_history_alike(scorer):
    model = scorer.model
    batch = next(model.batches(np.random.default_rng(0)))
    inputs = model.user_side.inputs(batch["user_id"], batch["history"], [], STEPS)
    in_training = model.user_side.head(inputs.flatten(0, 1)[batch["slot"]]).detach()
    for vector, (user, _, history) in zip(in_training, targets_with_their_histories(batch), strict=True):
        query = Query(np.array([user]), Histories.single(np.array(history, int)), {})
        assert torch.allclose(scorer.user_vectors(query)[0], vector, atol=1e-5)


def test_neither_a_repeated_nor_a_seen_item_is_a_negative(scorer):
    model = scorer.model
    batch = next(model.batches(np.random.default_rng(0)))
    candidates, labels, log_chances = model._candidates(batch["item_id"])
    real = log_chances.isfinite()
    assert candidates[real].tolist() == sorted(set(batch["item_id"].tolist()))
    assert len(candidates[real]) < len(labels)
    assert torch.equal(candidates[labels], batch["item_id"])
    hidden = model._already_seen(batch["history"], batch["slot"], candidates)
    for row, (_, _, history) in zip(hidden, targets_with_their_histories(batch), strict=True):
        assert set(candidates[row & real].tolist()) == set(history) & set(candidates.tolist())


def test_the_written_out_gradient_is_autograds():
    torch.manual_seed(0)
    queries, items = torch.randn(5, 3, requires_grad=True), torch.randn(7, 3, requires_grad=True)
    log_chances, labels, weights = torch.randn(7), torch.arange(5), torch.rand(5)
    hidden = torch.ones(5, 7, dtype=torch.bool).triu(3)
    logits = (queries @ items.T - log_chances).masked_fill(hidden, -torch.inf)
    expected = functional.cross_entropy(logits, labels, reduction="none") @ weights / weights.sum()
    ours = SampledSoftmax.apply(queries, items, log_chances, hidden, labels, weights)
    assert ours.item() == pytest.approx(expected.item())
    for our, their in zip(*(torch.autograd.grad(loss, [queries, items]) for loss in (ours, expected)), strict=True):
        assert torch.allclose(our, their, atol=1e-6)


def test_vectors_have_unit_length_and_order_matters(scorer):
    query = scorer.dataset.query(np.arange(1, 4))
    users = scorer.user_vectors(query)
    for vectors in (users, scorer.item_vectors):
        assert vectors.shape[1] == 64
        assert torch.allclose(vectors.norm(dim=1), torch.ones(1), atol=1e-5)
    swapped = query.history.items.copy()
    swapped[[-1, -2]] = swapped[[-2, -1]]
    assert not torch.allclose(scorer.user_vectors(replace(query, history=replace(query.history, items=swapped))), users)


def test_movielens_features_get_their_widths(ml100k_loo):
    widths = {feature.name: feature_width(feature) for feature in ml100k_loo.users.features}
    assert widths == {"gender": 2, "age": 4, "occupation": 8}


def test_learns_what_comes_next():
    rows = [(f"u{user}", f"i{(user + step) % 60}", step) for user in range(120) for step in range(8)]
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]))
    assert (
        record_of(split, epochs=6).test["mrr@10"] > 0.9 > record_of(split, epochs=6, use_history=False).test["mrr@10"]
    )


def test_logq_undoes_the_bias_against_popular_items(ml100k_ratio):
    quick = {"epochs": 3, "use_history": False, "popularity_prior": 0}
    corrected, plain = (record_of(ml100k_ratio, logq=logq, **quick).valid["ndcg@10"] for logq in (True, False))
    assert corrected > 1.2 * max(plain, record_of(ml100k_ratio, "Pop").valid["ndcg@10"])


@pytest.mark.parametrize(("known_items", "features"), [(0, True), (4, False)])
def test_serves_new_users_from_features_or_a_few_items(known_items, features):
    split = split_of(described(clustered_events(users=300, items=60)), "cold-users", known_items=known_items)
    record = record_of(split, epochs=4, use_features=features, sampled_negatives=8)
    assert record.fallback_users == 0
    assert record.test["hit@10"] > 1.5 * record_of(split, "Pop").test["hit@10"]


def test_ranks_new_items_by_their_features():
    split = split_of(described(clustered_events(users=150, items=150)), "cold-items")
    record = record_of(split, epochs=4)
    assert record.capabilities.new_items
    assert record.test["ndcg@10"] > 1.4 * record_of(split, "Random").test["ndcg@10"]


def test_reads_text_for_new_items_and_reopens_without_the_encoder(monkeypatch):
    results = run("TwoTower", ROOT / "examples" / "shop", "cold-items", {"TwoTower.epochs": 1})
    monkeypatch.setattr("recsys_plugins.models.two_tower.model.text_vectors", None)
    scorer, stage = reopen(results.runs[0]), results.experiment.split.stage("test")
    assert scorer.model.item_side.text[1:].any(dim=1).all()
    saved = results.runs[0].lists("test").items
    assert np.array_equal(scorer.lists(stage, stage.users, saved.shape[1]).items, saved)
