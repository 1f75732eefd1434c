"""Refuse a model that cannot fit in memory, with the setting to blame and an estimate."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from recbole.utils import ModelType
from torch.nn.modules.module import register_module_parameter_registration_hook

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.stock_classes import stock_name
from recsys_plugins.errors import UserError
from recsys_plugins.settings import Settings

# The peak bytes that a model needs for each pair of items, and for each pair of a user and an item.
_BYTES_PER_CELL = {
    "ADMMSLIM": (56, 0),
    "AsymKNN": (0, 24),
    "DMF": (0, 4),
    "EASE": (32, 0),
    "NNCF": (0, 1),
    "SLIMElastic": (4, 0),
}
# Training holds a weight, its gradient, Adam's two moments and the best epoch's copy.
_COPIES_IN_TRAINING = 5
_USUAL_SIZE = 64  # This stands in for the default of a size setting that has none.
_SETTINGS_WITHOUT_MEMORY_COST = {"epochs", "eval_step", "stopping_step", "total_anneal_steps"}
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@contextmanager
def memory_guard(config: Config, users: int, items: int) -> Iterator[None]:
    """Raise a UserError as early as possible if the model built and trained in this block does not fit in memory.

    First, the memory is estimated from the settings. Then each parameter is counted as the constructor registers it,
    before it is filled. If an allocation still fails, its error is turned into the same kind of message.
    """
    model, available = config["model"], _available_bytes()

    def refusal(needed: float | None, advice: str = "") -> UserError:
        amount = "more memory" if needed is None else f"about {needed / 1e9:,.1f} GB"
        return UserError(
            f"{model} needs {amount} for {users:,} users and {items:,} items, and {available / 1e9:,.1f} GB is "
            f"available. {advice or _advice(config)}"
        )

    per_item_pair, per_user_item = _BYTES_PER_CELL.get(stock_name(config.model_class), (0, 0))
    if (needed := (per_item_pair * items + per_user_item * users) * items) > available:
        raise refusal(needed, "GraphFilter, CosineCF, ALS, BPR and TwoTower need far less.")
    uses_gradients = config["MODEL_TYPE"] != ModelType.TRADITIONAL
    copies = _COPIES_IN_TRAINING if uses_gradients and config["device"].type == "cpu" else 1
    if (needed := _least_bytes(config, users, items, uses_gradients) * copies) > available:
        raise refusal(needed)

    declared = 0

    def count(_module: Any, _name: str, parameter: torch.Tensor) -> None:
        nonlocal declared
        declared += parameter.numel() * parameter.element_size() * copies
        if declared > available:
            raise refusal(declared)

    try:
        with register_module_parameter_registration_hook(count):
            yield
    except MemoryError as error:
        shape: Any = getattr(error, "shape", None)  # NumPy's error has the shape of the failed array.
        raise refusal(shape and math.prod(shape) * error.dtype.itemsize) from None  # type: ignore[attr-defined]
    except RuntimeError as error:
        asked = re.search(r"tried to allocate (\d+) bytes", str(error))
        if not (asked or isinstance(error, torch.OutOfMemoryError) or "size calculation overflowed" in str(error)):
            raise
        raise refusal(int(asked[1]) if asked else None) from None


def _size_settings(settings: Any, prefix: str = "") -> dict[str, tuple[int, int]]:
    """Return the value and the default of each integer setting, by its key. For a list, the largest entry is used."""

    def size(value: Any) -> int:
        return max((one for one in (value if isinstance(value, list) else [value]) if type(one) is int), default=0)

    sizes: dict[str, tuple[int, int]] = {}
    for name, field in type(settings).model_fields.items():
        key, value = prefix + (field.alias or name), getattr(settings, name)
        if isinstance(value, Settings):
            sizes |= _size_settings(value, f"{key}.")
        elif size(value) and key not in _SETTINGS_WITHOUT_MEMORY_COST:
            sizes[key] = size(value), size(field.default) or _USUAL_SIZE
    return sizes


def _least_bytes(config: Config, users: int, items: int, uses_gradients: bool) -> int:
    """Return a lower bound on the bytes of one copy of the weights, judging by the size settings alone."""
    cells = 0
    for name, (size, _) in _size_settings(config.settings).items():
        if name.endswith("embedding_size"):
            # A sequential model may have no user vectors. A closed-form solver holds square matrices of this size.
            user_rows = 0 if config["MODEL_TYPE"] == ModelType.SEQUENTIAL else users
            rows = items + (user_rows if uses_gradients else 2 * size)
            cells = max(cells, rows * size)
        elif name.endswith("hidden_size"):
            cells = max(cells, size * _USUAL_SIZE // 4)
    return 4 * cells


def _advice(config: Config) -> str:
    """Return a sentence that says what to lower, preferably the setting that is furthest above its default."""
    sizes = _size_settings(config.settings)
    if raised := {name: value / usual for name, (value, usual) in sizes.items() if value > usual}:
        name = max(raised, key=lambda name: raised[name])
        return f"Lower {config['model']}.{name}, which is {sizes[name][0]}."
    lowerable = [name for name in sizes if name.endswith("_size")]
    return f"Lower {' or '.join(lowerable)}, or use less data." if lowerable else "Use less data."


def _available_bytes() -> int:
    """Return the memory that this process can still use, within any limit of the process or its container."""
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(cap - process.memory_info().vms)
        with suppress(OSError, ValueError):  # There may be no container, or one without a limit.
            limits.append(int(_CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    return max(min(limits), 0)
