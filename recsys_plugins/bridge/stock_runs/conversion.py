"""Convert the Config and Dataset that unmodified RecBole makes to those that a plugin's constructor expects."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from recbole.config import Config as StockConfig
from recbole.data.dataset import Dataset

from recsys_plugins.bridge.config import Config, negative_settings
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.reading.publishers import open_table
from recsys_plugins.data.reading.sides import read_side
from recsys_plugins.data.reading.spec import ColumnRoles, DatasetSpec, FileFormat, SideFile
from recsys_plugins.data.split import Split
from recsys_plugins.data.split_info import SplitInfo, Summary
from recsys_plugins.errors import UserError
from recsys_plugins.settings import validate

_SHARED_KEYS = ("USER_ID_FIELD", "ITEM_ID_FIELD", "RATING_FIELD", "TIME_FIELD", "LABEL_FIELD", "NEG_PREFIX", "device")


def from_stock(model_class: type[Any], config: StockConfig, dataset: Dataset) -> tuple[Config, TrainingSet]:
    """Return a plugin's Config and TrainingSet for RecBole's `config` and `dataset`, keeping RecBole's id numbers."""
    plugin_config = Config(model_class, _settings(model_class, config), config["seed"])
    for key in _SHARED_KEYS:
        plugin_config[key] = config[key]
    if isinstance(dataset.inter_feat, pd.DataFrame):
        raise UserError(
            f"{model_class.__name__} was given a dataset that is not split yet, and so holds the test rows. "
            "Call data_preparation(config, dataset) first, and pass train_data.dataset."
        )
    # The whole dataset still holds all rows after it was split, so use the training part that the hook recorded.
    training = vars(dataset).get("training_part", dataset)
    return plugin_config, TrainingSet(plugin_config, _split(config, training), ("train",))


def _settings(model_class: type[Any], config: StockConfig) -> Any:
    """Return the plugin's settings: the values that the user gave to RecBole, and otherwise its defaults."""
    keys = {field.alias or name for name, field in model_class.Settings.model_fields.items()}
    given = {
        key: config[key]
        for key in keys
        if key in config.external_config_dict or config[key] != config.internal_config_dict.get(key)
    }
    if "train_neg_sample_args" in given:
        given["train_neg_sample_args"] = negative_settings(given["train_neg_sample_args"])
    return validate(model_class.Settings, given, model_class.__name__)


def _split(config: StockConfig, dataset: Dataset) -> Split:
    """Return a split whose training part holds the rows of RecBole's `dataset`, and whose other parts are empty."""
    fields = {"user": dataset.uid_field, "item": dataset.iid_field}
    user_ids, item_ids = (Ids(pd.Index(dataset.field2id_token[f][1:].tolist(), dtype=object)) for f in fields.values())
    fields |= {"rating": config["RATING_FIELD"], "timestamp": dataset.time_field}
    rows = pd.DataFrame({name: dataset.inter_feat[f].numpy() for name, f in fields.items() if f in dataset.inter_feat})
    rows = rows.astype({name: np.int32 if name in ("user", "item") else np.float64 for name in rows})
    for name, field in fields.items():
        if bounds := vars(dataset).get("rescaled", {}).get(field):
            # Rounding removes the noise of float32, which holds about seven digits of the range.
            digits = 5 - int(np.log10(max(bounds[1] - bounds[0], 1e-9)))
            rows[name] = (bounds[0] + rows[name] * (bounds[1] - bounds[0])).round(max(digits, 0))
    rows = rows.sort_values([name for name in ("user", "timestamp") if name in rows], kind="stable")
    rows = rows.drop_duplicates(["user", "item"], ignore_index=True)

    ordered = "timestamp" in rows and config["eval_args"]["order"] == "TO"
    # RecBole's sort keeps the file's order among equal times, and its targets follow that order.
    protocol = Protocol(name="recbole", split="leave-one-out" if ordered else "random", ties="file")
    summary = Summary(rows_read=len(rows), interactions=len(rows), users=len(user_ids), items=len(item_ids), dropped={})
    info = SplitInfo(
        dataset=dataset.dataset_name, caveat="", protocol=protocol, summary=summary, given=True, ordered=ordered
    )
    users, items = _features(dataset, "user", user_ids), _features(dataset, "item", item_ids)
    parts = {"train": rows, "valid": rows[:0], "test": rows[:0]}
    return Split(info, user_ids, item_ids, users, items, parts, {}, rows[:0][["user", "item"]])


def _features(dataset: Dataset, role: str, ids: Ids) -> FeatureTable:
    """Return the user or item features that RecBole loaded. They are read again, since its tensors lose the text."""
    if (loaded := getattr(dataset, f"{role}_feat")) is None:
        return FeatureTable().aligned(ids)
    path = Path(dataset.dataset_path, f"{dataset.dataset_name}.{role}")
    form = FileFormat(separator=dataset.config["field_separator"], encoding=dataset.config["encoding"], quoted=False)
    frame = pd.read_csv(path, sep=form.separator, encoding=form.encoding, dtype=str, quoting=3, keep_default_na=False)
    kept = [name for name in frame if name.rpartition(":")[0] in loaded]
    file: Any = path if len(kept) == frame.shape[1] else frame[kept]
    side = SideFile(file=file, separator=form.separator, encoding=form.encoding)
    pair = pd.DataFrame({dataset.uid_field: ["u"], dataset.iid_field: ["i"]})
    columns = ColumnRoles(user=dataset.uid_field, item=dataset.iid_field)
    spec = DatasetSpec(name=dataset.dataset_name, interactions=[pair], columns=columns, **{f"{role}s": side})
    return read_side(role, spec, [open_table(pair, spec, set(), "dataset")], ids.index).aligned(ids)
