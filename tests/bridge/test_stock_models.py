import numpy as np
import pandas as pd
import pytest
import torch
from recbole.utils import get_model

from recsys_plugins import run
from recsys_plugins.console import logger
from recsys_plugins.models.registry import find_model
from recsys_plugins.models.stock import catalogue as stock
from recsys_plugins.testing import check_serving
from recsys_plugins.workflows.saved_models import reopen
from tests.helpers import clustered_events, python

EVENTS = clustered_events(users=12, items=16, per_user=6)


def few_epochs(name, epochs):
    return {f"{name}.epochs": epochs} if "epochs" in find_model(name).schema.model_fields else {}


def test_all_general_models_are_offered():
    # Random has no file of defaults in RecBole, and is offered as our own.
    assert len({*stock.model_names("general"), "Random"}) == 33


@pytest.mark.parametrize("name", [*stock.model_names("general"), "GRU4Rec", "FM"])
def test_runs_by_name_and_reopens_with_the_same_lists(name, caplog):
    results = run(name, EVENTS, settings=few_epochs(name, 2))
    assert results.failed == {}
    assert [record.message for record in caplog.records if record.name != logger.name] == []
    (saved,) = results.runs
    stage, trained = results.experiment.split.stage("test"), reopen(saved)
    lists = saved.lists("test")
    again = trained.lists(stage, stage.users, lists.items.shape[1])
    assert np.array_equal(again.items, lists.items)
    assert ((lists.items[1:] > 0).sum(axis=1) == EVENTS["item_id"].nunique() - 5).all()


@pytest.mark.parametrize("name", ["BPR", "EASE", "LINE", "LightGCN", "NGCF"])
def test_mended_models_give_the_stock_scores(name):
    trained = reopen(run(name, EVENTS, settings=few_epochs(name, 1)).runs[0])
    users = np.arange(1, 13)
    stock_scores = trained.model.full_sort_predict({"user_id": torch.tensor(users)}).detach().view(12, -1)
    assert np.allclose(trained.scores(trained.dataset.query(users)), stock_scores, atol=1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SLIMElastic", {"alpha": 0.01}),
        ("AsymKNN", {"beta": 0.5, "q": 2}),
        ("FISM", {"epochs": 1, "alpha": 0.5}),
        ("NCEPLRec", {"rank": 4, "beta": 0.8}),
    ],
)
def test_item_to_item_models_rank_as_stock_and_serve_a_history(name, settings, tmp_path):
    (saved,) = run(name, EVENTS, settings={f"{name}.{key}": value for key, value in settings.items()}).runs
    trained, users = reopen(saved), np.arange(1, 13)
    theirs = get_model(name)(trained.dataset.config, trained.dataset).to(trained.model.device)
    theirs.load_state_dict(trained.model.state_dict(), strict=False)
    expected = theirs.full_sort_predict({"user_id": torch.tensor(users)}).detach().cpu().view(12, -1)
    for ours, stock_scores in zip(trained.scores(trained.dataset.query(users)), expected.numpy(), strict=True):
        assert np.diff(stock_scores[np.argsort(ours)]).min() > -1e-3 * stock_scores.std()
    assert saved.record.capabilities.history
    check_serving(saved, tmp_path / "bundle")


def test_a_model_that_scores_pairs_is_asked_only_for_the_candidates():
    results = run("FM", EVENTS, settings={"FM.epochs": 1, "protocol.negatives": 3})
    stage, trained = results.experiment.split.stage("test"), reopen(results.runs[0])
    lists, everything = results.runs[0].lists("test"), trained.scores(trained.stage_query(stage, stage.users))
    assert np.allclose(lists.scores[1:], np.take_along_axis(everything, lists.items[1:], axis=1))

    asked, predict = [], trained.model.predict
    trained.model.predict = lambda pairs: (asked.append(len(pairs)), predict(pairs))[1]
    trained.lists(stage, stage.users, 10)
    assert sum(asked) == 12 * 4


def test_a_sequential_target_follows_exactly_its_earlier_items():
    settings = {"NARM.epochs": 1, "NARM.MAX_ITEM_LIST_LENGTH": 2}
    trained = reopen(run("NARM", EVENTS, settings=settings).runs[0])
    histories, targets = trained.dataset.histories, 0
    for batch in trained.model.batches(np.random.default_rng(0)):
        for row in range(len(batch)):
            history = histories.take(batch["user_id"][[row]].numpy()).items.tolist()
            before = history[: history.index(batch["item_id"][row])][-2:]
            assert batch["item_id_list"][row].tolist() == [*before, 0][:2]
            assert batch["item_length"][row] == len(before)
            targets += 1
    assert targets == 12 * 3


def test_gcmc_ranks_by_what_it_learnt():
    trained = reopen(run("GCMC", EVENTS, settings={"GCMC.epochs": 1}).runs[0])
    model, users, items = trained.model, torch.full((16,), 3), torch.arange(1, 17)
    chances = get_model("GCMC").forward(model, model.user_features, model.item_features, users, items).softmax(dim=1)
    scores = torch.tensor(trained.scores(trained.dataset.query(np.array([3])))[0, 1:])
    assert torch.allclose(scores.sigmoid(), chances[:, 1], atol=1e-6)


def test_line_ends_when_every_user_has_an_item():
    everyone = EVENTS.drop_duplicates("user_id").assign(item_id="everywhere", timestamp=0)
    assert run("LINE", pd.concat([EVENTS, everyone]), settings={"LINE.epochs": 6}).failed == {}


def test_a_huge_catalogue_is_refused_at_once_and_the_other_models_go_on(capsys):
    events = pd.DataFrame({"user": np.arange(200_000) % 20, "item": np.arange(200_000)})
    results = run(["EASE", "ItemKNN", "Pop"], events, settings={"dataset.check_plausibility": False})
    assert [saved.model for saved in results.runs] == ["Pop"]
    assert all("CosineCF" in reason for reason in results.failed.values())
    said = capsys.readouterr().err
    assert said.index("EASE needs about 1,280.0 GB") < said.index("160 GB of similarities") < said.index("Pop:")


def test_a_sequential_model_leaves_torch_as_it_was():
    find_model("SASRec")
    assert not torch.is_anomaly_enabled()


def test_bert4rec_survives_a_batch_with_nothing_masked():
    assert run("BERT4Rec", EVENTS, settings={"BERT4Rec.epochs": 1, "BERT4Rec.train_batch_size": 1}).failed == {}


def test_a_graph_model_in_a_file_needs_no_stock_model_beside_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from recbole.model.general_recommender import LightGCN\n\nclass Mine(LightGCN):\n    pass\n"
    )
    EVENTS.to_csv("events.csv", index=False)
    outcome = python("-m", "recsys_plugins", "run", "mine.py:Mine", "--dataset=events.csv", "--set=Mine.epochs=1")
    assert outcome.code == 0, outcome.stderr
