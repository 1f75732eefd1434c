"""One model in stock RecBole, fixed only so that it starts, under our `loo` protocol. Prints JSON.

python benchmarks/stock_recbole.py FOLDER MODEL EPOCHS [BATCHES]

FOLDER holds data/data.inter. With 0 epochs it only loads and splits. With BATCHES, it times that many gradient steps,
after one to warm up, and gives the time of a whole epoch at that pace.
"""

import json
import os
import sys
import warnings
from functools import partial
from itertools import islice
from time import perf_counter

import numpy as np
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import ModelType, get_model, get_trainer, init_seed
from scipy import sparse


def main(folder: str, model_name: str, epochs: int, batches: int = 0) -> None:
    # Not through recsys_plugins.register(), whose imports would count towards the peer's time.
    np.float = float
    Config.compatibility_settings = lambda self: None
    sparse.dok_matrix._update = lambda matrix, cells: matrix.update(cells)
    torch.load = partial(torch.load, weights_only=False)  # it reads back only the checkpoint that it just wrote
    warnings.simplefilter("ignore")
    sys.argv = sys.argv[:1]
    os.chdir(folder)

    sequential = get_model(model_name).type == ModelType.SEQUENTIAL
    torch.autograd.set_detect_anomaly(False)  # importing a sequential model turns it on, which slows the peer
    settings = {
        "data_path": "./",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "group_by": "user", "mode": "full"},
        "valid_metric": "NDCG@10",
        "epochs": epochs,
        **({"train_neg_sample_args": None} if sequential else {"stopping_step": epochs}),
    }
    config = Config(model_name, "data", config_dict=settings)
    init_seed(config["seed"], reproducibility=True)
    started = perf_counter()
    train, valid, test = data_preparation(config, create_dataset(config))
    loaded = perf_counter()
    figures = {"load": loaded - started}
    if epochs:
        model = get_model(model_name)(config, train.dataset).to(config["device"])
        trainer = get_trainer(config["MODEL_TYPE"], model_name)(config, model)
    if batches:
        steps = iter(train)
        trainer._train_epoch(islice(steps, 1), 0)
        started = perf_counter()
        trainer._train_epoch(islice(steps, batches), 0)
        figures |= {"epoch": (perf_counter() - started) / batches * len(train), "batches": len(train)}
    elif epochs:
        if sequential:
            hide_seen_items(trainer, train)
        curve = figures["valid"] = []
        trainer.fit(train, valid, verbose=False, callback_fn=lambda _, score: curve.append(float(score)))
        fitted = perf_counter()
        figures |= {"fit": fitted - loaded, "ndcg": float(trainer.evaluate(test)["ndcg@10"])}
        figures["evaluate"] = perf_counter() - fitted
    print(json.dumps(figures))


def hide_seen_items(trainer, train) -> None:
    """RecBole lists seen items for sequential models, which lowers their scores. Hidden, they compare with ours."""
    rows, device = train.dataset.inter_feat, trainer.device
    seen = torch.zeros(train.dataset.user_num, train.dataset.item_num, dtype=torch.bool)
    seen[rows["user_id"], rows["item_id"]] = True
    seen[rows["user_id"], rows["item_id_list"][:, 0]] = True  # a first item is no one's target
    seen, score = seen.to(device), trainer.model.full_sort_predict

    def masked(users):
        hidden = seen[users["user_id"]].scatter(1, users["item_id_list"], True)
        return score(users).masked_fill(hidden, -torch.inf)

    trainer.model.full_sort_predict = masked


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
