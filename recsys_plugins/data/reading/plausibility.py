"""Refuse data that can be read but is almost certainly not what the user meant."""

import pandas as pd

from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import looks_like
from recsys_plugins.errors import UserError

_ENOUGH_ROWS = 50  # In a smaller table, the suspicious patterns can arise by chance.
_MATRIX_COLUMNS = 10
_STARS = r"[0-5](?:\.[05])?"
_IF_MEANT = "If the data is meant to be so, use --set dataset.check_plausibility=false."


def refuse_matrix(table: RawTable) -> None:
    """Raise a UserError if the table seems to have a column for each item. Call it only if no item column is known."""
    if len(table.names) > _MATRIX_COLUMNS and not table.sample.frame.empty:
        shown = table.names[1 : 10 * _MATRIX_COLUMNS]
        if all(looks_like(table, name, "number", if_empty=True) for name in shown):
            raise UserError(
                f"{table.name} looks like a user-by-item matrix: it has {len(table.names):,} columns of numbers. "
                "Give one row for each interaction, with a user, an item and a rating; pandas' DataFrame.melt makes "
                "them. If it has such rows, name their columns with dataset.columns.user and dataset.columns.item."
            )


def misfit(table: RawTable, column: str, role: str) -> str | None:
    """Check a column that was taken for the user or the item only because of its position.

    Returns:
        A phrase that says what the column seems to hold in place of ids, or None if its values could be ids.
    """
    for kind in ("date", "epoch", "fraction"):
        if looks_like(table, column, kind):
            return "numbers with decimals" if kind == "fraction" else "times"
    if len(table.frame) < _ENOUGH_ROWS or len(table.names) == 2:
        return None
    sample = table.sample.frame.astype("str")
    if [name for name in table.names if sample[name].str.fullmatch(_STARS).all()] == [column]:
        return "what look like ratings"
    return "a different value in every row" if role == "user" and table.frame[column].is_unique else None


def refuse_implausible(events: pd.DataFrame, name: str) -> None:
    """Raise a UserError if no item occurs twice, or if every user has every item.

    In the first case no model could learn anything, and in the second no model could make a mistake.
    """
    users, items = (len(events[column].cat.categories) for column in ("user_id", "item_id"))
    if len(events) < _ENOUGH_ROWS:
        return
    if items == len(events):
        raise UserError(
            f"Every row of {name} has a different item, such as {events['item_id'].iloc[0]!r}, so its item column "
            f"probably holds the rows' own ids or times. Name the right one with dataset.columns.item. {_IF_MEANT}"
        )
    if len(events) >= users * items and len(events.drop_duplicates(["user_id", "item_id"])) == users * items:
        raise UserError(
            f"In {name}, each of the {users:,} users has every one of the {items:,} items. Either the item column is "
            "wrong, or pairs that did not happen are listed too. Leave those out with dataset.columns.label=NAME for "
            f"a column of 0 and 1, or with dataset.filters. {_IF_MEANT}"
        )
