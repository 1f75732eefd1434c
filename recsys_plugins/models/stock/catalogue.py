"""RecBole's own models: their names, their classes and their typed settings."""

from functools import cache
from typing import Any

from recbole.model.abstract_recommender import GeneralRecommender

from recsys_plugins.bridge.config import RECBOLE_FOLDER
from recsys_plugins.bridge.stock_classes import stock_class, stock_families
from recsys_plugins.errors import UserError
from recsys_plugins.models.stock.schemas import settings_schema as settings_schema
from recsys_plugins.models.stock.sequential import SEQUENTIAL_MODELS, Sequential


@cache
def model_names() -> list[str]:
    general = {name for name, family in stock_families().items() if family == "general"}
    named = (RECBOLE_FOLDER / "properties" / "model").glob("*.yaml")
    return [*sorted(file.stem for file in named if file.stem.lower() in general), *SEQUENTIAL_MODELS]


def refuse_other_families(name: str) -> None:
    if family := stock_families().get(name.lower()):
        raise UserError(
            f"{name} is one of RecBole's {family.replace('_', '-')} models, and is not supported. "
            f"Its general models run, and so do {', '.join(SEQUENTIAL_MODELS)}: see 'recsys models'."
        )


@cache
def model_class(name: str) -> type[Any]:
    from recsys_plugins.models.stock.general import MENDS  # imports all of RecBole's general models

    original = stock_class(name)
    mend = Sequential if name in SEQUENTIAL_MODELS else MENDS.get(name)
    return type(name, (mend, original), {"__doc__": original.__doc__}) if mend else original


def is_general(model: Any) -> bool:
    return isinstance(model, type) and issubclass(model, GeneralRecommender)
