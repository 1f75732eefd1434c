"""The one door to LightGBM. Trees come and go in its text format.

On macOS, LightGBM, torch and FAISS each bring an OpenMP runtime, and a process that uses two is known to abort.
There, LightGBM runs in a process of its own.
"""

import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from recsys_plugins.errors import UserError
from recsys_plugins.processes import ChildProcess

T = TypeVar("T")

OWN_PROCESS = sys.platform == "darwin"


def grow(parameters: dict[str, Any], **data: Any) -> tuple[str, list[float]]:
    """The trees' text, and what each feature gained in their splits. `data` is given to `lightgbm.Dataset`."""
    return _call(_grow, parameters, data)


def predict(trees: str, features: np.ndarray) -> np.ndarray:
    """From features of shape (rows, features), scores of shape (rows,)."""
    return _call(_predict, trees, features) if len(features) else np.zeros(0)


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return _helper().call(function, *arguments) if OWN_PROCESS else function(*arguments)


@cache
def _helper() -> ChildProcess:
    return ChildProcess()


def _grow(parameters: dict[str, Any], data: dict[str, Any]) -> tuple[str, list[float]]:
    lightgbm = _lightgbm()
    booster = lightgbm.train(parameters, lightgbm.Dataset(**data))
    return booster.model_to_string(), booster.feature_importance("gain").tolist()


def _predict(trees: str, features: np.ndarray) -> np.ndarray:
    return _booster(trees).predict(features, raw_score=True, num_threads=1)


@lru_cache(maxsize=8)
def _booster(trees: str) -> Any:
    return _lightgbm().Booster(model_str=trees)


def _lightgbm() -> Any:
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise UserError(
            f"LightGBM needs the system's OpenMP runtime ({error}). Run: brew install libomp, or apt install libgomp1"
        ) from None
