"""The Known user and New user pages, which show every model's list for one person."""

from contextlib import suppress
from typing import Any

import numpy as np
import streamlit as st

from recsys_plugins.data.event_kinds import named_events
from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.demo import address, menus, widgets
from recsys_plugins.report.demo.histories import events_list, known_before_test
from recsys_plugins.report.demo.lists import ItemList, ListEntry, answer_list, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.demo.widgets import persist
from recsys_plugins.report.rendering import render
from recsys_plugins.report.tables import counted
from recsys_plugins.store.experiment import Run

_TITLES_IN_SUMMARY = 8
_INPUTS_IN_A_ROW = 4


def known_user(view: DemoView) -> None:
    """Draw a user's history and held-out items, with each model's saved test list for that user."""
    split, stage = view.split, view.split.stage("test")
    menu, switch, models = st.columns([2, 3, 1], vertical_alignment="bottom")
    with_hits = view.users_with_hits()
    only_with_hits = switch.toggle(
        f"Only {view.list_noun}s with a hit ({len(with_hits):,} of {len(stage.evaluated):,})",
        on_change=_deselect_user_without_hit,
        args=(view,),
        disabled=not len(with_hits),
        **persist(view, "only users with hits"),
    )
    with menu:
        user = menus.pick_user(view, with_hits if only_with_hits and len(with_hits) else stage.evaluated, "test")
    with models:
        runs = menus.pick_models(view, view.runs)

    history, targets = known_before_test(view, user), split.graded("test")
    held_out, had = targets[targets["user"] == user], set(history["item"].tolist())
    titles = ("Session so far", "Next click") if split.grades_clicks else ("History", "Held out for test")
    past = events_list(view, titles[0], history[::-1], set(), "Latest first." if "timestamp" in history else "")
    future = events_list(view, titles[1], held_out, had, "What the models should find.")
    features = split.users.frame.iloc[stage.user_numbers(np.array([user]))[0] - 1].dropna().to_dict()
    summary = [f"{name}: {_value_text(value)}" for name, value in features.items()]
    st.html(render("demo.html", "summary", " · ".join(summary), [past, future], _TITLES_IN_SUMMARY))
    if held_out.empty:
        widgets.draw("This experiment does not test this user, so no list was saved. The menu holds those it tests.")
    else:
        side_by_side((_test_list(view, run, user, had) for run in runs), _target_note(view))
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
        item_ids = menus.pick_items(view, f"{_history_label(view)}, oldest first")
    with models:
        runs = menus.pick_models(view, capable)
    history, features = _ask_events(view, item_ids), _ask_features(view)

    def recommend(run: Run) -> Answer:
        return view.recommender(run).recommend(history=history, features=features, k=view.k, explain=True)

    side_by_side(answer_list(view, run, recommend, "From", item_ids) for run in runs)
    if others := [run.model for run in view.runs if run not in capable]:
        widgets.note(f"Left out, since they cannot use a new user's items or features: {', '.join(others)}.")


def _target_note(view: DemoView) -> str:
    """Return what hits and repeats mean if only some kinds of event are graded, or else an empty string."""
    if not (kinds := " or ".join(view.split.protocol.target_events)):
        return ""
    return f"Only a held-out {kinds} counts as a hit. A repeat is an item with an earlier event of any kind."


def _history_label(view: DemoView) -> str:
    if view.split.grades_clicks:
        return "Items that you clicked on"
    if len(view.split.info.event_kinds) > 1:
        return "Items in your history"
    return "Items in your basket, or bought before" if view.split.protocol.repeats else "Items that you liked"


def _ask_events(view: DemoView, item_ids: list[str]) -> list[Any]:
    """Return the visitor's history. If the data has several kinds of event, draw a menu of them for each item."""
    if len(kinds := view.split.info.event_kinds) < 2:
        return item_ids
    graded = [kinds.index(name) for wanted in view.split.protocol.target_events for name in named_events(wanted, kinds)]
    places = st.columns(_INPUTS_IN_A_ROW)
    events: list[Any] = []
    for number, item_id in enumerate(item_ids):
        label = widgets.escape_markdown(f"What you did with {view.item_names.name(item_id)}")
        with places[number % _INPUTS_IN_A_ROW]:
            state = persist(view, f"event of {item_id}")
            kind = menus.menu(label, kinds, index=next(iter(graded), None), placeholder="Not given", **state)
        events.append({"item_id": item_id, "event": kind} if kind else item_id)
    return events


def _deselect_user_without_hit(view: DemoView) -> None:
    """Forget the chosen user if no model has a hit for them, so that the menu moves to one who has."""
    if (asked := address.asked_user()) and view.split.list_ids("test").number(asked) not in view.users_with_hits():
        address.choose(user=None)


def _serves_new_users(view: DemoView, run: Run) -> bool:
    """Return whether the model, or any member of a hybrid, can use a new user's history or features."""
    with suppress(UserError):
        capabilities = [member.record.capabilities for member in view.members(run).values()]
        return any(can.history or can.features for can in capabilities)
    return True  # A hybrid whose member was deleted is still listed, so that its column can show the error.


def _ask_features(view: DemoView) -> dict[str, Any]:
    """Draw an input for each user feature, and return the values of those that the visitor has filled in."""
    features, given = view.split.users.features, {}
    places = st.columns(_INPUTS_IN_A_ROW) if features else []
    for number, feature in enumerate(features):
        place, name = places[number % _INPUTS_IN_A_ROW], widgets.escape_markdown(feature.name)
        common: dict[str, Any] = {"placeholder": "Not given", **persist(view, f"feature {number}")}
        value: Any
        if feature.edges is not None:
            value = place.number_input(name, value=None, step=1.0, format="%g", **common)
        elif feature.separator:
            value = feature.separator.join(place.multiselect(name, feature.values, select_all=False, **common)) or None
        else:
            with place:
                value = menus.menu(name, feature.values, index=None, **common)
        if value is not None:
            given[feature.name] = value
    return given


def _test_list(view: DemoView, run: Run, user: int, had: set[int]) -> ItemList:
    """Return a user's saved test list with its reasons. It is not recomputed, so its hits match the results."""
    rows = view.test_rows(run)
    rows = rows[rows["user"] == user]
    if rows.empty:
        return ItemList(run.model, note=f"It has no test list for this {view.list_noun}.")
    items, sources, reasons = rows["item"].to_numpy(), rows["model"].to_numpy(), np.full(len(rows), "", object)
    note = f"{counted(rows['hit'].sum(), 'hit')} in its top {len(rows)}{_value_of_hits(view, user, items)}."
    try:
        for source in set(sources):
            texts = view.reasons(run, source, user, items[sources == source])
            reasons[sources == source] = texts if source == run.model else [f"{source}: {text}" for text in texts]
    except UserError as mistake:
        note += f" It can give no reasons: {mistake}"
    slots = zip(items.tolist(), reasons, rows["hit"], strict=True)
    return ItemList(run.model, [ListEntry(view.title(item), why, hit, item in had) for item, why, hit in slots], note)


def _value_of_hits(view: DemoView, user: int, items: np.ndarray) -> str:
    """Return how much of a user's held-out spending the items cover, or an empty string if there are no prices."""
    if (values := view.split.stage("test").values) is None or not (total := values[user].sum()):
        return ""
    return f", worth {values[user][:, items].sum():,.2f} of the {total:,.2f} held out"


def _value_text(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
