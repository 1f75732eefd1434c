"""A dataset after it has been read and checked, and before it is split."""

from dataclasses import dataclass, field
from datetime import timedelta

import pandas as pd

from recsys_plugins.data.features import FeatureTable


@dataclass(frozen=True, eq=False)
class Data:
    """A dataset in memory, as `load_data` returns it and `make_split` takes it.

    Attributes:
        name: What tables and folders call the dataset.
        events: The positive interactions in the order of the files. A pair of user and item may occur again. The
            columns `user_id` and `item_id` hold text, which may be categorical. The optional columns are `rating`
            (floats, NaN for none), `timestamp` (numbers or dates, never missing), `basket` (categorical text, which may
            be missing) and, if the user supplied the split, `part` ("train", "valid" or "test").
            `event` is the kind of event, as categorical text. `quantity` and `price` are floats, NaN for none.
            Sessions are told apart by `session` (like `basket`), or by the `line` of a file of lists. `anonymous` marks
            the rows that named a session but no user, and whose `user_id` is made from the session's id.
        users: The features of the users.
        items: The features of the items, which may include items without any event.
        candidates: The `user_id` and `item_id` of fixed negatives for the test set, if the user supplied them.
        dropped: For each reason, the number of rows that were read but left out of `events`.
        caveat: A sentence that is shown with every figure from this data.
        low_rated: The rows that `dataset.min_rating` dropped. Their items are never recommended to their users.
        retractions: The returns and dislikes, with the ids, `timestamp`, `part` and `anonymous` as in `events`.
            `returned` is the number of units that came back, or NaN for a dislike. `position` is the place among the
            `events`.
        rare_items: The ids of the items that were dropped for having too few interactions. They are recorded so that
            they are not mistaken for new items without any sales.
        event_weights: The weight of each kind of event, if the ratings are such weights.
        times_are_positions: Whether `timestamp` only counts each user's events. The times of different users then
            cannot be compared.
        session_gap: The pause after which a visitor's next event starts a new session, if the user gave one.
        summarises_rows: Whether it holds anything that was worked out from all rows together: which users and items
            have enough interactions, which row of a pair is kept, or features that were taken from the interactions.
        item_column: The column that the item ids were read from, or None if the rows are lines of several items.
        filtered_items: The values that the dataset's filters drop from that column.
    """

    name: str
    events: pd.DataFrame
    users: FeatureTable = field(default_factory=FeatureTable)
    items: FeatureTable = field(default_factory=FeatureTable)
    candidates: pd.DataFrame | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    caveat: str = ""
    low_rated: pd.DataFrame | None = None
    rare_items: list[str] = field(default_factory=list)
    event_weights: dict[str, float] = field(default_factory=dict)
    times_are_positions: bool = False
    retractions: pd.DataFrame | None = None
    session_gap: timedelta | float | None = None
    summarises_rows: bool = False
    item_column: str | None = None
    filtered_items: list[str] = field(default_factory=list)
