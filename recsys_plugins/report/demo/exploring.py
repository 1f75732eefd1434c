"""The Uncertainty page: predicted ratings with their intervals, ranked with a bonus for uncertain items."""

import numpy as np
import streamlit as st

from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.report.blocks import Chart
from recsys_plugins.report.charts import MAIN, PALETTE, interval_figure
from recsys_plugins.report.demo import menus, widgets
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.item_names import shortened
from recsys_plugins.report.sections import calibration
from recsys_plugins.report.tables import Table

_MAX_FACTOR = 5.0
_TITLE_LETTERS = 50


def uncertainty(view: DemoView) -> None:
    if not (runs := {run.model: run for run in view.runs_with("uncertainty")}):
        widgets.draw(calibration.missing_hint(view))
        return
    model_column, user_column, bonus = st.columns([1, 1, 2], gap="medium")
    with model_column:
        run = runs[menus.menu("Model", runs, **widgets.persist(view, "exploring model"))]
    with user_column:
        stage = view.split.stage("test")
        (user,) = view.split.user_ids.text([menus.pick_user(view, np.unique(stage.user_numbers(stage.evaluated)))])
    factor = bonus.slider("Exploration factor", 0.0, _MAX_FACTOR, 0.0, 0.25, **widgets.persist(view, "exploration"))
    widgets.note(
        "Items are ranked by expected rating plus the factor times its uncertainty, a standard deviation. "
        "The model's usual list also weighs what people choose to look at, so it differs even at 0."
    )
    answer = view.recommender(run).recommend(user, k=view.k, explore=factor)
    items, titles = answer.items, [view.item_names.name(item["item_id"]) for item in answer.items]
    widgets.draw(*answer.notes)
    if not items or "uncertainty" not in items[0]:
        return
    figure = interval_figure(
        [shortened(title, _TITLE_LETTERS) for title in titles],
        [item["rating"] for item in items],
        [(item["low"], item["high"]) for item in items],
        "Rating",
        [PALETTE[1] if item["promoted"] else MAIN for item in items],
    )
    promoted = f"Orange items ({sum(item['promoted'] for item in items)}) are listed only because of the bonus."
    columns = ("rating", "low", "high", "uncertainty", "score")
    rows = [[title, *(f"{item[name]:.2f}" for name in columns)] for title, item in zip(titles, items, strict=True)]
    widgets.draw(
        Chart(f"Expected ratings, with intervals for {INTERVAL_LEVEL:.0%} of ratings", figure, promoted, wide=True),
        Table("explored", "The list", ["Item", "Expected rating", "Low", "High", "Uncertainty", "Score"], rows),
    )
