"""What a protocol asks of a model."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Task:
    """The facts about an evaluation that a model may fit its training to. None of them names a held-out row.

    Attributes:
        repeats: Whether a target may be an item that the user had before. Histories then keep every event, so they
            may hold an item several times, and lists may hold items of the history.
        grades: What a list is graded on: the user's next `event`, their next `basket`, all that they do in the
            next `period`, or a `sample` of their items that is not chosen by time.
        period: The length of that period as `Histories.ages` counts it: in days, or in the times' own unit where
            they are no dates. None unless a period is graded.
    """

    repeats: bool = False
    grades: Literal["event", "basket", "period", "sample"] = "event"
    period: float | None = None
