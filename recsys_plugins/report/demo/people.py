"""Every model's list for one person: a user in the data, or a visitor."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from recsys_plugins.data.split import PARTS
from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.demo import address, widgets
from recsys_plugins.report.demo.lists import Entry, Listing, answer_listing, listings, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.demo.widgets import kept
from recsys_plugins.report.rendering import render
from recsys_plugins.report.tables import counted
from recsys_plugins.store.experiment import Run

_HISTORY_SHOWN = 500
_TITLES_IN_SUMMARY = 8
_FEATURES_IN_A_ROW = 4


def known_user(view: DemoView) -> None:
    split, stage = view.split, view.split.stage("test")
    menu, switch, models = st.columns([2, 3, 1], vertical_alignment="bottom")
    with_hits = view.cached("users with hits", lambda: view.users_with_hits)
    only_with_hits = switch.toggle(
        f"Only users with a hit ({len(with_hits):,} of {len(stage.evaluated):,})",
        on_change=_leave_user_without_hit,
        args=(view,),
        disabled=not len(with_hits),
        **kept(view, "only users with hits"),
    )
    with menu:
        user = widgets.pick_user(view, with_hits if only_with_hits and len(with_hits) else stage.evaluated)
    with models:
        runs = widgets.pick_models(view, view.runs)

    before = view.cached("before test", lambda: split.rows(*set(PARTS) - {"test", "unused"}))
    history, held_out = (rows[rows["user"] == user] for rows in (before, split.rows("test")))
    had = set(history["item"].tolist())
    past = _rows_listing(view, "History", history[::-1], set(), "Latest first." * ("timestamp" in history))
    future = _rows_listing(view, "Held out for test", held_out, had, "What the models should find.")
    features = split.users.frame.iloc[user - 1].dropna().to_dict()
    summary = [f"{name}: {_value_text(value)}" for name, value in features.items()]
    st.html(render("demo.html", "summary", " · ".join(summary), [past, future], _TITLES_IN_SUMMARY))
    side_by_side(_test_list(view, run, user, had) for run in runs)
    st.html(render("demo.html", "person", [past, future]))


def new_user(view: DemoView) -> None:
    able = [run for run in view.servable if _takes_visitors(view, run)]
    if not able:
        widgets.draw(Commands("No model here can serve a new user. To add some:", view.adding("ALS", "TwoTower")))
        return
    items, models = st.columns([5, 1], vertical_alignment="bottom")
    with items:
        picked = kept(view, "liked")
        menu = dict.fromkeys([*widgets.item_menu(view, "search for liked"), *st.session_state.get(picked["key"], [])])
        what = "Items in your basket, or bought before" if view.split.protocol.repeats else "Items that you liked"
        # With "Select all" at the top of the menu, Enter would take every match.
        liked = st.multiselect(
            f"{what}, oldest first", menu, placeholder="Type part of a title", select_all=False, wrap=True, **picked
        )
    with models:
        runs = widgets.pick_models(view, able)
    history, features = [view.item_labels[label] for label in liked], _ask_features(view)

    def visitor_list(run: Run) -> Listing:
        answer = view.recommender(run).recommend(history=history, features=features, k=view.k, explain=True)
        return answer_listing(answer, "From", history)

    side_by_side(listings(runs, visitor_list))
    if others := [run.model for run in view.runs if run not in able]:
        widgets.note(f"Left out, since they cannot use a new user's items or features: {', '.join(others)}.")


def _leave_user_without_hit(view: DemoView) -> None:
    if view.split.user_ids.number(address.recall("user") or "") not in view.users_with_hits:
        address.keep("user", None)


def _takes_visitors(view: DemoView, run: Run) -> bool:
    with suppress(UserError):
        return any(
            own.record.capabilities.history or own.record.capabilities.features for own in view.members(run).values()
        )
    return True  # a hybrid that has lost a member says so in its column


def _ask_features(view: DemoView) -> dict[str, Any]:
    """A field for each user feature. One that is left empty counts as missing."""
    features, given = view.split.users.features, {}
    places = st.columns(_FEATURES_IN_A_ROW) if features else []
    for number, feature in enumerate(features):
        place, name = places[number % _FEATURES_IN_A_ROW], widgets.label(feature.name)
        common: dict[str, Any] = {"placeholder": "Not given", **kept(view, f"feature {number}")}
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


def _test_list(view: DemoView, run: Run, user: int, had: set[int]) -> Listing:
    """The saved list itself, so that its hits are those behind the results."""
    rows = view.test_rows(run)
    rows = rows[rows["user"] == user]
    if rows.empty:
        return Listing(run.model, note="It has no test list for this user.")
    items, fillers, reasons = rows["item"].to_numpy(), rows["model"].to_numpy(), np.full(len(rows), "", object)
    note = f"{counted(rows['hit'].sum(), 'hit')} in its top {len(rows)}."
    try:
        for filler in set(fillers):
            own = view.reasons(run, filler, user, items[fillers == filler])
            reasons[fillers == filler] = own if filler == run.model else [f"{filler}: {reason}" for reason in own]
    except UserError as mistake:
        note += f" It can give no reasons: {mistake}"
    slots = zip(items.tolist(), reasons, rows["hit"], strict=True)
    return Listing(run.model, [Entry(view.title(item), why, hit, item in had) for item, why, hit in slots], note)


def _rows_listing(view: DemoView, title: str, rows: pd.DataFrame, had: set[int], note: str) -> Listing:
    """A user's own rows. Where the protocol grades baskets or repeats, each instant's rows stand under their time."""
    split, shown = view.split, rows[:_HISTORY_SHOWN]
    headings, size = [""] * len(shown), counted(len(rows), "event" if split.protocol.repeats else "item")
    if "timestamp" in rows and (split.protocol.repeats or split.task.grades == "basket"):
        times, starts = split.calendar(shown["timestamp"]), shown["timestamp"].ne(shown["timestamp"].shift())
        headings = [str(time).removesuffix(" 00:00:00") * start for time, start in zip(times, starts, strict=True)]
        size += f" in {counted(rows['timestamp'].nunique(), 'basket')}"
    ratings = shown.get("rating", np.full(len(shown), np.nan))
    entries = [
        Entry(view.title(item), split.rating_text(rating), repeat=item in had, heading=heading)
        for item, rating, heading in zip(shown["item"].tolist(), ratings, headings, strict=True)
    ]
    cut = f" The first {_HISTORY_SHOWN} are shown." * (len(rows) > _HISTORY_SHOWN)
    return Listing(f"{title} ({size})", entries, note + cut)


def _value_text(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
