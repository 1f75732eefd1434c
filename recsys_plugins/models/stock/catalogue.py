"""Find RecBole's models by name, and adapt them, and users' subclasses of them, to run here."""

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
from recsys_plugins.models.stock.schemas import keys_read, settings_schema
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
    """Return the names of RecBole's models that run here, from these families or by default from all."""
    named = sorted(file.stem for file in (RECBOLE_FOLDER / "properties" / "model").glob("*.yaml"))
    return [
        name
        for family in families or FAMILIES
        for name in named
        if stock_families().get(name.lower()) == family and name.lower() not in _REFUSED
    ]


def refuse_unsupported(name: str) -> None:
    """Raise an error that gives the reason if `name` is one of RecBole's models that does not run here."""
    family = stock_families().get(name.lower(), "")
    if reason := _REFUSED.get(name.lower()) or _REFUSED_FAMILIES.get(family):
        raise UserError(
            f"{name}, one of RecBole's {family.replace('_', '-')} models, is not supported: {reason}. "
            "'recsys models' lists those that run."
        )


def is_model(model: Any) -> bool:
    """Return whether `model` is a class that derives from one of RecBole's base classes that are supported."""
    bases = GeneralRecommender, SequentialRecommender, ContextRecommender
    return isinstance(model, type) and issubclass(model, bases)


@cache
def adapted(model: Any) -> type[Any]:
    """Return the subclass of a RecBole model that has our adapters, fixes and settings. A plugin is returned as is."""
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
    members = {
        "__doc__": model.__doc__,
        "Settings": schema,
        "search_space": space,
        "keys_read": sorted(keys_read(model)),
    }
    adapters: list[type[Any]] = []
    if issubclass(model, ContextRecommender):
        adapters = [ContextAware]
    elif issubclass(model, SequentialRecommender):
        adapters, members = _sequential_adapters(model, name), members | _sequential_members(model, name)
    elif is_stock(model):
        # This is imported late, because it loads all of RecBole's general models.
        from recsys_plugins.models.stock.general import ADAPTERS

        adapters = ADAPTERS.get(name, [])
    return type(model.__name__, (*adapters, *bases), members)


def _sequential_adapters(model: type[Any], name: str) -> list[type[Any]]:
    """Return the adapters of a sequential model, without any that rely on a method which the user has overridden."""
    adapters: list[type[Any]] = []
    if name in FORMS and _inherits(model, name, "full_sort_predict"):
        adapters.append(SequentialVectors)
    if name in CAUSAL and _inherits(model, name, "forward", "calculate_loss", "get_attention_mask", "gather_indexes"):
        adapters.append(EveryPosition)
    return [*adapters, Sequential]


def _sequential_members(model: type[Any], name: str) -> dict[str, Any]:
    """Return the class attributes that a sequential model's adapters need."""
    # Some models declare pointwise input, with labels, although their loss ranks all items. Those that really learn
    # from labels are recognised by having no `full_sort_predict`.
    scores_pairs = model.full_sort_predict is AbstractRecommender.full_sort_predict
    labelled = scores_pairs and getattr(model, "input_type", None) == InputType.POINTWISE
    return {"input_type": InputType.POINTWISE if labelled else InputType.PAIRWISE, "form": FORMS.get(name)}


def _inherits(model: type[Any], name: str, *methods: str) -> bool:
    return all(getattr(model, method) is getattr(stock_class(name), method) for method in methods)
