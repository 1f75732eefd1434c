"""Read the feedback in each row: whether the interaction happened, and its rating or the weight of its event."""

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.names import EVENT_SYNONYMS, plain
from recsys_plugins.data.reading.spec import DEFAULT_EVENT_WEIGHTS, DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import categories, numbers
from recsys_plugins.errors import UserError

_LABELS = {"1": True, "1.0": True, "true": True, "yes": True}
_LABELS |= dict.fromkeys(["0", "0.0", "-1", "-1.0", "false", "no"], False)


def did_not_happen(table: RawTable, column: str, asked: bool) -> np.ndarray | None:
    """Return a mask of the rows whose label is negative, such as 0, "no" or "false".

    The column may hold something else, such as the name of a record label. That is an error if the user `asked` for
    this column, and otherwise the result is None.
    """
    labels = categories(table, column)
    known = labels.isin([label for label in labels.cat.categories if label.lower() in _LABELS]) | labels.isna()
    if asked:
        table.refuse(column, ~known, "is no label. dataset.columns.label needs a column of 0 and 1.")
    negative = [label for label in labels.cat.categories if not _LABELS.get(label.lower(), True)]
    return labels.isin(negative).to_numpy() if known.all() else None


def are_labels(ratings: pd.Series) -> bool:
    """Return whether the ratings hold both 0 and 1, and no other value."""
    return ratings.min() == 0 and ratings.max() == 1 and not ratings.between(0, 1, inclusive="neither").any()


def ratings(table: RawTable, column: str, unrated: float | None) -> pd.Series | None:
    """Return the ratings, with NaN for an empty cell or the value `unrated`. Return None if no row has a rating."""
    read = numbers(table, column)
    read = read if unrated is None else read.mask(read == unrated)
    if without := int(read.isna().sum()):
        zero = "" if unrated is None else f" (empty or {unrated:g})"
        logger.info(f"{table.name}: {without:,} rows have no rating{zero}, and count as interactions without one.")
    return read if without < len(read) else None


def event_names(table: RawTable, chosen: dict[str, str], spec: DatasetSpec) -> pd.Series | None:
    """Return each row's kind of event, or None if events are not used in place of ratings.

    A table gives either ratings or events, so the role that is not used is removed from `chosen`. Ratings are preferred
    unless the user set an event column or event weights.
    """
    asked = bool(spec.event_weights) or (spec.columns.event is not None and "event" in chosen)
    if asked and "event" not in chosen:
        if "rating" not in chosen:
            raise UserError(f"dataset.event_weights needs --set dataset.columns.event=NAME. {table.listing()}")
        chosen["event"] = chosen["rating"]
    chosen.pop("event" if "rating" in chosen and not asked else "rating", None)
    if "event" not in chosen:
        return None
    names = categories(table, chosen["event"])
    if asked:
        fix = "Give it one with --set dataset.event_weights.NAME=NUMBER, or leave it out with dataset.filters."
        table.refuse(
            chosen["event"], ~names.isin(list(weights_of(names, spec))), f"is an event without a weight. {fix}"
        )
    return names


def weights_of(names: pd.Series, spec: DatasetSpec) -> dict[str, float]:
    """Return the weight of each kind of event in `names` that has one, sorted from the lowest weight up."""
    weights = DEFAULT_EVENT_WEIGHTS | {plain(name): weight for name, weight in spec.event_weights.items()}
    weights = {synonym: weights[name] for synonym, name in EVENT_SYNONYMS.items()} | weights
    found = {name: weights[plain(name)] for name in names.cat.categories if plain(name) in weights}
    return dict(sorted(found.items(), key=lambda event: event[::-1]))
