"""Read tables such as RecBole's session benchmarks, in which each row has a list of earlier items and the next item."""

from collections import Counter
from dataclasses import replace

import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.reading.columns import choose_columns
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import texts

# A file has a row for every click if more than this share of the rows with several earlier items continue another row.
_SHARE_CONTINUING = 0.9


def with_histories_unpacked(table: RawTable, spec: DatasetSpec, for_training: bool) -> RawTable:
    """Return a table with a row for each item in the column `spec.history`, followed by one for the row's own item.

    Only the columns of the user and the item are kept. Each row is indexed by the number of the row that it came from.
    """
    if spec.history is None or table.frame.empty:
        return table
    column = table.find(spec.history, "dataset.history")
    _, chosen = choose_columns(replace(table, frame=table.frame.drop(columns=column)), spec.columns)
    earlier, last = texts(table, column).fillna("").str.split(), texts(table, chosen["item"])
    table.refuse(chosen["item"], last.isna(), "names no item. Fill it in or remove the row.")
    sessions = pd.Series([(*items, item) for items, item in zip(earlier, last, strict=True)], last.index)
    if for_training:
        # Benchmarks often have a row for every click of a session. Models here learn from every click of a row, so
        # they would see a session's early clicks many times.
        continued, n_long = _are_continued(sessions), (earlier.str.len() > 1).sum()
        if continued.sum() > _SHARE_CONTINUING * n_long:
            logger.info(f"{table.name} has a row for every click. {continued.sum():,} rows are merged into later ones.")
            sessions = sessions[~continued]
    items = sessions.explode().astype("str")
    frame = pd.DataFrame({chosen["user"]: table.frame[chosen["user"]].loc[items.index], chosen["item"]: items.array})
    return replace(table, frame=frame)


def _are_continued(sessions: pd.Series) -> pd.Series:
    """Return a mask of the sessions that another one continues by one item. Each session continues at most one."""
    beginnings = Counter(session[:-1] for session in sessions)
    continued = []
    for session in sessions:
        continued.append(beginnings[session] > 0)
        beginnings[session] -= 1
    return pd.Series(continued, sessions.index)
