"""Build a typed settings class for a RecBole model, which does not declare its settings."""

import ast
import inspect
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, create_model
from recbole.model.abstract_recommender import GeneralRecommender, SequentialRecommender
from recbole.utils import ModelType

from recsys_plugins.bridge.config import stock_defaults, stock_descriptions
from recsys_plugins.bridge.model_fixes import FIXES
from recsys_plugins.bridge.stock_classes import is_stock, stock_name
from recsys_plugins.models.settings import TrainingSettings
from recsys_plugins.settings import CommaList, Settings, parse_yaml

# RecBole writes these defaults as whole numbers, but they need not be.
_FRACTIONAL = {"w_max", "negative_weight", "resolution", "global_ratio", "spatial_ratio"}
_SEQUENCE_LENGTH = "MAX_ITEM_LIST_LENGTH"
_SHARED_KEYS = {"device", "seed", "model", *TrainingSettings.model_fields}
# Stock models read these keys, but their files of defaults leave them out.
_UNLISTED = {
    "AutoInt": ["has_residual"],
    "DiffRec": ["norm"],
    "FEARec": ["contrast", "sim", "tau", "use_filter"],
    "LDiffRec": ["norm"],
    "LightGCN": ["require_pow"],
    "SimpleX": ["require_pow"],
}


def _switch(description: str) -> tuple[type, Any]:
    return bool, Field(True, description=description)


def _choice(default: str, *others: str, description: str) -> tuple[Any, Any]:
    return Literal[default, *others], Field(default, description=description)


_EVERY_POSITION = _switch("Learn from every place of a sequence in one pass. If false, each target has its own pass.")
_FAST_STEPS = _switch("Take the faster gradient steps of docs/recbole.md. If false, train by RecBole's own code.")
_SELECTED_FEATURES = (
    Annotated[list[str], CommaList] | None,
    Field(None, description="The item features that the model reads. By default, all."),
)
# These are the settings that we add to a stock model, or for which we allow fewer values than RecBole.
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "BERT4Rec": {"keep_first_item": _switch("If false, a history's first item is ignored, as it is in RecBole.")},
    "KD_DAGFM": {
        # RecBole passes this text to `eval`, so only these two names are allowed.
        "teacher": _choice("CrossNet", "CIN", description="The teacher network."),
        "phase": _choice("teacher_training", description="The later phases need RecBole's pickled checkpoints."),
    },
    **{name: {"loss_type": _choice("CE", description="The loss.")} for name in ("GRU4RecCPR", "SASRecCPR")},
    **{name: {"fast_steps": _FAST_STEPS} for name in ("BPR", "LightGCN", "NeuMF")},
    **{name: {"every_position": _EVERY_POSITION} for name in ("GRU4Rec", "SASRec")},
    **{
        name: {"every_position": _EVERY_POSITION, "selected_features": _SELECTED_FEATURES}
        for name in ("FDSA", "GRU4RecF", "SASRecF")
    },
}


@cache
def settings_schema(model: type[Any]) -> type[Settings]:
    """Return the settings class of a stock model, or of a user's subclass of one.

    It has the stock model's settings with RecBole's defaults, and every key that the subclass reads from `config`.
    """
    name = stock_name(model)
    unlisted = {*_UNLISTED.get(name, []), *keys_read(model)} - _SHARED_KEYS
    defaults = {key: stock_defaults("overall").get(key) for key in unlisted} | stock_defaults(f"model/{name}")
    if issubclass(model, SequentialRecommender):
        defaults[_SEQUENCE_LENGTH] = stock_defaults("dataset/sample")[_SEQUENCE_LENGTH]
        defaults.setdefault("transform", None)
    described = stock_descriptions("overall") | stock_descriptions("dataset/sample")
    described |= stock_descriptions(f"model/{name}")
    fields: dict[str, Any] = {
        key.replace("-", "_"): (
            _type_of(key, value),
            Field(value, alias=key, description=described.get(key, f"Given to the model as config['{key}'].")),
        )
        for key, value in sorted(defaults.items())
    }
    # A subclass of a general model gets no adapter, and so none of an adapter's settings.
    fields |= _ADDED_SETTINGS.get(name, {}) if is_stock(model) or not issubclass(model, GeneralRecommender) else {}
    # A user's subclass keeps the training settings, since its code may read them.
    solved = is_stock(model) and getattr(FIXES.get(name), "type", model.type) == ModelType.TRADITIONAL
    return create_model(f"{model.__name__}Settings", __base__=Settings if solved else TrainingSettings, **fields)


def keys_read(model: type[Any]) -> set[str]:
    """Return the keys that a user's classes read as `config["key"]`, except RecBole's, such as ITEM_ID_FIELD."""
    keys = set()
    for cls in model.__mro__:
        if cls.__module__.split(".")[0] in ("recbole", "recsys_plugins", "torch"):
            continue
        for method in filter(inspect.isfunction, vars(cls).values()):
            source = inspect.getsource(method)
            # An indented method parses only inside a block.
            for node in ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source)):
                match node:
                    case ast.Subscript(value=owner, slice=ast.Constant(value=str(key))):
                        if ast.unparse(owner).endswith("config") and key[:1].isalpha() and not _is_recbole_field(key):
                            keys.add(key)
    return keys


def _is_recbole_field(key: str) -> bool:
    """Return whether `key` is written like RecBole's field names. A short key such as `K` is a model's setting."""
    return key[0].isupper() and "_" in key


def _type_of(key: str, default: Any) -> Any:
    """Return the type of a setting, which is inferred from its name and its default."""
    if default is None:
        return Annotated[Any, BeforeValidator(lambda v: parse_yaml(v, key) if isinstance(v, str) else v)]
    if key in _FRACTIONAL or (type(default) is int and key.endswith(("_prob", "_weight"))):
        return float
    if isinstance(default, list):
        return Annotated[list[float] if any(isinstance(v, float) for v in default) else list[int], CommaList]
    if type(default) is int and default < 0:
        return int
    if type(default) is int:
        return PositiveInt if key in ("k", _SEQUENCE_LENGTH) or key.endswith("_size") else NonNegativeInt
    return type(default)
