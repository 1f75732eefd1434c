"""The menus of models, users and items.

The browser can only search for exact letters, among the entries that it was sent. So the menus of users and items also
accept any other text, which is looked up here.
"""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np
import streamlit as st

from recsys_plugins.report.demo import address
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.demo.widgets import escape_markdown, note, persist
from recsys_plugins.store.experiment import Run

MENU_LENGTH = 5000
_OPEN_TO_ANY_TEXT: dict[str, Any] = {"accept_new_options": True, "filter_mode": "contains"}
# Streamlit starts the text anew when it equals the menu's value: with 1 chosen, typing 196 would give 96. A value that
# ends with this no-break space never equals what is typed.
_UNTYPED = "\u00a0"


def menu(label: str, options: Iterable[str], **arguments: Any) -> Any:
    """Draw a menu in which any option can be typed, and return its value. It takes the arguments of `st.selectbox`."""
    options = list(options)
    in_order = sorted(options)
    starts_another = {option for option, following in pairwise(in_order) if following.startswith(option)}
    if arguments.get("accept_new_options") and len(options) >= MENU_LENGTH:
        starts_another = set(options)  # The longer one may be among those that do not fit.

    def shown(option: str) -> str:
        return option + _UNTYPED if option in starts_another else option

    return st.selectbox(label, options, format_func=shown, **arguments)


def pick_models(view: DemoView, runs: Sequence[Run]) -> list[Run]:
    """Draw a checkbox for each run, and return the ticked runs. All start ticked, so a new run appears at once."""
    with st.popover("Models", width="stretch"):
        return [r for r in runs if st.checkbox(escape_markdown(r.model), True, **persist(view, f"show {r.model}"))]


def pick_user(view: DemoView, users: np.ndarray, stage: str | None = None) -> int:
    """Draw a menu of `users`, and return the chosen user's number. Any other known user's id can be typed.

    With a `stage`, the numbers are the rows of its lists, which under next-click are clicks. Until the visitor chooses,
    each page and each experiment shows the first of its own `users`.
    """
    user_ids, asked = view.split.list_ids(stage) if stage else view.split.user_ids, address.asked_user()
    noun = view.list_noun if stage else view.split.user_noun
    label = "Session and number of the click" if noun == "click" else noun.title()
    ids = sorted(user_ids.text(users[:MENU_LENGTH]), key=lambda id_: (len(id_), id_))
    known = user_ids.number(asked or "")
    chosen = user_ids.text([known])[0] if known else ids[0]
    menu(label, ids if chosen in ids else [chosen, *ids], **_OPEN_TO_ANY_TEXT, **address.bind("user", chosen))
    if asked and not known:
        note(f"{noun.title()} '{asked}' is not in this data, so here is '{chosen}'.")
    return user_ids.number(chosen)


def pick_item(view: DemoView) -> str | None:
    """Draw a menu of items, and return the chosen item's id, or None if the visitor's search found nothing."""
    names, (search, options) = view.item_names, _item_options(view, "search for an item")
    if not options:
        note(_no_match(search))
        return None
    # Each search has a menu of its own, which starts at its best match.
    state = persist(view, f"item among {search}")
    typed = (st.session_state.get(state["key"]) or options[0]).strip() or options[0]
    best = next(iter(names.search(typed)), None)
    st.session_state[state["key"]] = chosen = best or typed + _UNTYPED
    menu("Item", dict.fromkeys([*options, chosen]), **_OPEN_TO_ANY_TEXT, **state)
    if best is None:
        note(_no_match(typed))
    return best and names.ids[best]


def pick_items(view: DemoView, label: str) -> list[str]:
    """Draw a menu in which several items can be chosen, and return their ids in the order of choice."""
    names, (search, options) = view.item_names, _item_options(view, "search for items")
    if not search:
        # In this kind of menu, Enter takes the first entry that holds the text. So "Alien" must come before "Aliens".
        options.sort(key=lambda option: len(option.rpartition(" · ")[0] or option))
    state = persist(view, "items")
    matches = {typed: names.search(typed)[:1] for typed in st.session_state.get(state["key"], [])}
    chosen = list(dict.fromkeys(best for found in matches.values() for best in found))
    if chosen != list(matches):
        st.session_state[state["key"]] = chosen
    # "Select all" is turned off, because Enter would then select every match.
    appearance: dict[str, Any] = {"placeholder": "Type part of a title", "select_all": False, "wrap": True}
    st.multiselect(label, dict.fromkeys([*options, *chosen]), **appearance, **_OPEN_TO_ANY_TEXT, **state)
    failed = [typed for typed, found in matches.items() if not found] + ([] if options else [search])
    if failed:
        note(" ".join(map(_no_match, failed)))
    return [names.ids[best] for best in chosen]


def _item_options(view: DemoView, name: str) -> tuple[str, list[str]]:
    """Return the visitor's search and the labels for a menu. Only a large catalogue gets a box for that search."""
    labels, search = view.item_names.ids, ""
    if len(labels) > MENU_LENGTH:
        hint = f"The menu below holds the {MENU_LENGTH:,} best matches"
        search = st.text_input(f"Search all {len(labels):,} items", placeholder=hint, **persist(view, name)).strip()
    return search, list(islice(view.item_names.search(search) if search else labels, MENU_LENGTH))


def _no_match(typed: str) -> str:
    return f"No item matches '{typed}'."
