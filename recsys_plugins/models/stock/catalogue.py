"""RecBole's own models: their names, their classes and their typed settings."""

import inspect
import re
from functools import cache
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, create_model
from recbole.model.abstract_recommender import AbstractRecommender, GeneralRecommender
from recbole.utils import get_model

from recsys_plugins.bridge.config import RECBOLE_FOLDER, stock_defaults
from recsys_plugins.errors import UserError
from recsys_plugins.models.settings import TrainingSettings
from recsys_plugins.models.stock.sequential import SEQUENTIAL_MODELS, Sequential
from recsys_plugins.settings import CommaList, Settings, parse_yaml

# RecBole writes these defaults as whole numbers, but they need not be.
_FRACTIONAL = {"w_max", "negative_weight", "resolution"}
_SEQUENCE_LENGTH = "MAX_ITEM_LIST_LENGTH"
_NOT_THE_MODELS = {"device", "seed", "model", *TrainingSettings.model_fields}
_CONFIG_READ = re.compile(r"""config\[["']([a-z][\w-]*)["']\]""")


def _modules(family: str = "*") -> dict[str, str]:
    """Each model's module name, which is its own name in lower case, and its family."""
    files = (RECBOLE_FOLDER / "model").glob(f"{family}_recommender/[a-z]*.py")
    return {file.stem: file.parent.name.removesuffix("_recommender") for file in files}


@cache
def model_names() -> list[str]:
    general = _modules("general")
    named = (RECBOLE_FOLDER / "properties" / "model").glob("*.yaml")
    return [*sorted(file.stem for file in named if file.stem.lower() in general), *SEQUENTIAL_MODELS]


def refuse_other_families(name: str) -> None:
    if family := _modules().get(name.lower()):
        raise UserError(
            f"{name} is one of RecBole's {family.replace('_', '-')} models, and is not supported. "
            f"Its general models run, and so do {', '.join(SEQUENTIAL_MODELS)}: see 'recsys models'."
        )


@cache
def model_class(name: str) -> type[Any]:
    from recsys_plugins.models.stock.general import MENDS  # imports all of RecBole's general models

    # Importing RecBole's sequential models turns on torch's slow anomaly detection for the whole process.
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
        original = get_model(name)
    mend = Sequential if name in SEQUENTIAL_MODELS else MENDS.get(name)
    return type(name, (mend, original), {"__doc__": original.__doc__}) if mend else original


def is_general(model: Any) -> bool:
    return isinstance(model, type) and issubclass(model, GeneralRecommender)


def stock_name(model: type[Any]) -> str:
    """The name of the RecBole model that a class is or derives from, or else an empty text."""
    return next((cls.__name__ for cls in model.__mro__ if cls.__module__.count("_recommender.")), "")


def settings_schema(model: type[Any]) -> type[Settings]:
    """Typed settings for a model that declares none: RecBole's defaults for it, and the keys its code reads."""
    read = set()
    for cls in model.__mro__[: model.__mro__.index(AbstractRecommender)]:
        for method in filter(inspect.isfunction, vars(cls).values()):
            read.update(_CONFIG_READ.findall(inspect.getsource(method)))
    defaults = {key: stock_defaults("overall").get(key) for key in read - _NOT_THE_MODELS}
    defaults |= stock_defaults(f"model/{stock_name(model)}")
    if issubclass(model, Sequential):
        defaults[_SEQUENCE_LENGTH] = stock_defaults("dataset/sample")[_SEQUENCE_LENGTH]
    fields: dict[str, Any] = {
        key.replace("-", "_"): (_type_of(key, value), Field(value, alias=key))
        for key, value in sorted(defaults.items())
    }
    return create_model(f"{model.__name__}Settings", __base__=TrainingSettings, **fields)


def _type_of(key: str, default: Any) -> Any:
    if default is None:
        return Annotated[Any, BeforeValidator(lambda v: parse_yaml(v, key) if isinstance(v, str) else v)]
    if isinstance(default, list):
        return Annotated[list[float] if any(isinstance(v, float) for v in default) else list[int], CommaList]
    if key in _FRACTIONAL:
        return float
    if type(default) is int:
        return PositiveInt if key == "k" or key.endswith("_size") else NonNegativeInt
    return type(default)
