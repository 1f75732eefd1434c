"""Tracks the time that is left and the steps that are done, so that an interrupted `auto` can be resumed."""

from pathlib import Path
from time import monotonic
from typing import Any

from pydantic import Field

from recsys_plugins.settings import Settings
from recsys_plugins.store.documents import read_document, write_document

# Training and tuning end within the budget. The export and the report may run on, up to this multiple of the budget.
MAX_OVERRUN = 1.25
# The deadline is a little earlier, because Python's start is not timed and stopping a step also takes a moment.
_DEADLINE = MAX_OVERRUN - 0.05
# A step that ran out of time is tried again only if it would now get this many times as long.
_RETRY_FACTOR = 1.5


class StepRecord(Settings):
    """What became of one step, such as training or tuning a model. The field names are saved in the journal file."""

    seconds: float = Field(0, description="How long the step took, summed over all attempts.")
    allowed: float | None = Field(None, description="The step's time limit, if it needed more time than that.")
    problem: str | None = Field(None, description="Why the step has no result, or None if it has one.")
    inputs: str = Field("", description="A digest of the runs that the step worked on, if any.")
    result: Any = Field(None, description="What the step returned, such as the folder name of the run that it saved.")


class Budget:
    """The time that `auto` may use, in `seconds`, and its record of `steps`. The clock starts when this is created."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._started, self._spent_before = seconds, monotonic(), 0.0
        self.steps: dict[str, StepRecord] = {}

    def resume(self, journal: Path) -> None:
        """Load the steps of an earlier command from the file `journal`, if it exists, and save new steps there.

        The time that the earlier steps took counts against the budget.
        """
        self._journal = journal
        if journal.is_file():
            self.steps = {name: StepRecord(**step) for name, step in read_document(journal)["steps"].items()}
        self._spent_before = sum(step.seconds for step in self.steps.values())

    @property
    def elapsed(self) -> float:
        """The seconds since this command began, without the time of earlier commands."""
        return monotonic() - self._started

    @property
    def left(self) -> float:
        """The seconds that remain for training and tuning. It is negative once the budget is exceeded."""
        return self.seconds - self._spent_before - self.elapsed

    @property
    def left_until_deadline(self) -> float:
        """The seconds until this command must have ended, including its export and its report."""
        return _DEADLINE * self.seconds - self.elapsed

    def should_run(self, name: str, seconds: float | None, inputs: str) -> bool:
        """Return whether a step is new, has other `inputs`, or ran out of time and now gets much more, or no limit."""
        if (earlier := self.steps.get(name)) is None or earlier.inputs != inputs:
            return True
        return earlier.allowed is not None and (seconds is None or seconds > _RETRY_FACTOR * max(earlier.allowed, 0))

    def result(self, name: str) -> Any:
        """Return what a step returned, or None if it has not succeeded."""
        return self.steps[name].result if name in self.steps else None

    def record(self, name: str, step: StepRecord, seconds: float) -> None:
        """Save an attempt that took `seconds`. A failed one keeps the result of an earlier one on the same inputs."""
        earlier = self.steps.get(name, step)
        update: dict[str, Any] = {"seconds": earlier.seconds + seconds}
        if step.problem and not earlier.problem and step.inputs == earlier.inputs:
            update |= {"problem": None, "result": earlier.result}
        self.steps[name] = step.model_copy(update=update)
        write_document(self._journal, {"steps": {name: step.model_dump() for name, step in self.steps.items()}})
