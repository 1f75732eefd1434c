"""Draws lists of items side by side."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.rendering import render
from recsys_plugins.store.experiment import Run


@dataclass(frozen=True)
class ListEntry:
    """One item of a list, as the page shows it.

    Attributes:
        title: The item's title.
        detail: A line of small text under the title, such as the reason for the recommendation.
        hit: Whether the item was held out for this user.
        repeat: Whether the user had the item before.
        heading: The time of the basket that starts with this entry, if one does.
    """

    title: str
    detail: str = ""
    hit: bool = False
    repeat: bool = False
    heading: str = ""


@dataclass(frozen=True)
class ItemList:
    """A column of the page: a title, a note under it, and the items."""

    title: str
    entries: list[ListEntry] = field(default_factory=list)
    note: str = ""


def side_by_side(lists: Iterable[ItemList], note: str = "") -> None:
    """Draw lists as columns, with a note under them."""
    st.html(render("demo.html", "side_by_side", list(lists), note))


def answer_list(
    view: DemoView, run: Run, ask: Callable[[Run], Answer], preposition: str, had: Collection[str] = ()
) -> ItemList:
    """Ask a run for a list, and return it as a column. If the model cannot answer, the column says why.

    Args:
        view: The run's experiment.
        run: The run to ask.
        ask: Returns a run's answer.
        preposition: The word before the answer's basis in the note, such as "From" in "From popularity alone".
        had: The ids of the items to mark as repeats.
    """
    try:
        answer = ask(run)
    except UserError as mistake:
        return ItemList(run.model, note=str(mistake))
    entries = [
        ListEntry(view.item_names.name(item["item_id"]), _detail(view, item), repeat=item["item_id"] in had)
        for item in answer.items
    ]
    return ItemList(answer.model, entries, " ".join([f"{preposition} {answer.basis}.", *answer.notes]))


def _detail(view: DemoView, item: Mapping[str, Any]) -> str:
    """Return the reason for a recommended item, or the score of a similar item."""
    if "explanation" not in item:
        return f"Similarity {item['score']:.3g}"
    return (f"{item['model']}: " if "model" in item else "") + view.reason_text(item["explanation"])
