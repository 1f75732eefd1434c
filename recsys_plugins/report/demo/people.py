"""The Known user and New user pages, which show every model's list for one person."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from recsys_plugins.data.split import PARTS
from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.demo import address, widgets
from recsys_plugins.report.demo.lists import ItemList, ListEntry, answer_list, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.demo.widgets import persist
from recsys_plugins.report.rendering import render
from recsys_plugins.report.tables import counted
from recsys_plugins.store.experiment import Run

_HISTORY_SHOWN = 500
_TITLES_IN_SUMMARY = 8
_FEATURES_IN_A_ROW = 4


def known_user(view: DemoView) -> None:
    """Draw a user's history and held-out items, with each model's saved test list for that user."""
    split, stage = view.split, view.split.stage("test")
    menu, switch, models = st.columns([2, 3, 1], vertical_alignment="bottom")
    with_hits, noun = view.users_with_hits(), "clicks" if split.grades_clicks else "users"
    only_with_hits = switch.toggle(
        f"Only {noun} with a hit ({len(with_hits):,} of {len(stage.evaluated):,})",
        on_change=_deselect_user_without_hit,
        args=(view,),
        disabled=not len(with_hits),
        **persist(view, "only users with hits"),
    )
    with menu:
        user = widgets.pick_user(view, with_hits if only_with_hits and len(with_hits) else stage.evaluated, "test")
    with models:
        runs = widgets.pick_models(view, view.runs)

    history, targets = _history(view, user), split.graded("test")
    held_out = targets[targets["user"] == user]
    had = set(history["item"].tolist())
    past = _events_list(view, "History", history[::-1], set(), "Latest first." if "timestamp" in history else "")
    future = _events_list(view, "Held out for test", held_out, had, "What the models should find.")
    features = split.users.frame.iloc[stage.user_numbers(np.array([user]))[0] - 1].dropna().to_dict()
    summary = [f"{name}: {_value_text(value)}" for name, value in features.items()]
    st.html(render("demo.html", "summary", " · ".join(summary), [past, future], _TITLES_IN_SUMMARY))
    side_by_side(_test_list(view, run, user, had) for run in runs)
    st.html(render("demo.html", "person", [past, future]))


def new_user(view: DemoView) -> None:
    """Let the visitor enter items and features, and draw each model's recommendations for them."""
    capable = [run for run in view.runs if run.kind != "imported" and _serves_new_users(view, run)]
    if not capable:
        widgets.draw(
            Commands("No model here can serve a new user. To add some:", view.commands_to_add("ALS", "TwoTower"))
        )
        return
    items, models = st.columns([5, 1], vertical_alignment="bottom")
    with items:
        picked = persist(view, "liked")
        menu = dict.fromkeys([*widgets.item_menu(view, "search for liked"), *st.session_state.get(picked["key"], [])])
        what = "Items in your basket, or bought before" if view.split.protocol.repeats else "Items that you liked"
        what = "Items that you clicked on" if view.split.grades_clicks else what
        # "Select all" is turned off, because Enter would then select every match instead of the first.
        liked = st.multiselect(
            f"{what}, oldest first", menu, placeholder="Type part of a title", select_all=False, wrap=True, **picked
        )
    with models:
        runs = widgets.pick_models(view, capable)
    history, features = [view.item_labels[label] for label in liked], _ask_features(view)

    def recommend(run: Run) -> Answer:
        return view.recommender(run).recommend(history=history, features=features, k=view.k, explain=True)

    side_by_side(answer_list(run, recommend, "From", history) for run in runs)
    if others := [run.model for run in view.runs if run not in capable]:
        widgets.note(f"Left out, since they cannot use a new user's items or features: {', '.join(others)}.")


def _history(view: DemoView, user: int) -> pd.DataFrame:
    """Return the events that were known when this row of the test lists was made."""
    if view.split.grades_clicks:
        clicks = view.split.stage("test").history.take(np.array([user]))
        return pd.DataFrame({"item": clicks.items, "rating": clicks.ratings, "timestamp": clicks.times})
    before = view.cached("before test", lambda: view.split.rows(*set(PARTS) - {"test", "unused"}))
    return before[before["user"] == user]


