"""RecBole's own models by name, and the adapters that fit them, and users' subclasses of them, to our runs."""

from functools import cache
from typing import Any

from recbole.model.abstract_recommender import (
    AbstractRecommender,
    ContextRecommender,
    GeneralRecommender,
    SequentialRecommender,
)
from recbole.utils import InputType

from recsys_plugins.bridge.config import RECBOLE_FOLDER
from recsys_plugins.bridge.model_fixes import FIXES
from recsys_plugins.bridge.stock_classes import is_stock, stock_class, stock_families, stock_name
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import Plugin
from recsys_plugins.models.stock.context import ContextAware
from recsys_plugins.models.stock.schemas import settings_schema
from recsys_plugins.models.stock.sequential import CAUSAL, EveryPosition, Sequential
from recsys_plugins.models.stock.sequential_vectors import FORMS, SequentialVectors
from recsys_plugins.models.stock.spaces import stock_space

FAMILIES = ("general", "sequential", "context_aware")

_KNOWLEDGE_GRAPH = "it needs a knowledge graph, which a dataset here cannot hold"
_REFUSED_FAMILIES = {
    "knowledge_aware": _KNOWLEDGE_GRAPH,
    "exlib": "it wraps another library's trees, and RecBole gives it no way to rank items",
}
_REFUSED = {
    "gru4reckg": _KNOWLEDGE_GRAPH,
    "ksr": _KNOWLEDGE_GRAPH,
    "s3rec": "it needs pretraining, whose result RecBole passes on as a pickle",
}


@cache
def model_names(*families: str) -> list[str]:
    """The models that run, of these families or of all."""
    named = sorted(file.stem for file in (RECBOLE_FOLDER / "properties" / "model").glob("*.yaml"))
    return [
        name
        for family in families or FAMILIES
        for name in named
        if stock_families().get(name.lower()) == family and name.lower() not in _REFUSED
    ]


def refuse_unsupported(name: str) -> None:
    """Give the reason if this is one of RecBole's models that does not run here."""
    family = stock_families().get(name.lower(), "")
    if reason := _REFUSED.get(name.lower()) or _REFUSED_FAMILIES.get(family):
        raise UserError(
            f"{name}, one of RecBole's {family.replace('_', '-')} models, is not supported: {reason}. "
            "'recsys models' lists those that run."
        )


def is_model(model: Any) -> bool:
    """Whether this is a class of a family that runs here."""
    return isinstance(model, type) and issubclass(
        model, GeneralRecommender | SequentialRecommender | ContextRecommender
    )


def model_class(name: str) -> type[Any]:
    original: Any = stock_class(name)
    return adapted(original)


@cache
def adapted(model: Any) -> type[Any]:
    """The class that is trained in place of a RecBole model. A plugin is returned as it is."""
    name = stock_name(model)
    if issubclass(model, Plugin):
        return model
    refuse_unsupported(name)
    bases = [model]
    if fix := FIXES.get(name):
        # The fix goes between a user's class and the stock one, so that the user's methods still come first.
        fixed = type(name, (fix, stock_class(name)), {})
        bases = [fixed] if is_stock(model) else [model, fixed]

    schema = getattr(model, "Settings", None) or settings_schema(model)
    space = getattr(model, "search_space", None) or stock_space(name, schema)
    members = {"__doc__": model.__doc__, "Settings": schema, "search_space": space}
    adapters: list[type[Any]] = []
    if issubclass(model, ContextRecommender):
        adapters = [ContextAware]
    elif issubclass(model, SequentialRecommender):
        adapters, members = _sequential_adapters(model, name), members | _sequential_members(model, name)
    elif is_stock(model):
        from recsys_plugins.models.stock.general import ADAPTERS  # imports all of RecBole's general models

        adapters = [ADAPTERS[name]] if name in ADAPTERS else []
    return type(model.__name__, (*adapters, *bases), members)


def _sequential_adapters(model: type[Any], name: str) -> list[type[Any]]:
    """What rests on the stock code of a method is left out if the user has replaced that method."""
    adapters: list[type[Any]] = []
    if name in FORMS and _keeps(model, name, "full_sort_predict"):
        adapters.append(SequentialVectors)
    if name in CAUSAL and _keeps(model, name, "forward", "calculate_loss", "get_attention_mask", "gather_indexes"):
        adapters.append(EveryPosition)
    return [*adapters, Sequential]


def _sequential_members(model: type[Any], name: str) -> dict[str, Any]:
    # Some declare labels although their loss ranks all items. Those that really learn labels score only pairs.
    scores_pairs = model.full_sort_predict is AbstractRecommender.full_sort_predict
    labelled = scores_pairs and getattr(model, "input_type", None) == InputType.POINTWISE
    return {"input_type": InputType.POINTWISE if labelled else InputType.PAIRWISE, "form": FORMS.get(name)}


def _keeps(model: type[Any], name: str, *methods: str) -> bool:
    return all(getattr(model, method) is getattr(stock_class(name), method) for method in methods)
