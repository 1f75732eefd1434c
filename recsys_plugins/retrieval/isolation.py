"""FAISS in a process of its own.

On macOS the wheels of FAISS and torch each bring an OpenMP runtime, and a process that uses both is known to abort.
"""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """Neither the function's module nor its arguments may need torch."""
    # Unlike multiprocessing, loky does not import the user's main script again, which may import torch.
    from joblib.externals.loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()
