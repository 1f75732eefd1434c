"""A process that does one job at a time, and that can be stopped in the middle of one."""

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, TypeVar

import psutil

from recsys_plugins.execution.executors import end_with
from recsys_plugins.execution.tasks import Failure, describe_failure

T = TypeVar("T")

OVERRAN = Failure("it was stopped when its time was up", transient=True)
DIED = Failure("its process died, perhaps for lack of memory", transient=True)


class Worker:
    """Starts at once and imports `modules`, while its caller does other work.

    Attributes:
        start_seconds: How long those imports took, which shows how fast the machine is now. Known after a call.
    """

    def __init__(self, modules: Sequence[str] = ()) -> None:
        self._modules, self.start_seconds = modules, 0.0
        self._start()

    def call(self, seconds: float | None, function: Callable[..., T], *arguments: Any) -> T | Failure:
        """The function's result, or why there is none. After `seconds`, its process is killed and replaced."""
        try:
            self._pipe.send((function, arguments))
            if self._pipe.poll(None if seconds is None else max(seconds, 0)):
                self.start_seconds, outcome = self._pipe.recv()
                return outcome
            failure = OVERRAN
        except (EOFError, OSError):
            failure = DIED
        self.close()
        self._start()
        return failure

    def close(self) -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self._process.pid)
            for own in [process, *process.children(recursive=True)]:
                own.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        # Unlike multiprocessing, loky does not run the user's main script again.
        from joblib.externals.loky.backend import get_context

        context = get_context("loky")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, os.getpid(), self._modules))
        self._process.start()
        far_end.close()


def _serve(pipe: Connection, parent: int, modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process
    end_with(parent)
    started = monotonic()
    for module in modules:
        import_module(module)
    start_seconds = monotonic() - started
    with suppress(EOFError, OSError):  # the parent is gone
        while True:
            function, arguments = pipe.recv()
            try:
                outcome = function(*arguments)
            except Exception as error:
                outcome = Failure(describe_failure(error))
            pipe.send((start_seconds, outcome))
