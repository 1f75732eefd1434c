"""The one way in which this package runs a function in a child process.

There are three reasons to do so:

- On macOS, torch, FAISS and LightGBM each bring an OpenMP runtime, and a process that uses two is known to abort.
- Several jobs train at once under `--jobs`, and one that crashes must not end the others.
- `recsys auto` kills a step when its time is up.

Processes are started by loky, which is part of joblib. Unlike `multiprocessing`, loky does not run the user's main
script again, so a script needs no `if __name__ == "__main__"` guard, and the child does not inherit its imports.
"""

import os
import signal
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing import current_process
from multiprocessing.connection import Connection
from threading import Lock, RLock, Thread
from time import monotonic
from typing import Any, Self, TypeVar

from recsys_plugins.console import logger

T = TypeVar("T")


class ProcessDied(RuntimeError):
    """The child process ended without an answer, for example because it ran out of memory."""


class ProcessTimedOut(RuntimeError):
    """The child process was killed because a call reached its time limit."""


class ChildProcess:
    """A process that runs one function at a time. It starts immediately, and it ends when its parent does.

    Args:
        preload: Modules that the process imports first, while the caller does other work.
        environment: Environment variables to set in the process.

    Attributes:
        preload_seconds: How long those imports took. It is known after the first call.
    """

    def __init__(self, preload: Sequence[str] = (), environment: Mapping[str, str] | None = None) -> None:
        self._preload, self._environment = preload, dict(environment or {})
        self._lock, self._closed = Lock(), False
        self.preload_seconds = 0.0
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float | None = None) -> T:
        """Return `function(*arguments)` as computed in the process, or raise the exception that it raised there.

        Raises `ProcessDied` if the process dies, and `ProcessTimedOut` after `seconds`. The next call then starts a
        new process.
        """
        from joblib import wrap_non_picklable_objects

        with self._lock:
            if not self._closed and not self._process.is_alive():
                self._start()
            try:
                # The wrapper can also send a lambda, or a function of the main script.
                self._pipe.send((wrap_non_picklable_objects(function, keep_wrapper=False), arguments))
                if not self._pipe.poll(None if seconds is None else max(seconds, 0)):
                    raise ProcessTimedOut
                self.preload_seconds, result, error = self._pipe.recv()
            except BaseException as cause:
                # This includes Ctrl-C. If the process lived on, the next call would receive this call's answer.
                self._kill()
                if isinstance(cause, EOFError | OSError):
                    raise ProcessDied("A child process died, perhaps for lack of memory.") from None
                raise
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """Kill the process and its children. A call that is waiting in another thread raises `ProcessDied`."""
        self._closed = True
        self._kill()

    def _start(self) -> None:
        """Start the child process, with one pipe for calls and one by which it notices that this process has ended."""
        from joblib.externals.loky.backend import get_context

        context = get_context("loky")
        self._pipe, child_pipe = context.Pipe()
        # Nothing is sent through the lifeline. The system closes it when this process ends, however that happens.
        child_lifeline, self._lifeline = context.Pipe(duplex=False)
        arguments = (child_pipe, child_lifeline, self._preload, logger.level)
        # At exit, Python kills daemon processes, whereas it would wait for others to end.
        self._process = context.Process(target=_serve, args=arguments, env=self._environment, daemon=True)
        self._process.start()
        child_pipe.close()
        child_lifeline.close()

    def _kill(self) -> None:
        from joblib.externals.loky.backend.utils import kill_process_tree

        if self._process.is_alive():
            kill_process_tree(self._process)


def in_child_process(function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, computed in a new process that imports only what this call needs."""
    with ChildProcess() as child:
        return child.call(function, *arguments)


def _serve(pipe: Connection, lifeline: Connection, preload: Sequence[str], log_level: int) -> None:
    """Run in the child: answer each call that arrives through `pipe`, until the parent ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and then kills this process.
    Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    current_process().daemon = False  # A daemon would not be allowed to start processes itself.
    logger.setLevel(log_level)
    with suppress(ImportError):  # The server is installed without tqdm.
        # By default, tqdm's lock is a semaphore of the system, which a killed process would leave behind.
        import_module("tqdm").tqdm.set_lock(RLock())
    started = monotonic()
    for module in preload:
        import_module(module)
    preload_seconds = monotonic() - started
    with suppress(EOFError, OSError):  # The parent has ended.
        while True:
            function, arguments = pipe.recv()
            pipe.send((preload_seconds, *_result_or_error(function, arguments)))
            del function, arguments  # They can be large, and the next call may be far off.


def _result_or_error(function: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[T | None, Exception | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        error.add_note(f"In a child process: {traceback.format_exc()}")
        return None, error


def _exit_with_parent(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)