def _deselect_user_without_hit(view: DemoView) -> None:
    """Forget the chosen user if no model has a hit for them, so that the menu moves to one who has."""
    if view.split.list_ids("test").number(address.recall("user") or "") not in view.users_with_hits():
        address.keep("user", None)


def _serves_new_users(view: DemoView, run: Run) -> bool:
    """Return whether the model, or any member of a hybrid, can use a new user's history or features."""
    with suppress(UserError):
        capabilities = [member.record.capabilities for member in view.members(run).values()]
        return any(can.history or can.features for can in capabilities)
    return True  # A hybrid whose member was deleted is still listed, so that its column can show the error.


def _ask_features(view: DemoView) -> dict[str, Any]:
    """Draw an input for each user feature, and return the values of those that the visitor has filled in."""
    features, given = view.split.users.features, {}
    places = st.columns(_FEATURES_IN_A_ROW) if features else []
    for number, feature in enumerate(features):
        place, name = places[number % _FEATURES_IN_A_ROW], widgets.escape_markdown(feature.name)
        common: dict[str, Any] = {"placeholder": "Not given", **persist(view, f"feature {number}")}
        value: Any
        if feature.edges is not None:
            value = place.number_input(name, value=None, step=1.0, format="%g", **common)
        elif feature.separator:
            value = feature.separator.join(place.multiselect(name, feature.values, select_all=False, **common)) or None
        else:
            value = place.selectbox(name, feature.values, None, **common)
        if value is not None:
            given[feature.name] = value
    return given


def _test_list(view: DemoView, run: Run, user: int, had: set[int]) -> ItemList:
    """Return a user's saved test list with its reasons. It is not recomputed, so its hits match the results."""
    rows = view.test_rows(run)
    rows = rows[rows["user"] == user]
    if rows.empty:
        return ItemList(run.model, note="It has no test list for this user.")
    items, sources, reasons = rows["item"].to_numpy(), rows["model"].to_numpy(), np.full(len(rows), "", object)
    note = f"{counted(rows['hit'].sum(), 'hit')} in its top {len(rows)}."
    try:
        for source in set(sources):
            texts = view.reasons(run, source, user, items[sources == source])
            reasons[sources == source] = texts if source == run.model else [f"{source}: {text}" for text in texts]
    except UserError as mistake:
        note += f" It can give no reasons: {mistake}"
    slots = zip(items.tolist(), reasons, rows["hit"], strict=True)
    return ItemList(run.model, [ListEntry(view.title(item), why, hit, item in had) for item, why, hit in slots], note)


def _events_list(view: DemoView, title: str, rows: pd.DataFrame, had: set[int], note: str) -> ItemList:
    """Return a user's interactions as a list, in which the items in `had` are marked as repeats.

    If the protocol evaluates baskets or repeats, the rows are grouped under their timestamps.
    """
    split, shown = view.split, rows[:_HISTORY_SHOWN]
    headings, size = [""] * len(shown), counted(len(rows), "event" if split.protocol.repeats else "item")
    if "timestamp" in rows and not split.grades_clicks and (split.protocol.repeats or split.task.grades == "basket"):
        times, starts = split.calendar(shown["timestamp"]), shown["timestamp"].ne(shown["timestamp"].shift())
        headings = np.where(starts, [str(time).removesuffix(" 00:00:00") for time in times], "").tolist()
        size += f" in {counted(rows['timestamp'].nunique(), 'basket')}"
    ratings = shown.get("rating", np.full(len(shown), np.nan))
    entries = [
        ListEntry(view.title(item), split.rating_text(rating), repeat=item in had, heading=heading)
        for item, rating, heading in zip(shown["item"].tolist(), ratings, headings, strict=True)
    ]
    cut = f" The first {_HISTORY_SHOWN} are shown." if len(rows) > _HISTORY_SHOWN else ""
    return ItemList(f"{title} ({size})", entries, note + cut)


def _value_text(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
