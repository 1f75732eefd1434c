"""Find a model's class and settings from the name that a user gives."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from recsys_plugins.bridge.stock_classes import stock_class
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.code import Code
from recsys_plugins.models.plugin_files import load_file
from recsys_plugins.models.settings import SearchSpace, TrainingSettings
from recsys_plugins.models.stock import catalogue as stock
from recsys_plugins.settings import CONFIGS, Settings, merge, read_yaml, validate

ENTRY_POINT_GROUP = "recsys_plugins.models"
MODEL_CONFIGS = CONFIGS / "models"
_IN_PROCESS = "in-process-"

# Each model and its module, which is imported only when the model is asked for.
BUILT_IN = {
    "Pop": "baselines",
    "Random": "baselines",
    "Trending": "trending",
    "BuyAgain": "buy_again",
    "TwoTower": "two_tower.model",
    "CosineCF": "cosine_cf",
    "ContentBased": "content_based",
    "ALS": "als",
    "GraphFilter": "graph_filter",
    "Transitions": "transitions",
    "CoVisitation": "covisitation",
    "BayesianPMF": "bayesian_pmf.model",
}


@dataclass(frozen=True)
class ModelSpec:
    """A model's class, and where it came from.

    Attributes:
        name: The name that results show.
        source: The text with which `find_model` finds the model again.
        model_class: The class that is trained.
        code: The source files of an outside plugin, or None for our models and RecBole's.
        token: A random text if the class may differ from `code`, as one in a notebook may, and otherwise empty. It
            keeps saved results of an earlier version of the class from being reused for this one.
    """

    name: str
    source: str
    model_class: type[Any]
    code: Code | None = None
    token: str = ""

    @property
    def summary(self) -> str:
        """The first line of a plugin's docstring."""
        if self.source in stock.model_names() and self.source not in plugin_names():
            return "RecBole's own."
        return (self.model_class.__doc__ or "").strip().partition("\n")[0]

    @property
    def schema(self) -> type[Settings]:
        return self.model_class.Settings

    @property
    def capabilities(self) -> Capabilities:
        return getattr(self.model_class, "capabilities", Capabilities())

    @property
    def is_sequential(self) -> bool:
        """Whether the model derives from RecBole's base class of sequential models."""
        return bool(self.model_class.type.name == "SEQUENTIAL")

    @property
    def search_space(self) -> SearchSpace:
        return self.model_class.search_space

    def settings(self, overrides: Mapping[str, Any]) -> Settings:
        """Return the validated settings. `overrides` take precedence over the settings file, and that over defaults."""
        file = self.settings_file()
        values = merge(read_yaml(file) if file else {}, overrides)
        for key in values:
            if key in TrainingSettings.model_fields and key not in self.schema.model_fields:
                raise UserError(
                    f"{self.name} has no setting '{key}', which would have no effect on how it is fitted. Remove it. "
                    f"'recsys models {self.name}' lists its settings."
                )
        return validate(self.schema, values, self.name)

    def settings_file(self) -> Path | None:
        """Return the model's settings file in the working directory, or None if it has none.

        The file is `configs/models/<name>.yaml`, in any letter case, and may also end in `.yml`.
        """
        names = {f"{self.name.lower()}{suffix}" for suffix in (".yaml", ".yml")}
        files = sorted(file for file in MODEL_CONFIGS.glob("*") if file.name.lower() in names)
        if len(files) > 1:
            raise UserError(f"Both {files[0]} and {files[1]} hold settings for {self.name}. Keep one.")
        return files[0] if files else None


# This maps a source to its model, for the classes that no other process can import.
_in_process_models: dict[str, ModelSpec] = {}


def plugin_names() -> list[str]:
    """Return the names of the built-in plugins and of those that installed packages offer."""
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def model_names() -> list[str]:
    """Return the names of all plugins, and then those of RecBole's models that run here."""
    return list(dict.fromkeys([*plugin_names(), *stock.model_names()]))


