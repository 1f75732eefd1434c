import numpy as np
import pytest
import torch

from recsys_plugins import run
from recsys_plugins.bridge.dropout import FastDropout
from recsys_plugins.bridge.loaders import standard_batches
from recsys_plugins.bridge.stock_classes import stock_class
from recsys_plugins.workflows.saved_models import reopen
from tests.helpers import clustered_events

EVENTS = clustered_events(users=12, items=16, per_user=6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "batch_size"), [("BPR", 2048), ("BPR", 1), ("LightGCN", 2048), ("NeuMF", 1), ("NeuMF", 64)]
)
def test_the_loss_and_gradients_are_stock_recboles(name, batch_size):
    settings = {f"{name}.epochs": 1, f"{name}.train_batch_size": batch_size}
    trained = reopen(run(name, EVENTS, settings=settings).runs[0])
    ours, dataset = trained.model, trained.dataset
    ours.mlp_type = torch.float32
    theirs = stock_class(name)(dataset.config, dataset).to(ours.device).eval()
    theirs.load_state_dict(ours.state_dict())
    batch = next(standard_batches(dataset.config, dataset, np.random.default_rng(0))).to(ours.device)
    (expected := theirs.calculate_loss(batch)).backward()
    if getattr(ours, "sets_gradients", False):
        loss = ours.set_gradients(batch)
    else:
        (loss := ours.calculate_loss(batch)).backward()
    assert torch.as_tensor(loss).item() == pytest.approx(expected.item(), rel=1e-5)
    for parameter, stock in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(parameter.grad.to_dense(), stock.grad)


def test_neumf_scores_all_items_as_it_scores_pairs():
    trained = reopen(run("NeuMF", EVENTS, settings={"NeuMF.epochs": 1, "NeuMF.learning_rate": 0.1}).runs[0])
    users, items = torch.cartesian_prod(torch.arange(1, 13), torch.arange(17)).to(trained.model.device).T
    pairs = trained.model.predict({"user_id": users, "item_id": items}).detach().cpu().view(12, 17)
    assert np.allclose(trained.scores(trained.dataset.query(np.arange(1, 13))), pairs, atol=1e-6)


def test_dropout_drops_its_share_and_keeps_the_mean():
    layer, ones = FastDropout(0.3, np.random.default_rng(0)), torch.ones(333, 301)
    dropped = layer(ones)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.max() == pytest.approx(1 / 0.7, rel=1e-4)
    assert not torch.equal(layer(ones), dropped)
    assert torch.equal(layer.eval()(ones), ones)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("BPR", "embedding_size", 10**10),
        ("BPR", "embedding_size", 10**30),
        ("ALS", "embedding_size", 10**7),
        ("TwoTower", "history_size", 10**12),
        ("SASRec", "inner_size", 10**11),
        ("NeuMF", "mlp_hidden_size", [10**5, 10**6]),
        ("BPR", "train_neg_sample_args", {"sample_num": 10**13}),
    ],
)
def test_a_size_that_cannot_fit_is_refused_with_its_setting_and_an_estimate(name, key, value):
    reason = run(name, EVENTS, settings={f"{name}.{key}": value}).failed[name]
    assert f"Lower {name}.{key}" in reason and "needs about" in reason
