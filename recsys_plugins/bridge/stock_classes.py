"""Finding RecBole's own model classes, and telling which of them a class derives from."""

from functools import cache
from typing import Any

import torch
from recbole.utils import get_model

from recsys_plugins.bridge.config import RECBOLE_FOLDER


@cache
def stock_families() -> dict[str, str]:
    """Each stock model's name in lower case, and its family, such as `general` or `context_aware`."""
    files = (RECBOLE_FOLDER / "model").glob("*_recommender/[a-z]*.py")
    return {file.stem: file.parent.name.removesuffix("_recommender") for file in files}


def stock_class(name: str) -> type[Any]:
    # Importing RecBole's sequential models turns on torch's slow anomaly detection for the whole process.
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
        return get_model(name)


def is_stock(model: type[Any]) -> bool:
    return model.__module__.startswith("recbole.model.") and "_recommender." in model.__module__


def stock_name(model: type[Any]) -> str:
    """The name of the RecBole model that a class is or derives from, or else an empty text."""
    return next((cls.__name__ for cls in model.__mro__ if is_stock(cls)), "")
