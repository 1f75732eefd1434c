"""One model in stock RecBole, patched only so that it starts, under our `loo` protocol. Prints JSON.

python benchmarks/stock_recbole.py FOLDER MODEL EPOCHS

FOLDER holds data/data.inter. With 0 epochs it only loads and splits.
"""

import json
import os
import sys
import warnings
from functools import partial
from time import perf_counter

import numpy as np
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer, init_seed


def main(folder: str, model_name: str, epochs: int) -> None:
    np.float = float
    Config.compatibility_settings = lambda self: None
    torch.load = partial(torch.load, weights_only=False)  # it reads back only the checkpoint that it just wrote
    warnings.simplefilter("ignore")
    sys.argv = sys.argv[:1]
    os.chdir(folder)

    settings = {
        "data_path": "./",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "group_by": "user", "mode": "full"},
        "valid_metric": "NDCG@10",
        "epochs": epochs,
        "stopping_step": epochs,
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
        trainer.fit(train, valid, verbose=False)
        fitted = perf_counter()
        figures |= {"fit": fitted - loaded, "ndcg": float(trainer.evaluate(test)["ndcg@10"])}
        figures["evaluate"] = perf_counter() - fitted
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
