"""Tables that show what a model's lists hold, so that a reader can spot items such as postage. They name no user."""

from collections.abc import Sequence

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.reading.filters import dropping_option
from recsys_plugins.data.split import Split
from recsys_plugins.report.tables import Table, counted
from recsys_plugins.store.experiment import Run

# The sample lists are for histories at these quantiles of length.
_SAMPLE_QUANTILES = (0.25, 0.5, 0.75)
_SAMPLE_ITEMS = 5
_MOST_LISTED = 5


def sample_lists_table(run: Run, lists: Lists) -> Table:
    """Return the start of a run's test `lists` for a short, a typical and a long history, beside its latest items."""
    split, stage = run.split, run.split.stage("test")
    lengths = stage.history.lengths
    by_length = stage.evaluated[np.argsort(lengths[stage.evaluated], kind="stable")]
    if lengths[by_length].any():
        by_length = by_length[lengths[by_length] > 0]
    rows = []
    for user in dict.fromkeys(by_length[int(quantile * len(by_length))] for quantile in _SAMPLE_QUANTILES):
        latest = _item_names(split, stage.history.take(np.array([user])).items[::-1][:_SAMPLE_ITEMS])
        listed = _item_names(split, lists.items[user, :_SAMPLE_ITEMS])
        for place in range(max(len(latest), len(listed))):
            label = counted(int(lengths[user]), "event") if place == 0 else ""
            rows.append([label, *(names[place] if place < len(names) else "" for names in (latest, listed))])
    header = ["History", "Its latest items", "The list, best first"]
    return Table("sample-lists", f"Sample lists of {run.model}", header, rows, left=len(header))


def most_listed_table(run: Run, lists: Lists, column: str | None, filtered: Sequence[str]) -> Table:
    """Return the items that are in most of a run's test `lists`, and those that most often come first.

    Args:
        run: The run that made the lists.
        lists: Its test lists, cut to the length that users see.
        column: The data's column of item ids, for the filter that removes an item. It is None if that is not known.
        filtered: The values that the dataset's filters already drop from that column.
    """
    split = run.split
    items = lists.items[split.stage("test").users]
    listed, first = (np.bincount(slots[slots > 0], minlength=split.item_ids.size) for slots in (items, items[:, 0]))
    leaders = {item for counts in (listed, first) for item in np.argsort(-counts, kind="stable")[:_MOST_LISTED]}
    shown = sorted((item for item in leaders if listed[item]), key=lambda item: (-first[item], -listed[item], item))
    ids, titles = split.item_ids.text(np.array(shown, int)), split.items.titles
    rows = [[id_, titles[item], int(first[item]), int(listed[item])] for id_, item in zip(ids, shown, strict=True)]
    title = f"The items that {run.model} lists most, in {counted(len(items), 'list')} of {items.shape[1]}"
    # A fee tends to come first wherever it is listed, so the item for which that holds most is the filter's example.
    notes = [_removal_note(ids[int(np.argmax(first[shown] / listed[shown]))], column, filtered)] if shown else []
    return Table("most-listed", title, ["Item", "Title", "First in", "Listed in"], rows, notes, left=2)


def _item_names(split: Split, items: np.ndarray) -> list[str]:
    """Return each item's title, or its id if it has none. Empty slots are left out."""
    items = items[items > 0]
    return [split.items.titles[item] or id_ for item, id_ in zip(items, split.item_ids.text(items), strict=True)]


def _removal_note(example: str, column: str | None, filtered: Sequence[str]) -> str:
    note = "If one of these should never be recommended, such as postage or a fee, name it in a request's 'exclude'."
    if column is None:
        return f"{note} To remove it from the data too, give the dataset's filters a none_of for the item column."
    option = dropping_option(column, [*filtered, example])
    return f"{note} To remove it from the data too, repeat the command with its id in a filter like this: {option}"
