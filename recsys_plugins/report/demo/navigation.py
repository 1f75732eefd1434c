"""The frame around every page of the demo: the menu of pages and the menu of experiments."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.commands import cold_start_out, command, out_option
from recsys_plugins.report.demo import address, exploring, mixing, overview, people
from recsys_plugins.report.demo.view import DemoView, open_view, saved_state
from recsys_plugins.report.demo.widgets import draw, note
from recsys_plugins.report.rendering import templates
from recsys_plugins.report.tables import counted
from recsys_plugins.store.experiment import experiments_in, time_of
from recsys_plugins.store.split_files import load_split_info

PAGES: dict[str, Callable[[DemoView], None]] = {
    "Known user": people.known_user,
    "New user": people.new_user,
    "Similar items": overview.similar_items,
    "Hybrid": mixing.hybrid,
    "Uncertainty": exploring.uncertainty,
    "Results": overview.comparison,
    "Item map": overview.embedding_map,
}
_POLLING_SECONDS = 3


def show(out: Path, first: Path | None = None) -> None:
    """Draw the page that the URL names. If it names no experiment, show `first`, or else the one last run."""
    st.set_page_config("Recommenders", layout="wide")
    st.html(f"<style>{templates.get_template('demo.css').render()}</style>")

    def page(title: str, **options: Any) -> st.Page:
        # `links` is filled by the time that a page is drawn.
        return st.Page(lambda: _show_page(title, links, out, first), title=title, **options)

    paths = {title: title.lower().replace(" ", "-") for title in PAGES}
    home = next(iter(PAGES))
    links: list[st.Page] = [page(title, url_path=path) for title, path in (paths | {home: "home"}).items()]
    # Streamlit serves the first page only at the root URL, so a copy serves it under its name as well.
    st.navigation([*links, page(home, url_path=paths[home])], position="hidden").run()


def _draw_links(pages: list[st.Page]) -> None:
    """Draw a link to each page. Unlike those of Streamlit's own menu, they keep the URL's experiment and user."""
    with st.container(horizontal=True, gap="xsmall", key="pages"):
        for page in pages:
            st.page_link(page, query_params=address.choices())


def _show_page(title: str, links: list[st.Page], out: Path, first: Path | None) -> None:
    experiments = _experiments(out)
    if not experiments:
        _draw_links(links)
        st.header("No experiment yet", anchor=False)
        line = command("run", "ItemKNN", "BPR", "TwoTower", *out_option(out))
        draw(Commands(f"There are no results in {out}. Run some models, and they appear here:", [line]))
        _redraw_on_change(out, None, _state_on_disk(out, None))
        return
    by_name = {path.name: path for path in experiments}
    asked = address.asked_experiment() or (first and first.name)
    path = by_name.get(asked or "", next(iter(experiments)))
    state = _state_on_disk(out, path)
    address.stay_with(path.name)
    _draw_links(links)

    heading, menu = st.columns([2, 3], vertical_alignment="center")
    heading.header(title, anchor=False)
    labels = _labels(experiments)
    bound = address.bind("experiment", path.name)
    menu.selectbox("Experiment", by_name, format_func=labels.__getitem__, label_visibility="collapsed", **bound)
    try:
        view = open_view(path, state[1])
        notice = "" if asked in (None, path.name) else f"There are no runs in {asked}, so this is another experiment. "
        note(notice + view.split.describe())
        PAGES[title](view)
    except FileNotFoundError as error:
        draw(f"{error.filename} is missing. Delete the rest of that run's folder, or run the model again.")
    except (UserError, OSError) as mistake:
        draw(str(mistake))
    _redraw_on_change(out, path, state)


@st.fragment(run_every=_POLLING_SECONDS)
def _redraw_on_change(out: Path, experiment: Path | None, drawn: tuple[dict[Path, str], str]) -> None:
    """Redraw the page when the saved files differ from `drawn`, their state when the page was last drawn."""
    if _state_on_disk(out, experiment) != drawn:
        st.rerun()


def _state_on_disk(out: Path, experiment: Path | None) -> tuple[dict[Path, str], str]:
    """Return the list of experiments and a digest of the open experiment's files, to detect changes in either."""
    return _experiments(out), saved_state(experiment) if experiment else ""


def _experiments(out: Path) -> dict[Path, str]:
    """Map the folder of each experiment, including the cold-start ones, to the name of its newest run."""
    return experiments_in(out) | experiments_in(cold_start_out(out))


def _labels(experiments: Mapping[Path, str]) -> dict[str, str]:
    """Map each experiment's folder name to its label in the menu. Equal labels get the folder name added."""
    labels = {path.name: _label(path, newest_run) for path, newest_run in experiments.items()}
    uses = Counter(labels.values())
    return {name: label if uses[label] == 1 else f"{label} · {name}" for name, label in labels.items()}


def _label(path: Path, newest_run: str) -> str:
    try:
        info = load_split_info(path / "split")
    except (UserError, OSError):
        return path.name  # The error is shown when the visitor chooses this experiment.
    noun = "session" if info.protocol.splitter.grades_clicks else "user"
    size = f"{counted(info.summary.users, noun)}, {counted(info.summary.items, 'item')}"
    facts = [info.dataset, info.protocol.name, size]
    if targets := info.protocol.target_events:
        facts.append(f"grades {' and '.join(targets)}")
    if (start := info.protocol.cuts.get("test_from")) is not None:
        facts.append(f"tests from {start}")  # This tells the periods of a backtest apart.
    with suppress(ValueError):  # A run's folder that was renamed may no longer start with its time.
        facts.append(f"{time_of(newest_run).astimezone():%Y-%m-%d %H:%M}")
    return " · ".join(facts)
