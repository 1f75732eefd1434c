"""Refuse at once a stock model whose dense matrices cannot fit."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from recsys_plugins.errors import UserError

# Peak bytes for each item-item cell and for each user-item cell, counted from the arrays that the model makes.
_BYTES_PER_CELL = {
    "ADMMSLIM": (56, 0),
    "AsymKNN": (0, 24),
    "DMF": (0, 4),
    "EASE": (32, 0),
    "NNCF": (0, 1),
    "SLIMElastic": (4, 0),
}
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(model: str, users: int, items: int) -> None:
    per_item_pair, per_user_item = _BYTES_PER_CELL.get(model, (0, 0))
    needed, available = (per_item_pair * items + per_user_item * users) * items, _available_bytes()
    if needed > available:
        raise UserError(
            f"{model} needs about {needed / 1e9:,.1f} GB for {users:,} users and {items:,} items, and "
            f"{available / 1e9:,.1f} GB is available. CosineCF, ALS, BPR and TwoTower need far less."
        )


def _available_bytes() -> int:
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(cap - process.memory_info().vms)
        with suppress(OSError, ValueError):  # no container, or one without a limit
            limits.append(int(_CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    return max(min(limits), 0)
