"""Read the feedback in each row: whether it happened, its rating or kind of event, and its quantity and price."""

from collections import Counter

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.event_kinds import DEFAULT_EVENT_WEIGHTS, EVENT_SYNONYMS, NON_POSITIVE_WEIGHTS
from recsys_plugins.data.names import plain
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import categories, numbers, texts
from recsys_plugins.errors import UserError

# The reason under which the dropped returns are counted.
RETURNS = "return (negative quantity)"

_LABELS = {"1": True, "1.0": True, "true": True, "yes": True}
_LABELS |= dict.fromkeys(["0", "0.0", "-1", "-1.0", "false", "no"], False)
_FEWEST_STARS, _MOST_STARS = 0.5, 10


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


def reconsider_label(table: RawTable, chosen: dict[str, str], spec: DatasetSpec) -> None:
    """Take the role from a label column that holds more than 0 and 1. If it holds stars, make it the rating."""
    column = chosen.pop("label")
    values = pd.to_numeric(categories(table, column).cat.categories.to_series(), errors="coerce")
    if values.hasnans or plain(column) != "label" or {"rating", "event"} & set(chosen):
        return
    if values.between(_FEWEST_STARS, _MOST_STARS).all() and not spec.columns.is_given("rating"):
        chosen["rating"] = column
    else:
        logger.warning(
            f"{table.name}: '{column}' holds numbers from {values.min():g} to {values.max():g}, so it is no label of 0 "
            "and 1, and every row counts as a positive. To read it as ratings, use --set dataset.columns.rating=NAME."
        )


def amounts(table: RawTable, chosen: dict[str, str], role: str, spec: DatasetSpec) -> pd.Series | None:
    """Return each row's "quantity" or "price", or None if there is no such column.

    A column that was only recognised by its name may hold other things, such as "2 kg". It is then left unread, unless
    that would turn returns into purchases.
    """
    if role not in chosen:
        return None
    try:
        return numbers(table, chosen[role], f"Correct it, or use --set dataset.columns.{role}=none.")
    except UserError as error:
        has_returns = role == "quantity" and texts(table, chosen[role]).str.match(r"[-\u2212(] ?[0-9]|[0-9]+-$").any()
        if has_returns or spec.columns.is_given(role):
            raise
        logger.info(f"The {role} is not read. {error}")
        return None


def set_aside_non_positives(
    events: pd.DataFrame, spec: DatasetSpec, dropped: Counter[str]
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Remove the returns and the events weighted 0 or below, and count them in `dropped`.

    Returns:
        The remaining events, and the returns and dislikes as `Data.retractions` describes them.
    """
    is_return = events["quantity"].to_numpy() < 0 if "quantity" in events else np.zeros(len(events), bool)
    removed, retracts = is_return.copy(), is_return.copy()
    dropped[RETURNS] = int(is_return.sum())
    for name, weight in weights_of(events["event"], spec).items() if "event" in events else ():
        if weight <= 0:
            of_kind = (events["event"] == name).to_numpy() & ~is_return
            dropped[f"event '{name}', weighted {weight:g}"] = int(of_kind.sum())
            removed |= of_kind
            retracts |= of_kind & (weight < 0)
    if not retracts.any():
        return events[~removed] if removed.any() else events, None
    retractions = events[retracts].filter(["user_id", "item_id", "timestamp", "part", "anonymous"])
    retractions["returned"] = -events["quantity"][retracts].where(is_return[retracts]) if is_return.any() else np.nan
    retractions["position"] = np.cumsum(~removed)[retracts] - 0.5
    return events[~removed], retractions.reset_index(drop=True)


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
    """Return each row's kind of event, or None if the table has none.

    If the user set an event column or event weights, the weights replace any ratings, so that role is removed from
    `chosen`.
    """
    asked = bool(spec.event_weights) or (spec.columns.event is not None and "event" in chosen)
    if asked and "event" not in chosen:
        if "rating" not in chosen:
            raise UserError(f"dataset.event_weights needs --set dataset.columns.event=NAME. {table.listing()}")
        chosen["event"] = chosen["rating"]
    if "event" not in chosen:
        return None
    names = categories(table, chosen["event"])
    if asked:
        chosen.pop("rating", None)
        fix = "Give it one with --set dataset.event_weights.NAME=NUMBER, or leave it out with dataset.filters."
        table.refuse(
            chosen["event"], ~names.isin(list(weights_of(names, spec))), f"is an event without a weight. {fix}"
        )
    return names


def weights_of(names: pd.Series, spec: DatasetSpec) -> dict[str, float]:
    """Return the weight of each kind of event in `names` that has one, sorted from the lowest weight up."""
    weights = DEFAULT_EVENT_WEIGHTS | NON_POSITIVE_WEIGHTS
    weights |= {plain(name): weight for name, weight in spec.event_weights.items()}
    weights = {synonym: weights[name] for synonym, name in EVENT_SYNONYMS.items()} | weights
    found = {name: weights[plain(name)] for name in names.cat.categories if plain(name) in weights}
    return dict(sorted(found.items(), key=lambda event: event[::-1]))
