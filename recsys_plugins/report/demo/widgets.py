"""Parts of pages. Streamlit reads Markdown in most text, so users' text goes through HTML templates instead."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.report.blocks import Block, Chart
from recsys_plugins.report.charts import CONFIG
from recsys_plugins.report.demo.showroom import Showroom
from recsys_plugins.report.rendering import render
from recsys_plugins.store.experiment import Run

# A menu searches its own entries in the browser. Past this many, the server has to.
MENU_LENGTH = 5000


@dataclass(frozen=True)
class Entry:
    title: str
    detail: str = ""
    hit: bool = False


@dataclass(frozen=True)
class Listing:
    title: str
    entries: list[Entry] = field(default_factory=list)
    note: str = ""


def label(text: str) -> str:
    """For a widget's label, which is Markdown."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def note(text: str) -> None:
    st.html(render("demo.html", "note", text))


def draw(*blocks: Block) -> None:
    for narrow, group in groupby(blocks, lambda block: isinstance(block, Chart) and not block.wide):
        row = list(group)
        places: Sequence[Any] = st.columns(len(row)) if narrow else [st] * len(row)
        for place, block in zip(places, row, strict=True):
            if isinstance(block, Chart):
                place.html(render("blocks.html", "caption", block))
                place.plotly_chart(block.figure, theme=None, config=CONFIG, key=block.title)
            else:
                place.html(render("blocks.html", "block", block))


def side_by_side(listings: Iterable[Listing]) -> None:
    st.html(render("demo.html", "side_by_side", list(listings)))


def listings(runs: Iterable[Run], make: Callable[[Run], Listing]) -> Iterable[Listing]:
    """A model that cannot answer says why in its own column."""
    for run in runs:
        try:
            yield make(run)
        except UserError as mistake:
            yield Listing(run.model, note=str(mistake))


def answer_listing(answer: Answer, lead: str) -> Listing:
    """`lead` starts the sentence that the answer's basis ends."""
    entries = [Entry(title_of(item), _detail(item)) for item in answer.items]
    return Listing(answer.model, entries, " ".join([f"{lead} {answer.basis}.", *answer.notes]))


def title_of(item: Mapping[str, Any]) -> str:
    return item["title"] or f"Item {item['item_id']}"


def _detail(item: Mapping[str, Any]) -> str:
    if "explanation" not in item:
        return f"Similarity {item['score']:.3g}"
    return (f"{item['model']}: " if "model" in item else "") + item["explanation"]["text"]


def key(room: Showroom, name: str) -> str:
    """A widget's key. Another experiment has other users and items, so it starts afresh."""
    return f"{room.experiment.path.name}/{name}"


def pick_models(room: Showroom, runs: Sequence[Run], name: str) -> list[Run]:
    by_name = {run.model: run for run in runs}
    return [by_name[model] for model in st.multiselect("Models", by_name, list(by_name), key=key(room, name))]


def pick_user(room: Showroom, users: np.ndarray) -> int:
    """The number of one of `users`, or of any user whose id is typed. The choice follows from page to page."""
    ids = sorted(room.split.user_ids.text(users[:MENU_LENGTH]), key=lambda id_: (len(id_), id_))
    last = st.session_state.get(key(room, "last user"))
    menu = partial(st.selectbox, "User", ids, ids.index(last) if last in ids else 0)
    if len(users) > MENU_LENGTH:
        chosen = menu(key=key(room, "user"), accept_new_options=True, help="The menu is a sample. Type any user's id.")
    else:
        chosen = menu(key=key(room, "user"))
    if not (number := room.split.user_ids.numbers([chosen])[0]):
        raise UserError(f"User '{chosen}' is not in the data.")
    st.session_state[key(room, "last user")] = chosen
    return int(number)


def item_menu(room: Showroom, name: str) -> list[str]:
    """Labels to choose from, most popular first. A large catalogue gets a search box as well."""
    labels = room.item_labels
    if len(labels) <= MENU_LENGTH:
        return list(labels)
    hint = f"The menu below holds the {MENU_LENGTH:,} most popular that match"
    words = st.text_input(f"Search all {len(labels):,} items", key=key(room, name), placeholder=hint).casefold().split()
    return list(islice((own for own in labels if all(word in own.casefold() for word in words)), MENU_LENGTH))
