"""Finds RecBole's YAML files among the `--config` files, and translates their keys into our settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from recbole.utils import InputType, ModelType

from recsys_plugins.bridge.config import RECBOLE_FOLDER, negative_settings, stock_defaults
from recsys_plugins.bridge.yaml_keys.column_keys import translate_columns
from recsys_plugins.bridge.yaml_keys.defaults import load_defaults
from recsys_plugins.bridge.yaml_keys.evaluation_keys import translate_metrics, translate_protocol
from recsys_plugins.bridge.yaml_keys.file_keys import translate_files, translate_source
from recsys_plugins.bridge.yaml_keys.row_keys import translate_rows
from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.console import logger
from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.models.registry import ModelSpec, find_model
from recsys_plugins.models.settings import TrainingSettings
from recsys_plugins.settings import read_yaml
from recsys_plugins.workflows.recbole_differences import add_model_differences, add_protocol_differences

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
    command_settings: Mapping[str, Any],
) -> RecBoleFiles | None:
    """Translate RecBole's files among `configs`, or return None if there are none.

    A file counts as RecBole's if it has a key of the framework, such as `eval_args`, and not only a model's settings.
    `dataset`, `protocol` and `seed` are what the command gave. They win over the files unless they are None.
    `command_settings` are what it gave with `--set`.
    """
    specs = [find_model(model) for model in models]
    model_settings = {key for spec in specs for key in _setting_names(spec)}
    framework = {*_framework_defaults(), *_WITHOUT_EFFECT} - {*TrainingSettings.model_fields, *model_settings}
    contents = {file: read_yaml(Path(file)) for file in configs if Path(file).is_file()}
    files = [file for file, content in contents.items() if framework & set(content)]
    if not files:
        return None

    # As in RecBole, a later file replaces a whole key.
    translation = Translation({str(key): value for file in files for key, value in contents[file].items()})
    dataset = translate_source(translation, dataset)
    dataset_name = Path(dataset).name if isinstance(dataset, str | Path) else ""
    translation.defaults = load_defaults({spec.name: spec.model_class for spec in specs}, dataset_name)
    atomic_files = translate_files(translation, dataset)
    if translation.has_given_split and atomic_files.training_suffix != "train.inter":
        # A folder is recognised by the usual names of its files, so the training file stands for this dataset.
        dataset = Path(translation.settings["dataset.interactions"])
        translation.settings["dataset.name"] = dataset.parent.resolve().name
    columns = translate_columns(translation, atomic_files, any(map(_reads_features, specs)))
    translate_rows(translation, columns)

    follows_file = protocol is None
    translate_metrics(translation, follows_file, command_settings)
    if protocol is None:
        protocol = translate_protocol(translation, [spec.name for spec in specs if spec.is_sequential])
    else:
        for key in filter(translation.is_in_file, ("eval_args", "repeatable")):
            translation.take(key)
            translation.add_remark(key, "not used, since the command names a protocol")
    if translation.is_in_file("seed") and (file_seed := translation.take("seed")) is not None:
        translation.add_settings("seed", {"protocol.seed": file_seed}, f"--seed {file_seed}" if seed is None else "")
        seed = file_seed if seed is None else seed
    _translate_model_defaults(translation, specs, follows_file)
    _translate_model_settings(translation, specs)
    _classify_remaining_keys(translation, model_settings)

    names = ", ".join(map(str, files))
    if translation.refusals:
        reasons = "".join(f"\n  {reason}" for reason in dict.fromkeys(translation.refusals))
        raise UserError(f"{names}: these keys change the result, and cannot be followed as in RecBole.{reasons}")
    settings = translation.settings | dict(command_settings)
    if follows_file:
        add_protocol_differences(translation, specs, protocol, settings)
    add_model_differences(translation, specs, settings)
    _log_translation(translation, names)
    return RecBoleFiles(files, dataset, protocol, seed, translation.settings)


def _log_translation(translation: Translation, file_names: str) -> None:
    """Tell the user what each key means here, and where figures will differ from RecBole's."""
    logger.info("\n  ".join([f"{file_names} is read as RecBole's settings:", *dict.fromkeys(translation.explanations)]))
    if translation.unused_keys:
        logger.info(f"  Without effect here: {', '.join(dict.fromkeys(translation.unused_keys))}.")
    if translation.differences:
        heading = "Figures differ from RecBole's on purpose in these ways. docs/recbole.md has the smaller ones."
        logger.info("\n  ".join([heading, *translation.differences]))


def _setting_names(spec: ModelSpec) -> set[str]:
    """Return the names of a model's settings, as a YAML file spells them."""
    return {field.alias or name for name, field in spec.schema.model_fields.items()}


def _reads_features(spec: ModelSpec) -> bool:
    """Return whether this is one of RecBole's kinds of model that read the features of users or items."""
    reads_all = spec.is_sequential and spec.model_class.input_type == InputType.POINTWISE
    return reads_all or spec.model_class.type == ModelType.CONTEXT or "selected_features" in _setting_names(spec)


def _translate_model_defaults(translation: Translation, specs: list[ModelSpec], follows_file: bool) -> None:
    """Apply those of RecBole's defaults for a model that are not the model's defaults here.

    `follows_file` is false if the command names a protocol, and so asks for a task that is not RecBole's.
    """
    settings = translation.settings
    item_features = [*settings.get("dataset.items.categorical", []), *settings.get("dataset.items.multi_valued", [])]
    for spec in specs:
        defaults = translation.defaults.by_model[spec.name]
        selected = defaults.get("selected_features")
        if selected and set(selected) <= set(item_features) and not translation.is_in_file("selected_features"):
            translation.add_settings("selected_features", {f"{spec.name}.selected_features": selected})
        negatives = translation.untranslated.get("train_neg_sample_args", defaults["train_neg_sample_args"])
        if follows_file and spec.model_class.type == ModelType.CONTEXT and negative_settings(negatives) is None:
            reason = f"{spec.name} learns from sampled negatives here, not from labels. Write {{distribution: uniform}}"
            translation.add_refusal("train_neg_sample_args", reason)


def _translate_model_settings(translation: Translation, specs: list[ModelSpec]) -> None:
    """Give each key to all of the models that have a setting of that name."""
    for key in list(translation.untranslated):
        if not (models_with_key := [spec.name for spec in specs if key in _setting_names(spec)]):
            continue
        value = translation.take(key)
        if key == "train_neg_sample_args":
            value = negative_settings(value)
            if isinstance(value, dict) and value.get("dynamic"):
                translation.add_refusal(key, "dynamic is not offered: negatives are drawn without asking the model")
        elif key == "learner" and (value := str(value).lower()) == "sparse_adam":
            translation.add_refusal(key, "sparse_adam is not offered. adam takes sparse gradients")
        translation.add_settings(key, {f"{name}.{key}": value for name in models_with_key})


def _classify_remaining_keys(translation: Translation, model_settings: set[str]) -> None:
    """Record each key that is left as having no effect, or as a refusal if ignoring it would change the result."""
    defaults = _framework_defaults()
    for key, value in list(translation.untranslated.items()):
        is_default = key in defaults and (value == defaults[key] or value in (None, [], {}))
        if key in _WITHOUT_EFFECT or is_default or key in _all_model_settings():
            translation.skip(key)
        elif key in defaults:
            translation.add_refusal(key, "remove it")
        else:
            hint = str(unknown("key", key, [*model_settings, *defaults])).partition(" Choices:")[0]
            translation.add_refusal(key, hint[0].lower() + hint[1:].removesuffix("."))
