"""Widgets that several pages share.

Streamlit interprets most text as Markdown, so text from the user's data is drawn through HTML templates instead.
"""

import re
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import streamlit as st

from recsys_plugins.report.blocks import Block, Chart
from recsys_plugins.report.charts import CONFIG
from recsys_plugins.report.demo import address
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.rendering import render
from recsys_plugins.store.experiment import Run

# The browser searches a menu of up to this many entries. With more, a separate box searches on the server.
MENU_LENGTH = 5000


def escape_markdown(text: str) -> str:
    """Escape all punctuation, so that a widget's label is shown as typed instead of as Markdown."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def note(text: str) -> None:
    """Draw a paragraph of small text."""
    st.html(render("demo.html", "note", text))


def draw(*blocks: Block) -> None:
    """Draw blocks in order. Consecutive charts that are not `wide` share a row."""
    for narrow, group in groupby(blocks, lambda block: isinstance(block, Chart) and not block.wide):
        row = list(group)
        places: Sequence[Any] = st.columns(len(row)) if narrow else [st] * len(row)
        for place, block in zip(places, row, strict=True):
            if isinstance(block, Chart):
                place.html(render("blocks.html", "caption", block))
                place.plotly_chart(block.figure, theme=None, config=CONFIG, key=block.title)
            else:
                place.html(render("blocks.html", "block", block))


def persist(view: DemoView, name: str) -> dict[str, Any]:
    """Return the arguments that make a widget keep its value across pages, separately for each experiment."""
    return {"key": f"{view.experiment.path.name}/{name}", "persist_state": "session"}


def pick_models(view: DemoView, runs: Sequence[Run]) -> list[Run]:
    """Draw a checkbox for each run, and return the ticked runs. All start ticked, so a new run appears at once."""
    with st.popover("Models", width="stretch"):
        return [r for r in runs if st.checkbox(escape_markdown(r.model), True, **persist(view, f"show {r.model}"))]


def pick_user(view: DemoView, users: np.ndarray, stage: str | None = None) -> int:
    """Draw a menu of `users`, and return the chosen user's number. The URL may also name any other known user.

    With a `stage`, the numbers are the rows of its lists, which under next-click are clicks.
    """
    user_ids, asked = view.split.list_ids(stage) if stage else view.split.user_ids, address.recall("user")
    noun = "click" if stage and view.split.grades_clicks else view.split.user_noun
    label = "Session and number of the click" if noun == "click" else noun.title()
    ids = sorted(user_ids.text(users[:MENU_LENGTH]), key=lambda id_: (len(id_), id_))
    chosen = asked if asked and user_ids.number(asked) else ids[0]
    address.keep("user", chosen)
    places = st.columns(2) if len(users) > MENU_LENGTH else [st.container()]
    places[0].selectbox(label, ids if chosen in ids else [chosen, *ids], **address.bind("user", chosen, "user menu"))
    for place in places[1:]:
        place.text_input(f"Or any {noun}'s id", **address.bind("user", "", "typed user"))
    if asked not in (None, chosen):
        note(f"{noun.title()} '{asked}' is not in this data, so here is '{chosen}'.")
    return user_ids.number(chosen)


def item_menu(view: DemoView, name: str) -> list[str]:
    """Return the item labels for a menu, most popular first. For a large catalogue, draw a box that filters them."""
    labels = view.item_labels
    if len(labels) <= MENU_LENGTH:
        return list(labels)
    hint = f"The menu below holds the {MENU_LENGTH:,} most popular that match"
    words = (
        st.text_input(f"Search all {len(labels):,} items", placeholder=hint, **persist(view, name)).casefold().split()
    )
    return list(islice((text for text in labels if all(word in text.casefold() for word in words)), MENU_LENGTH))
