"""The child process in which `auto` runs its steps, so that a step can be stopped when its time is up."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from recsys_plugins.execution.tasks import Failure, result_or_failure
from recsys_plugins.processes import ChildProcess, ProcessDied, ProcessTimedOut

T = TypeVar("T")

OVERRAN = Failure("it was stopped when its time was up", transient=True)
DIED = Failure("its process died, perhaps for lack of memory", transient=True)


class Worker:
    """A child process that returns a `Failure` where a step fails. It imports `modules` while the caller goes on."""

    def __init__(self, modules: Sequence[str] = ()) -> None:
        self._child = ChildProcess(modules)

    @property
    def start_seconds(self) -> float:
        """How long the imports took, which shows how fast the machine is now. It is known after the first call."""
        return self._child.preload_seconds

    def call(self, seconds: float | None, function: Callable[..., T], *arguments: Any) -> T | Failure:
        """Return the function's result, or why there is none. The function is stopped after `seconds`."""
        try:
            outcome = self._child.call(result_or_failure, function, *arguments, seconds=seconds)
        except ProcessTimedOut:
            return OVERRAN
        except ProcessDied:
            return DIED
        # A step that raised an error is not tried again.
        return replace(outcome, transient=False) if isinstance(outcome, Failure) else outcome

    def close(self) -> None:
        self._child.close()
