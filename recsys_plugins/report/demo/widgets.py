"""Parts of pages. Streamlit reads Markdown in most text, so users' text goes through HTML templates instead."""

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

# A menu searches its own entries in the browser. Past this many, the server has to.
MENU_LENGTH = 5000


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


def kept(view: DemoView, name: str) -> dict[str, Any]:
    """The arguments of a widget whose value outlasts a visit to another page. Each experiment has its own value."""
    return {"key": f"{view.experiment.path.name}/{name}", "persist_state": "session"}


def pick_models(view: DemoView, runs: Sequence[Run]) -> list[Run]:
    """All but those that the visitor has unticked, so that a new run shows unasked."""
    with st.popover("Models", width="stretch"):
        return [run for run in runs if st.checkbox(label(run.model), True, **kept(view, f"show {run.model}"))]


def pick_user(view: DemoView, users: np.ndarray) -> int:
    """The number of the user in the address, who may be anyone in the data, or else of the first of `users`."""
    user_ids, asked = view.split.user_ids, address.recall("user")
    ids = sorted(user_ids.text(users[:MENU_LENGTH]), key=lambda id_: (len(id_), id_))
    chosen = asked if asked and user_ids.number(asked) else ids[0]
    address.keep("user", chosen)
    places = st.columns(2) if len(users) > MENU_LENGTH else [st.container()]
    places[0].selectbox("User", ids if chosen in ids else [chosen, *ids], **address.bind("user", chosen, "user menu"))
    for place in places[1:]:
        place.text_input("Or any user's id", **address.bind("user", "", "typed user"))
    if asked not in (None, chosen):
        note(f"User '{asked}' is not in this data, so here is '{chosen}'.")
    return user_ids.number(chosen)


def item_menu(view: DemoView, name: str) -> list[str]:
    """Labels to choose from, most popular first. A large catalogue gets a search box as well."""
    labels = view.item_labels
    if len(labels) <= MENU_LENGTH:
        return list(labels)
    hint = f"The menu below holds the {MENU_LENGTH:,} most popular that match"
    words = st.text_input(f"Search all {len(labels):,} items", placeholder=hint, **kept(view, name)).casefold().split()
    return list(islice((own for own in labels if all(word in own.casefold() for word in words)), MENU_LENGTH))
