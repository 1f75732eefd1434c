"""Widgets that several pages share.

Streamlit interprets most text as Markdown, so text from the user's data is drawn through HTML templates instead.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import streamlit as st

from recsys_plugins.report.blocks import Block, Chart
from recsys_plugins.report.charts import CONFIG
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.rendering import render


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
