"""Every model's list for one person: a user in the data, or a visitor."""

from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from recsys_plugins.data.split import PARTS
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.demo import widgets
from recsys_plugins.report.demo.showroom import Showroom
from recsys_plugins.report.demo.widgets import Entry, Listing, key
from recsys_plugins.store.experiment import Run

_HISTORY_SHOWN = 500
_FEATURES_IN_A_ROW = 4


def known_user(room: Showroom) -> None:
    split, stage = room.split, room.split.stage("test")
    menu, switch = st.columns([1, 3], vertical_alignment="bottom")
    lucky = room.once("lucky", lambda: room.users_with_hits)
    text = f"Only users for whom some model has a hit ({len(lucky):,} of {len(stage.evaluated):,})"
    only_lucky = switch.toggle(text, key=key(room, "lucky"), disabled=not len(lucky))
    with menu:
        user = widgets.pick_user(room, lucky if only_lucky else stage.evaluated)
    if known := split.users.frame.iloc[user - 1].dropna().to_dict():
        widgets.note(" · ".join(f"{name}: {_value_text(value)}" for name, value in known.items()))

    before = room.once("before test", lambda: split.rows(*set(PARTS) - {"test", "unused"}))
    history, held_out = (rows[rows["user"] == user] for rows in (before, split.rows("test")))
    order = "latest first" if "timestamp" in history else "in no order of time"
    cut = f", {_HISTORY_SHOWN} shown" if len(history) > _HISTORY_SHOWN else ""
    past = Listing(f"History ({len(history):,} items, {order}{cut})", _entries(room, history[::-1][:_HISTORY_SHOWN]))
    future = Listing(f"Held out for test ({len(held_out):,}): what the models should find", _entries(room, held_out))
    st.html(widgets.render("demo.html", "person", [past, future]))
    runs = widgets.pick_models(room, room.runs, "known user's models")
    widgets.side_by_side(widgets.listings(runs, lambda run: _test_list(room, run, user)))


def new_user(room: Showroom) -> None:
    able = [run for run in room.models.values() if any(map(_takes_visitors, room.members(run).values()))]
    if not able:
        line = room.commands.training("run", "ALS", "TwoTower")
        widgets.draw(Commands("No model here can serve a new user without training again. To add some:", [line]))
        return
    features = _describe(room)
    name = key(room, "liked")
    menu = list(dict.fromkeys([*widgets.item_menu(room, "search for liked"), *st.session_state.get(name, [])]))
    liked = st.multiselect("Items that you liked, oldest first", menu, key=name, placeholder="Type part of a title")
    history = [room.item_labels[label] for label in liked]

    def visitor_list(run: Run) -> Listing:
        answer = room.recommender(run).recommend(history=history, features=features, k=room.k, explain=True)
        return widgets.answer_listing(answer, "From")

    widgets.side_by_side(widgets.listings(widgets.pick_models(room, able, "new user's models"), visitor_list))
    if others := [run.model for run in room.runs if run not in able]:
        widgets.note(f"Left out, since they cannot use a new user's items or features: {', '.join(others)}.")


def _takes_visitors(run: Run) -> bool:
    return run.record.capabilities.history or run.record.capabilities.features


def _describe(room: Showroom) -> dict[str, Any]:
    """A field for each user feature. One that is left empty counts as missing."""
    features, given = room.split.users.features, {}
    places = st.columns(_FEATURES_IN_A_ROW) if features else []
    for number, feature in enumerate(features):
        place, name = places[number % _FEATURES_IN_A_ROW], widgets.label(feature.name)
        common: dict[str, Any] = {"key": key(room, f"feature {number}"), "placeholder": "Not given"}
        value: Any
        if feature.edges is not None:
            value = place.number_input(name, value=None, step=1.0, format="%g", **common)
        elif feature.separator:
            value = feature.separator.join(place.multiselect(name, feature.values, **common)) or None
        else:
            value = place.selectbox(name, feature.values, None, **common)
        if value is not None:
            given[feature.name] = value
    return given


def _test_list(room: Showroom, run: Run, user: int) -> Listing:
    """The saved list itself, so that its hits are those behind the results."""
    rows = room.test_rows(run)
    rows = rows[rows["user"] == user]
    if rows.empty:
        return Listing(run.model, note="It has no test list for this user.")
    items, fillers, reasons = rows["item"].to_numpy(), rows["model"].to_numpy(), np.empty(len(rows), object)
    for model in set(fillers):
        own = room.reasons(room.members(run)[model], user, items[fillers == model])
        reasons[fillers == model] = own if model == run.model else [f"{model}: {reason}" for reason in own]
    entries = [Entry(room.title(i), reason, hit) for i, reason, hit in zip(items, reasons, rows["hit"], strict=True)]
    hits = rows["hit"].sum()
    return Listing(run.model, entries, f"{hits} {'hit' if hits == 1 else 'hits'} in its top {len(rows)}.")


def _entries(room: Showroom, rows: pd.DataFrame) -> list[Entry]:
    ratings = rows.get("rating", np.full(len(rows), np.nan))
    pairs = zip(rows["item"], ratings, strict=True)
    return [Entry(room.title(item), "" if np.isnan(rating) else f"rated {rating:g}") for item, rating in pairs]


def _value_text(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
