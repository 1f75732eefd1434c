"""Choose an experiment and a page."""

from collections.abc import Callable
from pathlib import Path

import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.commands import command, out_option
from recsys_plugins.report.demo import exploring, mixing, overview, people
from recsys_plugins.report.demo.showroom import Showroom
from recsys_plugins.report.demo.widgets import draw, note
from recsys_plugins.report.rendering import templates
from recsys_plugins.store.experiment import Experiment, experiments_in

PAGES: dict[str, Callable[[Showroom], None]] = {
    "Known user": people.known_user,
    "New user": people.new_user,
    "Similar items": overview.similar_items,
    "Hybrid": mixing.hybrid,
    "Uncertainty": exploring.uncertainty,
    "Results": overview.comparison,
    "Item map": overview.embedding_map,
}
_EXPERIMENTS_KEPT = 3


def show(out: Path, first: Path | None = None) -> None:
    st.set_page_config("Recommenders", layout="wide")
    st.html(f"<style>{templates.get_template('demo.css').render()}</style>")
    if not (experiments := experiments_in(out)):
        st.header("No experiment yet", anchor=False)
        line = command("run", "ItemKNN", "BPR", "TwoTower", *out_option(out))
        draw(Commands(f"There are no results in {out}. Run some models, then reload this page:", [line]))
        return

    def page(title: str) -> Callable[[], None]:
        def content() -> None:
            heading, choice = st.columns([3, 2], vertical_alignment="bottom")
            heading.header(title, anchor=False)
            path = choice.selectbox("Experiment", paths, format_func=lambda path: path.name, key="experiment")
            try:
                room = _showroom(path, experiments[path])
                note(room.split.describe())
                PAGES[title](room)
            except (UserError, OSError) as mistake:
                draw(str(mistake))

        return content

    paths = sorted(experiments, key=lambda path: path != first)
    # Streamlit forgets a widget's value on a change of page, unless the script has set it.
    if st.session_state.get("experiment") in paths:
        st.session_state["experiment"] = st.session_state["experiment"]
    pages = [st.Page(page(title), title=title, url_path=title.lower().replace(" ", "-")) for title in PAGES]
    st.navigation(pages, position="top").run()


@st.cache_resource(max_entries=_EXPERIMENTS_KEPT, show_spinner="Opening the experiment")
def _showroom(path: Path, newest_run: str) -> Showroom:
    """`newest_run` is part of the cache's key, so that a new run shows at the next click."""
    return Showroom(Experiment(path))
