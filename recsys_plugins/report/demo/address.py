"""Keeps the chosen experiment and user in the page's URL, so that Back, a reload and a shared link all work.

Each change of the URL is a step in the browser's history. It is therefore changed only when the visitor makes a choice,
and the links between pages carry it along.
"""

from typing import Any

import streamlit as st

_OPEN_EXPERIMENT = "open experiment"


def asked_experiment() -> str | None:
    """Return the experiment that the URL names, or else the one that this visitor saw first."""
    return st.query_params.get("experiment") or st.session_state.get(_OPEN_EXPERIMENT)


def stay_with(experiment: str) -> None:
    """Keep showing this experiment while the URL names none, even if another one gets a newer run."""
    if "experiment" not in st.query_params:
        st.session_state[_OPEN_EXPERIMENT] = experiment


def asked_user() -> str | None:
    """Return the id of the user that the visitor chose, or None if the page is to choose one."""
    return st.query_params.get("user")


def choices(**changes: str | None) -> dict[str, str]:
    """Return the URL's parameters with these changes. An empty value removes a parameter."""
    values = {"experiment": asked_experiment(), "user": asked_user()} | changes
    return {name: value for name, value in values.items() if value}


def choose(**changes: str | None) -> None:
    """Change the URL's parameters in one step."""
    st.query_params.from_dict(choices(**changes))


def bind(name: str, value: str) -> dict[str, Any]:
    """Return the arguments for a widget that shows `value`, and stores its changes in the parameter `name`."""
    st.session_state[key := f"{name} menu"] = value
    return {"key": key, "on_change": lambda: choose(**{name: st.session_state[key].strip()})}
