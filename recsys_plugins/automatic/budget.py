"""The time that is left, and the steps that are done, also by an earlier command that was cut off."""

from pathlib import Path
from time import monotonic

from pydantic import Field

from recsys_plugins.settings import Settings
from recsys_plugins.store.documents import read_document, write_document

# Work is planned to end with the budget. The export and the report may go on, and all is over by this multiple of it.
PROMISED = 1.25
# The clock does not see the command start, and stopping takes a moment too.
_GRACE = PROMISED - 0.05
# A step that lacked time is tried again once it would get this many times as much.
_WORTH_RETRYING = 1.5


class Step(Settings):
    seconds: float = Field(0, description="How long it took, over all attempts.")
    allowed: float | None = Field(None, description="If more time would have changed it, the seconds that it had.")
    problem: str | None = Field(None, description="Why it has no result.")
    inputs: str = Field("", description="A digest of the runs that it worked on, if any.")


class Budget:
    """Its clock starts when it is made."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._started, self._spent_before = seconds, monotonic(), 0.0
        self.steps: dict[str, Step] = {}

    def resume(self, journal: Path) -> None:
        """Keep the steps in this file from now on. The time of those that it already has is spent."""
        self._journal = journal
        if journal.is_file():
            self.steps = {name: Step(**step) for name, step in read_document(journal)["steps"].items()}
        self._spent_before = sum(step.seconds for step in self.steps.values())

    @property
    def elapsed(self) -> float:
        """In this command alone."""
        return monotonic() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self._spent_before - self.elapsed

    @property
    def left_with_grace(self) -> float:
        return _GRACE * self.seconds - self.elapsed

    def is_due(self, name: str, seconds: float, inputs: str) -> bool:
        """Whether a step is new, or could now do better with these seconds than it did before."""
        if (earlier := self.steps.get(name)) is None or earlier.inputs != inputs:
            return True
        return earlier.allowed is not None and seconds > _WORTH_RETRYING * max(earlier.allowed, 0)

    def record(self, name: str, step: Step, seconds: float) -> None:
        """An attempt that took `seconds`. If it has no result, that of an earlier attempt stands."""
        earlier = self.steps.get(name, step)
        update = {"seconds": earlier.seconds + seconds, "problem": earlier.problem and step.problem}
        self.steps[name] = step.model_copy(update=update)
        write_document(self._journal, {"steps": {name: step.model_dump() for name, step in self.steps.items()}})
