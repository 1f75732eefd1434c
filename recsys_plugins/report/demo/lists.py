"""Lists of items, drawn side by side."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.report.rendering import render
from recsys_plugins.store.experiment import Run


@dataclass(frozen=True)
class Entry:
    title: str
    detail: str = ""
    hit: bool = False
    repeat: bool = False  # the user had the item before
    heading: str = ""  # of the basket that starts with this entry


@dataclass(frozen=True)
class Listing:
    title: str
    entries: list[Entry] = field(default_factory=list)
    note: str = ""


def side_by_side(listings: Iterable[Listing]) -> None:
    st.html(render("demo.html", "side_by_side", list(listings)))


def listings(runs: Iterable[Run], make: Callable[[Run], Listing]) -> Iterator[Listing]:
    """A model that cannot answer says why in its own column."""
    for run in runs:
        try:
            yield make(run)
        except UserError as mistake:
            yield Listing(run.model, note=str(mistake))


def answer_listing(answer: Answer, preposition: str, had: Iterable[str] = ()) -> Listing:
    """`preposition` stands before the answer's basis. `had` holds the ids of the items that are repeats."""
    repeats = set(had)
    entries = [Entry(title_of(item), _detail(item), repeat=item["item_id"] in repeats) for item in answer.items]
    return Listing(answer.model, entries, " ".join([f"{preposition} {answer.basis}.", *answer.notes]))


def title_of(item: Mapping[str, Any]) -> str:
    return item["title"] or f"Item {item['item_id']}"


def _detail(item: Mapping[str, Any]) -> str:
    if "explanation" not in item:
        return f"Similarity {item['score']:.3g}"
    return (f"{item['model']}: " if "model" in item else "") + item["explanation"]["text"]
