"""Choices that are kept in the page's address, so that a reload or a shared link shows the same."""

from functools import partial
from typing import Any

import streamlit as st


def recall(name: str) -> str | None:
    """From the address or, since Streamlit clears that on a change of page, from the visitor's session."""
    return st.query_params.get(name) or st.session_state.get(f"address/{name}")


def keep(name: str, value: str | None) -> None:
    st.session_state[f"address/{name}"] = value
    if not value:
        st.query_params.pop(name, None)
    elif st.query_params.get(name) != value:
        st.query_params[name] = value


def bind(name: str, value: str, key: str) -> dict[str, Any]:
    """The arguments of a widget that shows `value`, and whose changes are kept under `name`."""
    st.session_state[key] = value
    return {"key": key, "on_change": partial(_keep_widget, name, key)}


def _keep_widget(name: str, key: str) -> None:
    keep(name, st.session_state[key])
