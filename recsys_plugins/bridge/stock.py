"""RecBole's own models: their names, their typed settings and their batches."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, create_model
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AutoEncoderMixin
from recbole.utils import get_model

from recsys_plugins.bridge.config import RECBOLE_FOLDER, Config, stock_defaults
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import standard_batches, user_batches
from recsys_plugins.bridge.mended import MENDED
from recsys_plugins.errors import UserError
from recsys_plugins.models.settings import TrainingSettings
from recsys_plugins.settings import CommaList, Settings, parse_yaml

# RecBole writes these defaults as whole numbers, but they need not be.
_FRACTIONAL = {"q", "w_max", "negative_weight", "resolution"}
_CONFIG_READ = re.compile(r"""config\[["']([a-z][\w-]*)["']\]""")


def _modules(family: str = "*") -> dict[str, str]:
    """Each model's module name, which is its own name in lower case, and its family."""
    files = (RECBOLE_FOLDER / "model").glob(f"{family}_recommender/[a-z]*.py")
    return {file.stem: file.parent.name.removesuffix("_recommender") for file in files}


@cache
def model_names() -> list[str]:
    general = _modules("general")
    named = (RECBOLE_FOLDER / "properties" / "model").glob("*.yaml")
    return sorted(file.stem for file in named if file.stem.lower() in general)


def refuse_other_families(name: str) -> None:
    if family := _modules().get(name.lower()):
        raise UserError(
            f"{name} is one of RecBole's {family.replace('_', '-')} models, which are not supported. "
            "'recsys models' lists those that are."
        )


def model_class(name: str) -> type[Any]:
    return MENDED.get(name) or get_model(name)


def batches(model: Any, config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    by_user = isinstance(model, (AutoEncoderMixin, get_model("ENMF")))
    return (user_batches if by_user else standard_batches)(config, dataset, rng)


def settings_schema(model: type[Any]) -> type[Settings]:
    """Typed settings for a model that declares none: RecBole's defaults for it, and the keys its code reads."""
    classes = [cls for cls in model.__mro__ if not cls.__module__.startswith(("torch", "builtins"))]
    read = {key for cls in classes for key in _CONFIG_READ.findall(inspect.getsource(cls))}
    defaults = dict.fromkeys(read - {"device", "seed", "model"} - TrainingSettings.model_fields.keys())
    defaults |= {key: value for key, value in stock_defaults("overall").items() if key in defaults}
    named = (stock_defaults(f"model/{cls.__name__}") for cls in classes if cls.__module__.startswith("recbole."))
    defaults |= next(filter(None, named), {})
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
