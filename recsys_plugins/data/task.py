"""Describe to a model what its lists will be evaluated on."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Task:
    """The facts about an evaluation that a model may adapt its training to. They reveal no held-out row.

    Attributes:
        repeats: Whether a target may be an item that the user had before, or under `protocol.target_events` one
            that they only viewed. Histories then keep every event, so they may hold an item several times, and lists
            may hold items of the history.
        grades: What a list is evaluated on: the user's next `event`, their next `basket`, all that they do in the next
            `period`, or a `sample` of their items that is not chosen by time.
        period: The length of that period, in the unit of `Histories.ages`, which is days if the times are dates. None
            unless `grades` is "period".
        sessions: Whether each user is one session. Lists are then made for new sessions, from their clicks so far.
    """

    repeats: bool = False
    grades: Literal["event", "basket", "period", "sample"] = "event"
    period: float | None = None
    sessions: bool = False
