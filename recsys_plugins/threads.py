"""Keep idle threads from spinning for long.

OpenMP's and OpenBLAS's threads wait for work in a busy loop, by default for several milliseconds. On a busy machine
they then take the core that the awaited thread needs, and training can be many times slower than on one thread.
Sleeping at once would slow down small operations on an idle machine, so the threads spin briefly first.

The libraries read these settings once, when they are loaded.
"""

import os
import sys
from threading import Event, Thread

_OPENMP_WAITING = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "GOMP_SPINCOUNT": "300",  # GNU's runtime, which torch uses on Linux, spins this many times before it sleeps.
}
_OPENBLAS_TIMEOUT = "16"  # Threads sleep after two to the power of this many processor cycles.


def limit_spinning() -> None:
    """Set the defaults for this process and its children. What the user has set in the environment stays in force."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", _OPENBLAS_TIMEOUT)
    if os.environ.keys() & {*_OPENMP_WAITING, "KMP_BLOCKTIME"}:
        return
    os.environ.update(_OPENMP_WAITING)
    if sys.platform == "linux" and hasattr(sys.modules.get("torch"), "ones"):
        _limit_loaded_torch()


def _limit_loaded_torch() -> None:
    """Shorten the spinning of a torch that was imported before this package, and so has missed the settings.

    GNU's runtime hardly spins once it manages more threads than there are cores. So a second team of threads is
    started, which then sleeps for good.
    """
    torch, started = sys.modules["torch"], Event()

    def start_team() -> None:
        try:
            torch.ones(2**16)  # An operation of this size runs in parallel.
        finally:
            started.set()
        Event().wait()

    if torch.get_num_threads() > 1:
        Thread(target=start_team, name="sleeping OpenMP team", daemon=True).start()
        started.wait()
