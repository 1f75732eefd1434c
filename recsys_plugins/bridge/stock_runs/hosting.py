"""Hooks by which stock RecBole finds a plugin by name, gives it its defaults, and trains it on its own batches.

Models that are no plugins pass through every hook untouched.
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
from recsys_plugins.bridge.trainer import Scheduling, Trainer

_PACKAGE = "recbole.model.general_recommender"
_TRAINER_KEYS = ("epochs", "eval_step", "stopping_step", "learner", "learning_rate", "weight_decay", "train_batch_size")

# By a model's name in lower case: a function that gives its class. None if there is no such model.
FindModel = Callable[[str], Callable[[], type[Any]] | None]


class _ModelModules(MetaPathFinder, Loader):
    """RecBole's `get_model` imports a module that is named after the model. This supplies those of plugins."""

    def __init__(self, find: FindModel) -> None:
        self.find = find

    def find_spec(self, fullname: str, *_: Any) -> ModuleSpec | None:
        package, _dot, name = fullname.rpartition(".")
        return ModuleSpec(fullname, self) if package == _PACKAGE and self.find(name) else None

    def exec_module(self, module: ModuleType) -> None:
        def model_class(name: str) -> type[Any]:
            # Looked up on each use, so that a class that a notebook defines anew is found.
            if name.lower() != module.__name__.rpartition(".")[2] or not (load := self.find(name.lower())):
                raise AttributeError(name)
            return load()

        vars(module)["__getattr__"] = model_class


@cache
def host_plugins(find: FindModel, replaced: tuple[str, ...]) -> None:
    """Install the hooks. A plugin stands in for RecBole's model of the same name only if that is in `replaced`."""
    import_module(_PACKAGE)
    finder = _ModelModules(find)
    sys.meta_path.append(finder)
    for name in replaced:
        module = ModuleType(f"{_PACKAGE}.{name.lower()}")
        module.__spec__ = ModuleSpec(module.__name__, finder)
        finder.exec_module(module)
        sys.modules[module.__name__] = module
    _around(StockConfig, "_load_internal_config_dict", _load_defaults)
    _around(Dataset, "_normalize", _normalize)
    _around(Dataset, "build", _build)
    _around(StockTrainer, "fit", _fit)
    _around(import_module("recbole.quick_start.quick_start"), "get_flops", _count_flops)


def _around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *arguments, **options: hook(original, *arguments, **options)))


def _is_plugin(model: Any) -> bool:
    return isinstance(model, Scheduling) and hasattr(model, "Settings")


def _load_defaults(original: Any, config: StockConfig, name: str, model_class: Any, dataset: str) -> None:
    original(config, name, model_class, dataset)
    if not _is_plugin(model_class):
        return
    defaults = config.internal_config_dict
    own = {key: field.default for key, field in model_class.Settings.model_fields.items()}
    defaults |= {key: own[key] for key in _TRAINER_KEYS if isinstance(own.get(key), int | float | str)}
    defaults["train_neg_sample_args"] = None  # a plugin draws its own negatives

    given = stock_defaults("dataset/sample") | config.external_config_dict
    if not given["unload_col"]:
        defaults["load_col"] = {"inter": [given[f"{role}_FIELD"] for role in ("USER_ID", "ITEM_ID", "RATING", "TIME")]}
        if model_class.capabilities.features or model_class.capabilities.new_items:
            defaults["load_col"] |= {"user": "*", "item": "*"}


def _normalize(original: Any, dataset: Dataset) -> None:
    """RecBole may rescale ratings and times to 0..1, as it does for ML-100K. A plugin needs them on their own scale."""
    rows = dataset.inter_feat
    fields = [field for field in (dataset.config["RATING_FIELD"], dataset.time_field) if field in rows]
    before = {field: (rows[field].min(), rows[field].max()) for field in fields if rows[field].dtype.kind == "f"}
    original(dataset)
    rows = dataset.inter_feat
    dataset.rescaled = {field: ends for field, ends in before.items() if ends != (rows[field].min(), rows[field].max())}


def _build(original: Any, dataset: Dataset) -> list[Dataset]:
    vars(dataset).pop("training_part", None)
    parts = original(dataset)
    dataset.training_part = parts[0]
    return parts


def _fit(original: Any, trainer: StockTrainer, *arguments: Any, **options: Any) -> Any:
    """RecBole's trainer validates, stops and saves. An epoch is the plugin's own, as it is here."""
    if _is_plugin(trainer.model) and not isinstance(trainer, Trainer):
        model = trainer.model
        ours = Trainer(model.config, model)
        trainer.epochs, trainer.eval_step = ours.epochs, min(trainer.eval_step, ours.epochs)
        trainer._train_epoch = lambda _data, epoch, **_: ours.train_epoch(model.dataset, epoch)
    return original(trainer, *arguments, **options)


def _count_flops(original: Any, model: Any, *arguments: Any, **options: Any) -> Any:
    """Counting asks the model for a score before it is fitted."""
    return 0 if _is_plugin(model) else original(model, *arguments, **options)
