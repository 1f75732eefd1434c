"""All calls to LightGBM. Trees are passed in and out as strings in its text format.

On macOS, LightGBM, torch and FAISS each bring an OpenMP runtime, and a process that uses two is known to abort.
LightGBM therefore runs in a child process there.
"""

import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from recsys_plugins.errors import UserError
from recsys_plugins.processes import ChildProcess
from recsys_plugins.settings import DEFAULT_SEED

T = TypeVar("T")

IN_CHILD_PROCESS = sys.platform == "darwin"
# This starts the child process on its first call, and returns the same one after that.
_child_process = cache(ChildProcess)

PARAMETERS = {
    "objective": "lambdarank",
    "num_iterations": 60,
    "learning_rate": 0.12,
    "num_leaves": 8,
    "min_data_in_leaf": 100,
    "lambda_l2": 10,
    "max_bin": 63,
    "feature_fraction": 0.7,
    "seed": DEFAULT_SEED,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}
# The next click depends on how features combine, such as an item's place in the session and the session's length.
SESSION_PARAMETERS = {"num_leaves": 31, "learning_rate": 0.15, "feature_fraction": 0.5}


def grow(sessions: bool, **data: Any) -> tuple[str, list[float]]:
    """Train on `lightgbm.Dataset(**data)`. Return the trees as text, and the total gain of each feature's splits."""
    return _call(_grow, PARAMETERS | SESSION_PARAMETERS if sessions else PARAMETERS, data)


def predict(trees: str, features: np.ndarray) -> np.ndarray:
    """Return the trees' score for each row of `features`, which has the shape (rows, features)."""
    return _call(_predict, trees, features) if len(features) else np.zeros(0)


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return _child_process().call(function, *arguments) if IN_CHILD_PROCESS else function(*arguments)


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
