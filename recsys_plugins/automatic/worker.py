"""The child process in which `auto` runs its steps, so that a step can be stopped when its time is up."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from recsys_plugins.execution.tasks import Failure, result_or_failure
from recsys_plugins.processes import ChildProcess, ProcessDied, ProcessTimedOut

T = TypeVar("T")

TIMED_OUT = Failure("it was stopped when its time was up", transient=True)
DIED = Failure("its process died, perhaps for lack of memory", transient=True)


class Worker(ChildProcess):
    """A child process that can report a failed call as a value instead of raising an exception."""

    def attempt(self, seconds: float | None, function: Callable[..., T], *arguments: Any) -> T | Failure:
        """Return `function(*arguments)`, or a `Failure` if it raises, dies or takes longer than `seconds`."""
        try:
            outcome = self.call(result_or_failure, function, *arguments, seconds=seconds)
        except ProcessTimedOut:
            return TIMED_OUT
        except ProcessDied:
            return DIED
        # A step that raised an error is not tried again.
        return replace(outcome, transient=False) if isinstance(outcome, Failure) else outcome
