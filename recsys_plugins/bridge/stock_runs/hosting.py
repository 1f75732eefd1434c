"""Hooks with which unmodified RecBole finds a plugin by name, uses its defaults and trains it on its batches.

The hooks change nothing for other models.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from recbole.config import Config as StockConfig
from recbole.data.dataset import Dataset
from recbole.trainer import Trainer as StockTrainer

from recsys_plugins.bridge.config import stock_defaults
from recsys_plugins.bridge.trainer import Trainer

_PACKAGE = "recbole.model.general_recommender"
_TRAINER_KEYS = ("epochs", "eval_step", "stopping_step", "learner", "learning_rate", "weight_decay", "train_batch_size")

# Takes a model's name in lower case. Returns a function that loads its class, or None if there is no such model.
FindModel = Callable[[str], Callable[[], type[Any]] | None]


class _ModelModules(MetaPathFinder, Loader):
    """An import hook that makes up a module for each plugin, as RecBole's `get_model` imports one by model name."""

    def __init__(self, find: FindModel) -> None:
        self.find = find

    def find_spec(self, fullname: str, *_: Any) -> ModuleSpec | None:
        package, _dot, name = fullname.rpartition(".")
        return ModuleSpec(fullname, self) if package == _PACKAGE and self.find(name) else None

    def exec_module(self, module: ModuleType) -> None:
        def model_class(name: str) -> type[Any]:
            # The class is looked up on each use, because a notebook may have redefined it.
            if name.lower() != module.__name__.rpartition(".")[2] or not (load := self.find(name.lower())):
                raise AttributeError(name)
            return load()

        vars(module)["__getattr__"] = model_class


@cache
def host_plugins(find: FindModel, replaced: tuple[str, ...]) -> None:
    """Install the hooks in RecBole.

    Args:
        find: Looks a plugin up by its name.
        replaced: The names of RecBole's models that give way to a plugin of the same name.
    """
    import_module(_PACKAGE)
    finder = _ModelModules(find)
    sys.meta_path.append(finder)
    for name in replaced:
        module = ModuleType(f"{_PACKAGE}.{name.lower()}")
        module.__spec__ = ModuleSpec(module.__name__, finder)
        finder.exec_module(module)
        sys.modules[module.__name__] = module
    _wrap_with_hook(StockConfig, "_load_internal_config_dict", _load_defaults)
    _wrap_with_hook(Dataset, "_normalize", _normalize)
    _wrap_with_hook(Dataset, "build", _build)
    _wrap_with_hook(StockTrainer, "fit", _fit)
    _wrap_with_hook(import_module("recbole.quick_start.quick_start"), "get_flops", _count_flops)


def _wrap_with_hook(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Replace the function `owner.name` with `hook`, which receives the original function as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *arguments, **options: hook(original, *arguments, **options)))


def _is_plugin(model: Any) -> bool:
    return hasattr(model, "learning_rate_factor") and hasattr(model, "Settings")


def _load_defaults(original: Any, config: StockConfig, name: str, model_class: Any, dataset: str) -> None:
    """Add a plugin's training defaults, and the columns that it needs, to the defaults of RecBole's config."""
    original(config, name, model_class, dataset)
    if not _is_plugin(model_class):
        return
    defaults = config.internal_config_dict
    declared = {key: field.default for key, field in model_class.Settings.model_fields.items()}
    defaults |= {key: declared[key] for key in _TRAINER_KEYS if isinstance(declared.get(key), int | float | str)}
    defaults["train_neg_sample_args"] = None  # A plugin samples negatives itself.

    given = stock_defaults("dataset/sample") | config.external_config_dict
    if not given["unload_col"]:
        defaults["load_col"] = {"inter": [given[f"{role}_FIELD"] for role in ("USER_ID", "ITEM_ID", "RATING", "TIME")]}
        if model_class.capabilities.features or model_class.capabilities.new_items:
            defaults["load_col"] |= {"user": "*", "item": "*"}


def _normalize(original: Any, dataset: Dataset) -> None:
    """Record the original range of ratings and times that RecBole rescales to 0..1, so that plugins can undo that."""
    rows = dataset.inter_feat
    fields = [field for field in (dataset.config["RATING_FIELD"], dataset.time_field) if field in rows]
    before = {field: (rows[field].min(), rows[field].max()) for field in fields if rows[field].dtype.kind == "f"}
    original(dataset)
    rows = dataset.inter_feat
    dataset.rescaled = {
        field: bounds for field, bounds in before.items() if bounds != (rows[field].min(), rows[field].max())
    }


def _build(original: Any, dataset: Dataset) -> list[Dataset]:
    """Record the training part of a dataset as RecBole splits it, so that a plugin is never given the other rows."""
    vars(dataset).pop("training_part", None)
    parts = original(dataset)
    dataset.training_part = parts[0]
    return parts


def _fit(original: Any, trainer: StockTrainer, *arguments: Any, **options: Any) -> Any:
    """Run RecBole's `fit`, which validates, stops and saves, but train a plugin's epochs with our Trainer."""
    if _is_plugin(trainer.model) and not isinstance(trainer, Trainer):
        model = trainer.model
        plugin_trainer = Trainer(model.config, model)
        trainer.epochs, trainer.eval_step = plugin_trainer.epochs, min(trainer.eval_step, plugin_trainer.epochs)
        trainer._train_epoch = lambda _data, epoch, **_: plugin_trainer.train_epoch(model.dataset, epoch)
    return original(trainer, *arguments, **options)


def _count_flops(original: Any, model: Any, *arguments: Any, **options: Any) -> Any:
    """Skip RecBole's count of operations for a plugin, because it asks for scores before the model is fitted."""
    return 0 if _is_plugin(model) else original(model, *arguments, **options)
