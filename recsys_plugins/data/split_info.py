"""The facts about a split that are saved beside its rows."""

from recsys_plugins.data.protocols import Protocol
from recsys_plugins.settings import Settings


class Summary(Settings):
    """The size of a split.

    Attributes:
        rows_read: The rows in the dataset's files, which is `interactions` plus all dropped rows.
        interactions: The rows in all parts of the split, and the held-out rows that are only evidence.
        users: The number of users with at least one of those rows, an undone row or a dislike.
        items: The number of items with at least one of those rows, or an undone row.
        dropped: For each reason, the number of rows that were left out.
    """

    rows_read: int
    interactions: int
    users: int
    items: int
    dropped: dict[str, int]


class SplitInfo(Settings):
    """The facts about a split that are saved beside its rows.

    Attributes:
        dataset: The name of the dataset.
        caveat: A sentence that is shown with every figure from this dataset.
        protocol: The settings that made the split.
        summary: The counts of rows, users and items.
        given: Whether the user supplied the test rows in a file.
        ordered: Whether times are known and no user has a training row after a held-out row.
        ungraded_share: Among the events from the start of the test part on, the share that was dropped because the user
            had the item before. None if the split is not `ordered`.
        event_weights: The weight of each kind of event, if the ratings are such weights.
        event_kinds: The names of the kinds of event that the rows have.
        fallback_half_life: The half-life of the popularity that is recommended to new users. With None, old events
            count as much as recent ones.
        times_are_positions: Whether the times only number the rows, so that they say nothing about another file's.
    """

    dataset: str
    caveat: str
    protocol: Protocol
    summary: Summary
    given: bool
    ordered: bool
    ungraded_share: float | None = None
    event_weights: dict[str, float] = {}
    event_kinds: list[str] = []
    fallback_half_life: float | None = None
    times_are_positions: bool = False
