"""Telling RecBole's files from a model's own settings, and dealing out their keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from recbole.utils import ModelType

from recsys_plugins.bridge.config import RECBOLE_FOLDER, negative_settings, stock_defaults
from recsys_plugins.bridge.yaml_keys.data_keys import translate_data
from recsys_plugins.bridge.yaml_keys.evaluation_keys import translate_evaluation
from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.models.registry import ModelSpec, find_model
from recsys_plugins.models.settings import TrainingSettings
from recsys_plugins.settings import read_yaml
from recsys_plugins.workflows.request import Request

# They steer RecBole's hardware, logs and files, name its inner fields, or serve models that do not run here.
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


@cache
def _framework_defaults() -> dict[str, Any]:
    return {"dataset": None, "encoding": None, **stock_defaults("overall"), **stock_defaults("dataset/sample")}


@cache
def _model_keys() -> set[str]:
    """The settings of any of RecBole's models. It ignores those that the model at hand does not have."""
    files = (RECBOLE_FOLDER / "properties" / "model").glob("*.yaml")
    return {*TrainingSettings.model_fields, *(key for file in files for key in stock_defaults(f"model/{file.stem}"))}


def with_recbole_files(request: Request, models: Sequence[Any]) -> Request:
    """The request, with RecBole's files among its `configs` turned into settings. What the command gives wins."""
    specs = [find_model(model) for model in models]
    own = {key for spec in specs for key in _keys_of(spec)}
    framework = {*_framework_defaults(), *_WITHOUT_EFFECT} - {*TrainingSettings.model_fields, *own}
    contents = {file: read_yaml(Path(file)) for file in request.configs if Path(file).is_file()}
    files = [file for file, content in contents.items() if framework & set(content)]
    if not files:
        return request

    # As in RecBole, a later file replaces a whole key.
    keys = Translation({str(key): value for file in files for key, value in contents[file].items()})
    dataset = translate_data(keys, request.dataset)
    sequential = all(spec.model_class.type == ModelType.SEQUENTIAL for spec in specs)
    protocol = translate_evaluation(keys, request.protocol, sequential)
    if (seed := keys.take("seed")) is not None:
        keys.became("seed", {"protocol.seed": seed}, f"--seed {seed}" if request.seed is None else "")
    _translate_models(keys, specs)
    _sort_the_rest(keys, own)

    names = ", ".join(map(str, files))
    if keys.refused:
        reasons = "".join(f"\n  {reason}" for reason in keys.refused)
        raise UserError(f"{names}: these keys would change the result and have no equivalent. Remove them.{reasons}")
    logger.info("\n  ".join([f"{names} is read as RecBole's settings:", *dict.fromkeys(keys.lines)]))
    if keys.idle:
        logger.info(f"  Without effect here: {', '.join(dict.fromkeys(keys.idle))}.")
    return replace(
        request,
        dataset=dataset,
        protocol=protocol,
        seed=seed if request.seed is None else request.seed,
        settings=_under(keys.settings, request.settings),
        configs=[file for file in request.configs if file not in files],
    )


def _keys_of(spec: ModelSpec) -> set[str]:
    return {field.alias or name for name, field in spec.schema.model_fields.items()}


def _translate_models(keys: Translation, specs: list[ModelSpec]) -> None:
    for key in list(keys.pending):
        if not (takers := [spec.name for spec in specs if key in _keys_of(spec)]):
            continue
        value = keys.pending.pop(key)
        if key == "train_neg_sample_args":
            value = negative_settings(value)
            if isinstance(value, dict) and value.get("dynamic"):
                keys.refuse("train_neg_sample_args: dynamic", "negatives are drawn without asking the model")
        elif key == "learner" and (value := str(value).lower()) == "sparse_adam":
            keys.refuse("learner", "sparse_adam is not offered. adam takes sparse gradients")
        keys.became(key, {f"{name}.{key}": value for name in takers})


def _sort_the_rest(keys: Translation, own: set[str]) -> None:
    defaults = _framework_defaults()
    for key, value in keys.pending.items():
        if key in _WITHOUT_EFFECT or (key in defaults and (value == defaults[key] or value in (None, [], {}))):
            keys.idle.append(key)
        elif key == "numerical_features":
            keys.became(key, {}, "every float column that is loaded is a feature, in buckets")
        elif key in _model_keys():
            keys.idle.append(key)
        elif key in defaults:
            keys.refuse(key, "it has no equivalent")
        else:
            hint = str(unknown("key", key, [*own, *defaults])).partition(" Choices:")[0]
            keys.refuse(key, hint[0].lower() + hint[1:].removesuffix("."))


def _under(translated: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of dotted keys. The given ones come last, so that they win when the keys are nested."""
    return {key: value for key, value in translated.items() if key not in given} | dict(given)
