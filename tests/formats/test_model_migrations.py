"""Saved runs of models whose settings or weights have changed since their release."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.utils import get_model
from safetensors.numpy import save_file

from recsys_plugins import Experiment, UserError, run
from recsys_plugins.bridge.weights import Solved, capture
from recsys_plugins.models.registry import find_model
from recsys_plugins.store.records import RunOutput
from recsys_plugins.store.trials import saved_searches
from recsys_plugins.workflows.saved_models import reopen
from tests.helpers import clustered_events


@pytest.fixture
def experiment():
    shutil.unpack_archive(Path(__file__).with_name("version-2.zip"))
    return Experiment.latest()


def test_saved_runs_and_searches_lose_the_settings_without_effect(experiment):
    assert experiment.run("Pop").record.settings == experiment.run("Pop").resolved_settings() == {}
    assert "stopping_step" not in experiment.run("BayesianPMF").record.settings
    assert experiment.run("BPR").record.settings["epochs"] == 2
    assert saved_searches(experiment)[0].plan.settings.keys() == {"k", "shrink", "knn_method"}
    assert Experiment.latest("orders").run("Random").record.capabilities.random_order


@pytest.mark.parametrize("model", ["Pop", "ItemKNN", "BayesianPMF"])
def test_the_same_result_keeps_the_identity_that_hybrids_know_it_by(experiment, model):
    saved = experiment.run(model)
    settings = find_model(model).settings(saved.record.settings).model_dump(mode="json", by_alias=True)
    # Before they are saved, lists have a column for each item number of so small a catalogue.
    lists = [saved.lists(stage) for stage in ("valid", "test")]
    padding = [((0, 0), (0, saved.split.item_ids.size - stored.items.shape[1])) for stored in lists]
    lists = [replace(stored, items=np.pad(stored.items, pad)) for stored, pad in zip(lists, padding, strict=True)]
    assert RunOutput(saved.record.model_copy(update={"settings": settings}), *lists).identity == saved.identity


@pytest.mark.parametrize(
    ("model", "key"), [("Pop", "epochs"), ("EASE", "learner"), ("NCEPLRec", "epochs"), ("BayesianPMF", "stopping_step")]
)
def test_a_removed_setting_is_refused_with_the_fix(model, key):
    with pytest.raises(UserError, match=f"{model} has no setting '{key}', which would have no effect.* Remove it"):
        find_model(model).settings({key: 1})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "settings"), [("NCEPLRec", {"rank": 4}), ("NCEPLRec", {}), ("AsymKNN", {})])
def test_version_1_weights_give_their_scores(name, settings):
    """Version 1 saved the attributes of RecBole's class."""
    (saved,) = run(name, clustered_events(), settings={f"{name}.{key}": value for key, value in settings.items()}).runs
    dataset = reopen(saved).dataset
    stock = type(name, (Solved, get_model(name)), {})(dataset.config, dataset)
    save_file(capture(stock), saved.path / "weights.safetensors")
    capabilities = saved.record.capabilities.model_copy(update={"history": False, "embeddings": False})
    old = replace(saved, record=saved.record.model_copy(update={"capabilities": capabilities}))

    users = np.arange(1, dataset.user_num)
    expected = stock.full_sort_predict({"user_id": torch.tensor(users)}).view(len(users), -1)
    np.testing.assert_allclose(reopen(old).scores(dataset.query(users)), expected, rtol=1e-3, atol=1e-6)
