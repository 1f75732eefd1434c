"""Find RecBole's built-in model classes, and tell which of them a class derives from."""

from functools import cache
from typing import Any

import torch
from recbole.utils import get_model

from recsys_plugins.bridge.config import RECBOLE_FOLDER


@cache
def stock_families() -> dict[str, str]:
    """Map each RecBole model's name in lower case to its family, such as `general` or `context_aware`."""
    files = (RECBOLE_FOLDER / "model").glob("*_recommender/[a-z]*.py")
    return {file.stem: file.parent.name.removesuffix("_recommender") for file in files}


def stock_class(name: str) -> type[Any]:
    """Import and return RecBole's model class of this name."""
    # Importing RecBole's sequential models turns on torch's slow anomaly detection for the whole process.
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
        return get_model(name)


def is_stock(model: type[Any]) -> bool:
    """Return whether the class is one of RecBole's built-in models. A user's subclass of one is not."""
    return model.__module__.startswith("recbole.model.") and "_recommender." in model.__module__


def stock_name(model: type[Any]) -> str:
    """Return the name of the RecBole model that a class is or derives from, or "" if there is none."""
    return next((cls.__name__ for cls in model.__mro__ if is_stock(cls)), "")
