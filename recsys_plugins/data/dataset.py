"""A dataset as read and checked, before any protocol."""

from dataclasses import dataclass, field

import pandas as pd

from recsys_plugins.data.features import FeatureTable


@dataclass(frozen=True, eq=False)
class Data:
    """What the readers hand to the split.

    `events` is in file order and may repeat a pair. Its columns are `user_id` and `item_id` (text, which
    may be categorical) and, where known, `rating` (float, NaN for none), `timestamp` (numbers or dates,
    never missing), `basket` (categorical text, missing where a row has none) and,
    for a split made elsewhere, `part` ("train", "valid" or "test").
    `items` may also describe items that have no events.
    """

    name: str
    events: pd.DataFrame
    users: FeatureTable = field(default_factory=FeatureTable)
    items: FeatureTable = field(default_factory=FeatureTable)
    candidates: pd.DataFrame | None = None  # `user_id`, `item_id`: fixed negatives for test
    dropped: dict[str, int] = field(default_factory=dict)  # rows read but not in `events`, by reason
    caveat: str = ""  # shown with every figure from this data
    low_rated: pd.DataFrame | None = None  # rows that the dataset's `min_rating` dropped, never to be recommended
    rare_items: list[str] = field(default_factory=list)  # dropped for too few interactions, so not without any
    event_weights: dict[str, float] = field(default_factory=dict)  # by event name, if the ratings are such weights
    times_are_positions: bool = False  # `timestamp` counts each user's events, so users' times cannot be compared
