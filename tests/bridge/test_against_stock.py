"""Stock RecBole, with its own Config, Dataset, loaders and Trainer, grades the same models on the same split."""

import numpy as np
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import get_model

from recsys_plugins import run
from recsys_plugins.workflows.saved_models import reopen
from tests.helpers import clustered_events

METRICS = ["Recall", "MRR", "NDCG", "Hit", "Precision", "MAP"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "protocol"), [("ItemKNN", "ratio"), ("BPR", "loo")])
def test_figures_equal_stock_recboles(name, protocol, tmp_path, monkeypatch):
    # With fewer items than neighbours, nothing depends on how the two sides number items with equal similarity.
    dataset = clustered_events(users=200, items=90, per_user=25)
    model_settings = {} if name == "ItemKNN" else {"epochs": 3, "learning_rate": 0.01}
    prefixed = {f"{name}.{key}": value for key, value in model_settings.items()}
    results = run(name, dataset, protocol, prefixed | {"protocol.refit": False})
    split, (ours,) = results.experiment.split, results.runs

    (tmp_path / "same").mkdir()
    for part, rows in split.parts.items():
        atomic = rows[["user", "item"]].set_axis(["user_id:token", "item_id:token"], axis=1)
        atomic.to_csv(tmp_path / "same" / f"same.{part}.inter", sep="\t", index=False)
    monkeypatch.setattr(Config, "compatibility_settings", lambda self: None)
    monkeypatch.setattr("sys.argv", ["recbole"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    settings = {"data_path": str(tmp_path), "benchmark_filename": list(split.parts), "metrics": METRICS}
    settings |= {"metric_decimal_place": 8, "eval_batch_size": 10**6, "gpu_id": "", **model_settings}
    config = Config(name, "same", config_dict=settings)
    dataset = create_dataset(config)
    train, valid, test = data_preparation(config, dataset)
    model = get_model(name)(config, train.dataset)
    if name == "BPR":
        weights = reopen(ours).model.state_dict()
        for side in ("user", "item"):
            our_numbers = np.array([0, *map(int, dataset.field2id_token[f"{side}_id"][1:])])
            getattr(model, f"{side}_embedding").weight.data = weights[f"{side}_embedding.weight"].cpu()[our_numbers]

    trainer = Trainer(config, model)
    with torch.no_grad():
        assert ours.record.valid == pytest.approx(trainer.evaluate(valid, load_best_model=False), abs=1e-7)
        assert ours.record.test == pytest.approx(trainer.evaluate(test, load_best_model=False), abs=1e-7)
    assert ours.record.test["ndcg@10"] > 0.03
