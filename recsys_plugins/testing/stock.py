"""Run a model in stock RecBole, on a split that was made here."""

import os
import sys
import warnings
from contextlib import chdir, closing
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import init_seed

from recsys_plugins.core.ids import Ids
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.split import Split
from recsys_plugins.models.registration import register

_NAME = "shared"
_PARTS = ("train", "valid", "test")


def run_in_stock(model_class: type[Any], settings: dict[str, Any], split: Split, folder: Path) -> dict[str, Any]:
    """Build, train and grade a model with stock RecBole's Config, Dataset, loaders and Trainer.

    Args:
        model_class: A plugin, or a plain RecBole model.
        settings: Keys of RecBole's config.
        split: The rows and features, which are written into `folder` as RecBole's atomic files.
        folder: A scratch folder for those files and for RecBole's checkpoints and logs.

    Returns:
        A dictionary with the trained `model`, and with RecBole's metrics under `valid` and `test`.
    """
    register()
    _write(split, folder / _NAME)
    given = {
        "data_path": str(folder),
        "benchmark_filename": list(_PARTS),
        "eval_args": {"order": "TO" if split.info.ordered else "RO"},
        "valid_metric": split.protocol.lead_metric,
        "topk": split.protocol.topk,
        "eval_batch_size": 2**20,
        "gpu_id": os.environ.get("CUDA_VISIBLE_DEVICES", "0"),
    }
    # RecBole writes to the working directory, reads the command line, changes the environment and warns a great deal.
    no_arguments = mock.patch.object(sys, "argv", sys.argv[:1])
    with chdir(folder), no_arguments, mock.patch.dict(os.environ), warnings.catch_warnings(action="ignore"):
        config = Config(model_class, _NAME, config_dict=given | settings)
        train, valid, test = data_preparation(config, create_dataset(config))
        init_seed(config["seed"], config["reproducibility"])
        model = model_class(config, train.dataset).to(config["device"])
        trainer = Trainer(config, model)
        with closing(trainer.tensorboard):
            _, valid_metrics = trainer.fit(train, valid, verbose=False)
            return {"model": model, "valid": valid_metrics, "test": trainer.evaluate(test)}


def _write(split: Split, folder: Path) -> None:
    """Write the split's parts and features into `folder` as RecBole's atomic files."""
    folder.mkdir(parents=True)
    for part in _PARTS:
        rows = split.parts[part]
        table: dict[str, Any] = {
            "user_id:token": split.user_ids.text(rows["user"]),
            "item_id:token": split.item_ids.text(rows["item"]),
        }
        for name in rows.filter(["rating", "timestamp"]):
            values = rows[name].to_numpy()
            numbers = values.astype("datetime64[s]") if values.dtype.kind == "M" else values
            table[f"{name}:float"] = numbers.astype(float)
        pd.DataFrame(table).to_csv(folder / f"{_NAME}.{part}.inter", sep="\t", index=False)
    _write_features(split.users, split.user_ids, "user", folder)
    _write_features(split.items, split.item_ids, "item", folder)


def _write_features(table: FeatureTable, ids: Ids, role: str, folder: Path) -> None:
    columns = table.columns
    types = dict.fromkeys(columns.categorical, "token") | dict.fromkeys(columns.numeric, "float")
    types |= dict.fromkeys([*columns.text, *columns.multi_valued], "token_seq")
    frame = table.frame[list(types)].set_axis(ids.index.rename(f"{role}_id:token"))
    for name, separator in columns.multi_valued.items():
        frame[name] = frame[name].str.replace(" ", "_").str.replace(separator, " ")
    if types:
        frame.rename(columns=lambda name: f"{name}:{types[name]}").to_csv(folder / f"{_NAME}.{role}", sep="\t")
