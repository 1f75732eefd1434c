"""Choose an experiment and a page."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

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
_SECONDS_BETWEEN_LOOKS = 3


def show(out: Path, first: Path | None = None) -> None:
    """Draw the page that the address names. Without an experiment in it, `first` or else the one last run."""
    st.set_page_config("Recommenders", layout="wide")
    st.html(f"<style>{templates.get_template('demo.css').render()}</style>")

    def page(title: str) -> Callable[[], None]:
        return partial(_show_page, title, out, first)

    paths = {title: title.lower().replace(" ", "-") for title in PAGES}
    home = next(iter(PAGES))
    # Streamlit serves the first page at the root only, so a hidden twin answers to its name.
    twin = st.Page(page(home), title=home, url_path=paths[home], visibility="hidden")
    pages = [st.Page(page(title), title=title, url_path=path) for title, path in (paths | {home: "home"}).items()]
    st.navigation([*pages, twin], position="top").run()


def _show_page(title: str, out: Path, first: Path | None) -> None:
    experiments = _experiments(out)
    if not experiments:
        st.header("No experiment yet", anchor=False)
        line = command("run", "ItemKNN", "BPR", "TwoTower", *out_option(out))
        draw(Commands(f"There are no results in {out}. Run some models, and they appear here:", [line]))
        _watch(out, None, _state(out, None))
        return
    by_name = {path.name: path for path in experiments}
    asked = address.recall("experiment") or (first and first.name)
    path = by_name.get(asked or "", next(iter(experiments)))
    state = _state(out, path)
    address.keep("experiment", path.name)
    address.keep("user", address.recall("user"))

    heading, menu = st.columns([2, 3], vertical_alignment="center")
    heading.header(title, anchor=False)
    labels = _labels(experiments)
    bound = address.bind("experiment", path.name, "experiment menu")
    menu.selectbox("Experiment", by_name, format_func=labels.__getitem__, label_visibility="collapsed", **bound)
    try:
        view = open_view(path, state[1])
        replaced = f"There are no runs in {asked}, so this is another experiment. " * (asked not in (None, path.name))
        note(replaced + view.split.describe())
        PAGES[title](view)
    except FileNotFoundError as error:
        draw(f"{error.filename} is missing. Delete the rest of that run's folder, or run the model again.")
    except (UserError, OSError) as mistake:
        draw(str(mistake))
    _watch(out, path, state)


@st.fragment(run_every=_SECONDS_BETWEEN_LOOKS)
def _watch(out: Path, experiment: Path | None, drawn: tuple[dict[Path, str], str]) -> None:
    """Draw the page again once anything has been saved or deleted."""
    if _state(out, experiment) != drawn:
        st.rerun()


def _state(out: Path, experiment: Path | None) -> tuple[dict[Path, str], str]:
    return _experiments(out), saved_state(experiment) if experiment else ""


def _experiments(out: Path) -> dict[Path, str]:
    return experiments_in(out) | experiments_in(cold_start_out(out))


def _labels(experiments: Mapping[Path, str]) -> dict[str, str]:
    """By folder name. Where two would read alike, the folder tells them apart."""
    labels = {path.name: _label(path, newest_run) for path, newest_run in experiments.items()}
    uses = Counter(labels.values())
    return {name: label if uses[label] == 1 else f"{label} · {name}" for name, label in labels.items()}


def _label(path: Path, newest_run: str) -> str:
    try:
        info = load_split_info(path / "split")
    except (UserError, OSError):
        return path.name  # choosing it says what is wrong
    size = f"{counted(info.summary.users, 'user')}, {counted(info.summary.items, 'item')}"
    return f"{info.dataset} · {info.protocol.name} · {size} · {time_of(newest_run).astimezone():%Y-%m-%d %H:%M}"
