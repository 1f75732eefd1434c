"""Finds RecBole's YAML files among the `--config` files, and translates their keys into our settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from recbole.utils import ModelType

from recsys_plugins.bridge.config import RECBOLE_FOLDER, negative_settings, stock_defaults
from recsys_plugins.bridge.yaml_keys.data_keys import translate_data
from recsys_plugins.bridge.yaml_keys.evaluation_keys import translate_evaluation
from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.console import logger
from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.models.registry import ModelSpec, find_model
from recsys_plugins.models.settings import TrainingSettings
from recsys_plugins.settings import read_yaml

# These keys control RecBole's hardware, logs and files, name its internal fields, or belong to models that we lack.
_WITHOUT_EFFECT = {
    *("model", "gpu_id", "use_gpu", "worker", "nproc", "world_size", "ip", "port", "offset", "group_offset"),
    *("reproducibility", "enable_amp", "enable_scaler", "eval_batch_size", "neg_sampling", "training_neg_sample_num"),
    *("state", "show_progress", "log_wandb", "wandb_project", "loss_decimal_place", "metric_decimal_place"),
    *("checkpoint_dir", "save_dataset", "dataset_save_path", "save_dataloaders", "dataloaders_save_path"),
    *("NEG_PREFIX", "LIST_SUFFIX", "ITEM_LIST_LENGTH_FIELD", "POSITION_FIELD", "MAX_ITEM_LIST_LENGTH", "require_pow"),
    *("HEAD_ENTITY_ID_FIELD", "TAIL_ENTITY_ID_FIELD", "RELATION_ID_FIELD", "ENTITY_ID_FIELD", "kg_reverse_r"),
    *("entity_kg_num_interval", "relation_kg_num_interval", "alias_of_entity_id", "alias_of_relation_id"),
    *("normalize_all", "normalize_field", "tail_ratio"),
}


@dataclass(frozen=True, eq=False)
class RecBoleFiles:
    """RecBole's YAML `files` and what they mean here. A dataset, protocol or seed that the command gave is kept."""

    files: list[Path | str]
    dataset: DatasetSource
    protocol: str | Path
    seed: int | None
    settings: dict[str, Any]


@cache
def _framework_defaults() -> dict[str, Any]:
    return {"dataset": None, "encoding": None, **stock_defaults("overall"), **stock_defaults("dataset/sample")}


@cache
def _all_model_settings() -> set[str]:
    """Return the settings of all of RecBole's models. RecBole accepts each of them for any model, and ignores it."""
    files = (RECBOLE_FOLDER / "properties" / "model").glob("*.yaml")
    return {*TrainingSettings.model_fields, *(key for file in files for key in stock_defaults(f"model/{file.stem}"))}


def read_recbole_files(
    configs: Sequence[Path | str],
    models: Sequence[Any],
    dataset: DatasetSource | None,
    protocol: str | Path | None,
    seed: int | None,
) -> RecBoleFiles | None:
    """Translate RecBole's files among `configs`, or return None if there are none.

    A file counts as RecBole's if it has a key of the framework, such as `eval_args`, and not only a model's settings.
    `dataset`, `protocol` and `seed` are what the command gave. They win over the files unless they are None.
    """
    specs = [find_model(model) for model in models]
    model_settings = {key for spec in specs for key in _setting_names(spec)}
    framework = {*_framework_defaults(), *_WITHOUT_EFFECT} - {*TrainingSettings.model_fields, *model_settings}
    contents = {file: read_yaml(Path(file)) for file in configs if Path(file).is_file()}
    files = [file for file, content in contents.items() if framework & set(content)]
    if not files:
        return None

    # As in RecBole, a later file replaces a whole key.
    keys = Translation({str(key): value for file in files for key, value in contents[file].items()})
    dataset = translate_data(keys, dataset)
    sequential = all(spec.model_class.type == ModelType.SEQUENTIAL for spec in specs)
    protocol = translate_evaluation(keys, protocol, sequential)
    if (file_seed := keys.take("seed")) is not None:
        keys.became("seed", {"protocol.seed": file_seed}, f"--seed {file_seed}" if seed is None else "")
    _translate_models(keys, specs)
    _classify_remaining_keys(keys, model_settings)

    names = ", ".join(map(str, files))
    if keys.refused:
        reasons = "".join(f"\n  {reason}" for reason in keys.refused)
        raise UserError(f"{names}: these keys would change the result and have no equivalent. Remove them.{reasons}")
    logger.info("\n  ".join([f"{names} is read as RecBole's settings:", *dict.fromkeys(keys.lines)]))
    if keys.idle:
        logger.info(f"  Without effect here: {', '.join(dict.fromkeys(keys.idle))}.")
    return RecBoleFiles(files, dataset, protocol, file_seed if seed is None else seed, keys.settings)


def _setting_names(spec: ModelSpec) -> set[str]:
    """Return the names of a model's settings, as a YAML file spells them."""
    return {field.alias or name for name, field in spec.schema.model_fields.items()}


def _translate_models(keys: Translation, specs: list[ModelSpec]) -> None:
    """Give each key to all of the models that have a setting of that name."""
    for key in list(keys.pending):
        if not (models_with_key := [spec.name for spec in specs if key in _setting_names(spec)]):
            continue
        value = keys.pending.pop(key)
        if key == "train_neg_sample_args":
            value = negative_settings(value)
            if isinstance(value, dict) and value.get("dynamic"):
                keys.refuse("train_neg_sample_args: dynamic", "negatives are drawn without asking the model")
        elif key == "learner" and (value := str(value).lower()) == "sparse_adam":
            keys.refuse("learner", "sparse_adam is not offered. adam takes sparse gradients")
        keys.became(key, {f"{name}.{key}": value for name in models_with_key})


def _classify_remaining_keys(keys: Translation, model_settings: set[str]) -> None:
    """Record each key that is left as having no effect, or refuse it if ignoring it would change the result."""
    defaults = _framework_defaults()
    for key, value in keys.pending.items():
        if key in _WITHOUT_EFFECT or (key in defaults and (value == defaults[key] or value in (None, [], {}))):
            keys.idle.append(key)
        elif key == "numerical_features":
            keys.became(key, {}, "every float column that is loaded is a feature, in buckets")
        elif key in _all_model_settings():
            keys.idle.append(key)
        elif key in defaults:
            keys.refuse(key, "it has no equivalent")
        else:
            hint = str(unknown("key", key, [*model_settings, *defaults])).partition(" Choices:")[0]
            keys.refuse(key, hint[0].lower() + hint[1:].removesuffix("."))