def find_model(model: str | type[Any]) -> ModelSpec:
    """Look up a model.

    Args:
        model: Its name in any letter case, `path/to/file.py:Class`, `package.module:Class`, or the class itself.

    Returns:
        The model's class, with its name and source.
    """
    if not isinstance(model, str):
        return _from_class(model)
    place, _, class_name = model.rpartition(":")
    if place.endswith(".py"):
        return _from_file(Path(place), class_name)
    if model.endswith(".py"):
        raise UserError(f"Name the class too, as in {model}:MyModel")
    if is_in_process(place):
        return _from_this_process(model, class_name)
    if place:
        return _from_package(class_name, model, EntryPoint(class_name, model, ENTRY_POINT_GROUP))
    name = {name.lower(): name for name in model_names()}.get(model.lower())
    if name is None:
        stock.refuse_unsupported(model)
        raise unknown("model", model, model_names())
    if name in BUILT_IN:
        return ModelSpec(name, name, getattr(import_module(f"recsys_plugins.models.{BUILT_IN[name]}"), name))
    if name in plugin_names():
        return _from_package(name, name, entry_points(group=ENTRY_POINT_GROUP)[name])
    return _checked(ModelSpec(name, name, stock_class(name)))


def is_in_process(source: str) -> bool:
    """Return whether only this process has the model's class, as when a notebook or the main script defines it."""
    return source.startswith(_IN_PROCESS)


def _from_class(model: type[Any]) -> ModelSpec:
    """Describe a model that is given as a class. One from a notebook or a script is usable in this process only."""
    if not isinstance(model, type):
        raise UserError(f"A model is given by its name or its class, but got a {type(model).__name__}.")
    name, module = model.__name__, sys.modules.get(model.__module__)
    if name in model_names() and model.__module__.partition(".")[0] in ("recbole", "recsys_plugins"):
        return find_model(name)
    file, token = getattr(module, "__file__", None), uuid4().hex[:12]
    if not file or model.__module__ == "__main__" or getattr(module, name, None) is not model:
        source = f"{_IN_PROCESS}{token}:{name}"
        _in_process_models[source] = _checked(ModelSpec(name, source, model, Code(), token))
        return _in_process_models[source]
    in_package = "." in model.__module__ or Path(file).stem == "__init__"
    spec = find_model(f"{model.__module__}:{name}") if in_package else _from_file(Path(file), name, module)
    return replace(spec, token=token) if spec.code and spec.code.is_newer_than_process() else spec


def _from_this_process(source: str, name: str) -> ModelSpec:
    if source not in _in_process_models:
        raise UserError(
            f"{name} was defined in a notebook or script, and only the process that ran it could open it. Its lists "
            f"can still be compared and mixed. Run it again here, or put the class in a file and run file.py:{name}."
        )
    return _in_process_models[source]


def _from_file(path: Path, name: str, imported: ModuleType | None = None) -> ModelSpec:
    path = path.expanduser().resolve()
    module, code = load_file(path, imported)
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        raise unknown(f"class in {path.name}", name, classes)
    return _checked(ModelSpec(name, f"{path}:{name}", classes[name], code))


def _from_package(name: str, source: str, entry_point: EntryPoint) -> ModelSpec:
    try:
        model = entry_point.load()
    except Exception as error:
        raise UserError(
            f"The plugin {name} ({entry_point.value}) could not be imported: {type(error).__name__}: {error}"
        ) from error
    return _checked(ModelSpec(name, source, model, _imported_code(entry_point.module, model)))


@cache
def _imported_code(module: str, model: type[Any]) -> Code:
    """Return a module's source files. They are read once for each class, since an edit does not change the class."""
    file = getattr(sys.modules[module], "__file__", None)
    return Code.of(module, Path(file).resolve()) if file else Code()


def _checked(spec: ModelSpec) -> ModelSpec:
    """Refuse a class that is not a model, and give a RecBole model its adapters."""
    if not stock.is_model(spec.model_class):
        raise UserError(
            f"{spec.name} is not a model. Derive it from recsys_plugins.models.base.Plugin "
            "or from RecBole's GeneralRecommender, SequentialRecommender or ContextRecommender."
        )
    given: Any = spec.model_class
    return replace(spec, model_class=stock.adapted(given))
