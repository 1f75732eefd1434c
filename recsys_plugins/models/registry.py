"""From a name on the command line to a model's class and settings."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module, util
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from recsys_plugins.errors import UserError, unknown
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.models.stock import catalogue as stock
from recsys_plugins.models.stock.spaces import STOCK_SPACES
from recsys_plugins.settings import CONFIGS, Settings, merge, read_yaml, validate

ENTRY_POINT_GROUP = "recsys_plugins.models"

# Each model and its module, which is imported only when the model is asked for.
BUILT_IN = {
    "Pop": "baselines",
    "Random": "baselines",
    "TwoTower": "two_tower.model",
    "CosineCF": "cosine_cf",
    "ContentBased": "content_based",
    "ALS": "als",
    "BayesianPMF": "bayesian_pmf.model",
}


@dataclass(frozen=True)
class ModelSpec:
    name: str
    source: str  # what `find_model` needs to find it again
    model_class: type[Any]

    @property
    def summary(self) -> str:
        """The first line of a plugin's docstring."""
        if self.source in stock.model_names() and self.source not in plugin_names():
            return "RecBole's own."
        return (self.model_class.__doc__ or "").strip().partition("\n")[0]

    @property
    def schema(self) -> type[Settings]:
        return getattr(self.model_class, "Settings", None) or stock.settings_schema(self.model_class)

    @property
    def capabilities(self) -> Capabilities:
        return getattr(self.model_class, "capabilities", Capabilities())

    @property
    def search_space(self) -> SearchSpace:
        return getattr(self.model_class, "search_space", None) or STOCK_SPACES.get(self.source, {})

    def settings(self, overrides: Mapping[str, Any]) -> Settings:
        """The defaults, then `configs/models/<name>.yaml` in the working directory, then `overrides`."""
        file = CONFIGS / "models" / f"{self.name}.yaml"
        return validate(self.schema, merge(read_yaml(file) if file.is_file() else {}, overrides), self.name)


def plugin_names() -> list[str]:
    """Ours, and those that installed packages offer."""
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def model_names() -> list[str]:
    return list(dict.fromkeys([*plugin_names(), *stock.model_names()]))


def find_model(source: str) -> ModelSpec:
    """A model by its name in any letter case, or as `path/to/file.py:Class`."""
    file, _, class_name = source.rpartition(":")
    if file.endswith(".py"):
        path = Path(file).expanduser().resolve()
        return _checked(ModelSpec(class_name, f"{path}:{class_name}", _class_in_file(path, class_name)))
    if source.endswith(".py"):
        raise UserError(f"Name the class too, as in {source}:MyModel")
    name = {name.lower(): name for name in model_names()}.get(source.lower())
    if name is None:
        stock.refuse_other_families(source)
        raise unknown("model", source, model_names())
    if name in BUILT_IN:
        return ModelSpec(name, name, getattr(import_module(f"recsys_plugins.models.{BUILT_IN[name]}"), name))
    if name in plugin_names():
        return _checked(ModelSpec(name, name, _installed_class(name)))
    return ModelSpec(name, name, stock.model_class(name))


def _installed_class(name: str) -> Any:
    entry_point = entry_points(group=ENTRY_POINT_GROUP)[name]
    try:
        return entry_point.load()
    except Exception as error:
        raise UserError(
            f"The plugin {name} ({entry_point.value}) could not be imported: {type(error).__name__}: {error}"
        ) from error


def _class_in_file(path: Path, class_name: str) -> Any:
    if not path.is_file():
        raise UserError(f"The model file {path} does not exist.")
    module_name = f"recsys_plugin_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    if module_name not in sys.modules:
        spec = util.spec_from_file_location(module_name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[module_name] = util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[module_name])
        except Exception as error:
            del sys.modules[module_name]
            raise UserError(f"{path} could not be imported: {type(error).__name__}: {error}") from error
    classes = {name: value for name, value in vars(sys.modules[module_name]).items() if isinstance(value, type)}
    if class_name not in classes:
        raise unknown(f"class in {path.name}", class_name, classes)
    return classes[class_name]


def _checked(spec: ModelSpec) -> ModelSpec:
    if not stock.is_general(spec.model_class):
        raise UserError(
            f"{spec.source} is not a model. Derive it from recsys_plugins.models.base.Plugin "
            "or from RecBole's GeneralRecommender."
        )
    return spec
