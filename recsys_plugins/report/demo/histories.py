"""Lays out a user's earlier and held-out events as lists, by basket where the data has baskets."""

import numpy as np
import pandas as pd

from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.report.demo.lists import ItemList, ListEntry
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.tables import counted

_EVENTS_SHOWN = 500


def known_before_test(view: DemoView, user: int) -> pd.DataFrame:
    """Return the events that were known when this row of the test lists was made, oldest first."""
    if view.split.grades_clicks:
        clicks = view.split.stage("test").history.take(np.array([user]))
        return pd.DataFrame({"item": clicks.items, "rating": clicks.ratings, "timestamp": clicks.times})
    before = view.cached("before test", lambda: view.split.rows(*set(PARTS) - {"test", "unused"}))
    return before[before["user"] == user]


def events_list(view: DemoView, title: str, rows: pd.DataFrame, had: set[int], note: str) -> ItemList:
    """Return one user's events as a list, in which the items in `had` are marked as repeats.

    If the protocol evaluates baskets or repeats, the rows are grouped into baskets, each under its earliest time.
    """
    split = view.split
    noun = "click" if split.grades_clicks else "event" if split.protocol.keeps_every_event else "item"
    headings, size = [""] * len(rows), counted(len(rows), noun)
    if "timestamp" in rows and not split.grades_clicks and (split.protocol.repeats or split.task.grades == "basket"):
        rows = rows.assign(basket=_basket_numbers(split, rows)).sort_values("basket", kind="stable")
        times = split.calendar(rows.groupby("basket")["timestamp"].transform("min"))
        starts = ~rows["basket"].duplicated()
        headings = np.where(starts, [str(time).removesuffix(" 00:00:00") for time in times], "").tolist()
        size += f" in {counted(starts.sum(), 'basket')}"
    shown = rows[:_EVENTS_SHOWN]
    ratings = shown.get("rating", np.full(len(shown), np.nan))
    entries = [
        ListEntry(view.title(item), split.rating_text(rating), repeat=item in had, heading=heading)
        for item, rating, heading in zip(shown["item"].tolist(), ratings, headings[:_EVENTS_SHOWN], strict=True)
    ]
    cut = f" The first {_EVENTS_SHOWN} are shown." if len(rows) > _EVENTS_SHOWN else ""
    return ItemList(f"{title} ({size})", entries, note + cut)


def _basket_numbers(split: Split, rows: pd.DataFrame) -> np.ndarray:
    """Number the baskets of one user's rows in the order of the rows. Rows without a stored basket go by their time."""
    keys = [("time", time) for time in rows["timestamp"]]
    if split.baskets is not None and len(rows):
        stored = split.baskets[split.baskets["user"] == rows["user"].iloc[0]]
        # The same item can be in two baskets of the same time, so each stored row is used once.
        unused = {line: baskets.tolist() for line, baskets in stored.groupby(["item", "timestamp"])["basket"]}
        for place, line in enumerate(zip(rows["item"], rows["timestamp"], strict=True)):
            if baskets := unused.get(line):
                keys[place] = ("basket", baskets.pop())
    return pd.factorize(pd.Series(keys, dtype=object))[0]
