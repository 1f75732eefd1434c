"""Name the ids that probably stand for nobody or nothing in particular, such as `0`, `guest` or `(not set)`."""

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.names import plain
from recsys_plugins.data.reading.columns import choose_columns
from recsys_plugins.data.reading.filters import dropping_option
from recsys_plugins.data.reading.spec import ID_COLUMNS, DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import ids, texts

_WORDS = {"guest", "anonymous", "anon", "notset", "unknown", "undefined", "none", "null", "na", "nan", "walkin", ""}
_NUMBERS = {"0", "-1"}
# An id stands out if it has this share of all rows, and this many times the rows of the ordinary ids.
_LARGE_SHARE, _TIMES_THE_OTHERS = 0.05, 3
# A smaller share is enough for an id that is one of the `_WORDS`.
_SHARE_OF_A_WORD = 0.01
_FEWEST_ROWS, _MOST_NAMED = 20, 3


def warn_of_placeholders(events: pd.DataFrame, tables: list[RawTable], spec: DatasetSpec) -> None:
    """Log a warning, with the setting that drops them, if some ids in the `events` look like placeholders."""
    for role, name in ID_COLUMNS.items():
        if (found := _placeholders(events[name].value_counts(), role)).empty:
            continue
        # A filter compares the cells as they are written, such as 0.0 for the id 0.
        spellings: dict[str, None] = {}
        for table in (table for table in tables if len(table.frame)):
            column = choose_columns(table, spec.columns)[1][role]
            spellings |= dict.fromkeys(texts(table.where(ids(table, column).isin(found.index)), column).unique())
        values = [*(spec.filters[column].none_of if column in spec.filters else []), *spellings]
        shares = " and ".join(f"{role} {id_!r} has {rows / len(events):.0%}" for id_, rows in found.items())
        meaning = "guests or unknown users" if role == "user" else "unknown items"
        logger.warning(
            f"Of all rows, {shares}. That is likely a placeholder for {meaning}, which distorts the figures and the "
            f"lists. To drop those rows: {dropping_option(column, values)}"
        )


def _placeholders(counts: pd.Series, role: str) -> pd.Series:
    """Return the entries of `counts`, the rows of each id in descending order, whose id is a likely placeholder."""
    top, rows = counts.iloc[:_MOST_NAMED], counts.to_numpy()[: _MOST_NAMED + 1]
    gaps = np.flatnonzero(rows[:-1] >= _TIMES_THE_OTHERS * rows[1:])
    stands_out = (np.arange(len(top)) <= gaps.max(initial=-1)) & (top >= _LARGE_SHARE * counts.sum())
    if role == "item":
        # A bestseller stands out too.
        stands_out &= top.index.isin(_NUMBERS)
    is_word = np.array([plain(id_) in _WORDS for id_ in top.index], bool) & (top >= _SHARE_OF_A_WORD * counts.sum())
    return top[(stands_out | is_word) & (top >= _FEWEST_ROWS)]
