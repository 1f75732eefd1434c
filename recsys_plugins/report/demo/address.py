"""Keeps the visitor's choices in the page's URL, so that a reload or a shared link shows the same page."""

from typing import Any

import streamlit as st


def recall(name: str) -> str | None:
    """Return a choice from the URL, or from the session, because Streamlit clears the URL on a change of page."""
    return st.query_params.get(name) or st.session_state.get(f"address/{name}")


def keep(name: str, value: str | None) -> None:
    """Store a choice in both the URL and the session. An empty value removes it from the URL."""
    st.session_state[f"address/{name}"] = value
    if not value:
        st.query_params.pop(name, None)
    elif st.query_params.get(name) != value:
        st.query_params[name] = value


def bind(name: str, value: str, key: str) -> dict[str, Any]:
    """Return the arguments for a widget with this `key` that shows `value` and stores its changes under `name`."""
    st.session_state[key] = value
    return {"key": key, "on_change": lambda: keep(name, st.session_state[key])}
