"""An experiment with its models open. Everything slow is done once, for all visitors."""

from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import streamlit as st

from recsys_plugins.core.query import Query
from recsys_plugins.data.split import PARTS
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.workflows.recommender import Recommender

T = TypeVar("T")

_EXPERIMENTS_KEPT = 3
_MODELS_KEPT = 24


class DemoView(ExperimentView):
    """Adds what only the demo needs: models that answer, and menus of users and items."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, RLock] = {}

    def cached(self, key: Hashable, make: Callable[[], T], doing: str = "Loading") -> T:
        """What `make` returns, worked out once for each `key` under a spinner that says `doing`."""
        if key not in self._made:
            with st.spinner(doing), self._locks.setdefault(key, RLock()):
                if key not in self._made:
                    self._made[key] = make()
        return self._made[key]

    @cached_property
    def servable(self) -> list[Run]:
        """The runs that can be asked for a new list, which imported ones cannot."""
        return [run for run in self.runs if run.kind != "imported"]

    def members(self, run: Run) -> dict[str, Run]:
        """A hybrid's members, or the run itself."""
        return self.cached(("members", run.path), lambda: {own.model: own for own in saved_members(run)[1]})

    def recommender(self, run: Run) -> Recommender:
        self.members(run)  # refuses a hybrid that has lost a member, even if it is still loaded
        return _recommender(run, run.path, run.model)

    def reasons(self, run: Run, filler: str, user: int, items: np.ndarray) -> list[str]:
        """Why `filler`, a member of the run or popularity, listed these items at test, from what was known then."""
        asked = self.members(run).get(filler, run)
        if asked.kind == "imported":
            return ["From lists made elsewhere."] * len(items)
        query = Query.of_users(np.array([user]), self.split.stage("test").history, self.split.users.codes)
        return [explanation["text"] for explanation in self.recommender(asked).explain(query, items, filler)]

    @cached_property
    def users_with_hits(self) -> np.ndarray:
        return np.unique(np.concatenate([rows["user"][rows["hit"]] for rows in map(self.test_rows, self.runs)]))

    @cached_property
    def item_labels(self) -> dict[str, str]:
        """Id by label, most popular first and unsold last. A label holds the id, since titles repeat."""
        order = self.split.rows(*PARTS)["item"].value_counts().index.to_numpy()
        titles = dict(zip(self.split.item_ids.text(order), (self.split.items.titles[n] for n in order), strict=True))
        titles |= zip(self.split.unsold.frame.index, self.split.unsold.titles[1:], strict=True)
        # A menu offers the shortest match first. With ids of one width, that is "Alien" and never "Aliens".
        width = max(map(len, titles))
        return {f"{title} · {id_:<{width}}" if title else id_: id_ for id_, title in titles.items()}

    def title(self, item: int) -> str:
        return self.split.items.titles[item] or f"Item {self.split.item_ids.text([item])[0]}"


def saved_state(experiment: Path) -> str:
    """A digest that changes when a run, a seed, a hybrid's tuning or a study is saved or deleted."""
    # Saved folders never change, so their names are enough. A study's file is replaced.
    paths = [*experiment.glob("*/[!.]*"), *experiment.glob("seeds/*/[!.]*")]
    studies = {path.name: path.stat().st_mtime_ns for path in experiment.parent.glob("studies/*.json")}
    return fingerprint(sorted(map(str, paths)), studies)


@st.cache_resource(max_entries=_EXPERIMENTS_KEPT, show_spinner="Opening the experiment")
def open_view(path: Path, state: str) -> DemoView:
    """A new view for each `saved_state`. The split and the loaded models carry over."""
    return DemoView(_experiment(path))


@st.cache_resource(max_entries=_EXPERIMENTS_KEPT, show_spinner=False)
def _experiment(path: Path) -> Experiment:
    return Experiment(path)


@st.cache_resource(max_entries=_MODELS_KEPT, show_spinner="Loading a model")
def _recommender(_run: Run, path: Path, name: str) -> Recommender:
    """Streamlit leaves `_run` out of the cache's key, for which the other arguments stand."""
    return Recommender(_run)
