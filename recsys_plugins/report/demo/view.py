"""Holds an experiment and its loaded models for the demo. Slow results are computed once and shared by all visitors."""

from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import streamlit as st

from recsys_plugins.data.split import PARTS
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.workflows.recommender import Recommender

T = TypeVar("T")

_CACHED_EXPERIMENTS = 3
_CACHED_MODELS = 24


class DemoView(ExperimentView):
    """An `ExperimentView` that can also load the runs' models, explain their lists, and label items for menus."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._cache: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, RLock] = {}

    def cached(self, key: Hashable, make: Callable[[], T], spinner_text: str = "Loading") -> T:
        """Return the result of `make()`. It is computed only once for each `key`, while a spinner is shown."""
        if key not in self._cache:
            with st.spinner(spinner_text), self._locks.setdefault(key, RLock()):
                if key not in self._cache:
                    self._cache[key] = make()
        return self._cache[key]

    def members(self, run: Run) -> dict[str, Run]:
        """Return a hybrid's members by name. For a single model, return only that run."""
        return self.cached(("members", run.path), lambda: {member.model: member for member in saved_members(run)[1]})

    def recommender(self, run: Run) -> Recommender:
        """Return the run's model, loaded and ready to make lists."""
        self.members(run)  # This raises `UserError` if a member was deleted, even when the hybrid is still cached.
        return _recommender(run, run.path, run.model)

    def reasons(self, run: Run, source: str, user: int, items: np.ndarray) -> list[str]:
        """Return the reason for each of `items` in a user's test list, based on the history known at test time.

        `source` names the model that contributed the items: the run itself, a member of a hybrid, or popularity.
        """
        asked = self.members(run).get(source, run)
        if asked.kind == "imported":
            return ["From lists made elsewhere."] * len(items)
        query = self.split.stage("test").query(self.split.users.codes, np.array([user]))
        return [explanation["text"] for explanation in self.recommender(asked).explain(query, items, source)]

    def users_with_hits(self) -> np.ndarray:
        """Return the numbers of the users for whom at least one model has a hit on the test set."""
        hits = (rows["user"][rows["hit"]] for rows in map(self.test_rows, self.runs))
        return self.cached("users with hits", lambda: np.unique(np.concatenate(list(hits))))

    @cached_property
    def item_labels(self) -> dict[str, str]:
        """Maps each item's menu label to its id, with the most popular items first and unsold items last.

        A label includes the id, because several items can have the same title.
        """
        order = self.split.rows(*PARTS)["item"].value_counts().index.to_numpy()
        titles = dict(zip(self.split.item_ids.text(order), (self.split.items.titles[n] for n in order), strict=True))
        titles |= zip(self.split.unsold.frame.index, self.split.unsold.titles[1:], strict=True)
        # A menu offers the shortest match first. Ids are padded to one width, so that "Alien" comes before "Aliens".
        width = max(map(len, titles))
        return {f"{title} · {id_:<{width}}" if title else id_: id_ for id_, title in titles.items()}

    def title(self, item: int) -> str:
        """Return the title of the item with this number, or its id if it has no title."""
        return self.split.items.titles[item] or f"Item {self.split.item_ids.text([item])[0]}"


def saved_state(experiment: Path) -> str:
    """Return a digest that changes when a run, a seed, a hybrid's tuning or a study is saved or deleted."""
    # A saved folder never changes, so its name is enough. A study's file is overwritten, so its time is needed too.
    paths = [*experiment.glob("*/[!.]*"), *experiment.glob("seeds/*/[!.]*")]
    studies = {path.name: path.stat().st_mtime_ns for path in experiment.parent.glob("studies/*.json")}
    return fingerprint(sorted(map(str, paths)), studies)


@st.cache_resource(max_entries=_CACHED_EXPERIMENTS, show_spinner="Opening the experiment")
def open_view(path: Path, state: str) -> DemoView:
    """Return the view of an experiment, which is made anew whenever `state`, its `saved_state`, changes.

    The split and the loaded models are cached separately, so a new view does not read them again.
    """
    return DemoView(_experiment(path))


@st.cache_resource(max_entries=_CACHED_EXPERIMENTS, show_spinner=False)
def _experiment(path: Path) -> Experiment:
    return Experiment(path)


@st.cache_resource(max_entries=_CACHED_MODELS, show_spinner="Loading a model")
def _recommender(_run: Run, path: Path, name: str) -> Recommender:
    """Load a run's model. Streamlit ignores `_run` when caching, so `path` and `name` identify the run."""
    return Recommender(_run)
