"""Holds an experiment and its loaded models for the demo. Slow results are computed once and shared by all visitors."""

from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import streamlit as st

from recsys_plugins.data.split import PARTS
from recsys_plugins.evaluation.revenue import REVENUE
from recsys_plugins.pipeline.answers import Explanation
from recsys_plugins.report.item_names import ItemNames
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
        return list(map(self.reason_text, self.recommender(asked).explain(query, items, source)))

    def users_with_hits(self) -> np.ndarray:
        """Return the numbers of the users for whom at least one model has a hit on the test set."""
        hits = (rows["user"][rows["hit"]] for rows in map(self.test_rows, self.runs))
        return self.cached("users with hits", lambda: np.unique(np.concatenate(list(hits))))

    @cached_property
    def item_names(self) -> ItemNames:
        """The names of all items, with the most popular first and the unsold ones last."""
        split = self.split
        counts = np.bincount(split.rows(*PARTS)["item"], minlength=split.item_ids.size)
        order = np.argsort(-counts[1:], kind="stable") + 1
        titles = dict(zip(split.item_ids.text(order), (split.items.titles[item] for item in order), strict=True))
        return ItemNames(titles | dict(zip(split.unsold.frame.index, split.unsold.titles[1:], strict=True)))

    def title(self, item: int) -> str:
        """Return the name of the item with this number."""
        return self.item_names.name(self.split.item_ids.text([item])[0])

    def reason_text(self, explanation: Explanation) -> str:
        """Return an explanation's text, in which items are named as they are in the lists."""
        causes = [cause for cause in explanation["because"] if "item_id" in cause]
        titles = "; ".join(cause.get("title") or cause["item_id"] for cause in causes)
        names = "; ".join(self.item_names.name(c["item_id"]) if c.get("title") else c["item_id"] for c in causes)
        return explanation["text"].replace(f" {titles}", f" {names}", 1)

    @property
    def list_noun(self) -> str:
        """What a saved list is made for: a user or, under next-click, a click."""
        return "click" if self.split.grades_clicks else "user"

    @property
    def revenue_metric(self) -> str | None:
        """The revenue metric at the lead cut-off, or None if the held-out lines have no prices."""
        values = self.split.stage("test").values
        return f"{REVENUE}@{self.k}" if values is not None and values.sum() else None


def saved_state(experiment: Path) -> str:
    """Return a digest that changes when a run, a seed, a tuning, a study or a backtest is saved or deleted."""
    # A saved folder never changes, so its name is enough. Studies and backtests are overwritten, so times count.
    paths = [*experiment.glob("*/[!.]*"), *experiment.glob("seeds/*/[!.]*")]
    files = [*experiment.parent.glob("studies/[!.]*.json"), *experiment.parent.glob("backtests/[!.]*.json")]
    return fingerprint(sorted(map(str, paths)), {str(path): path.stat().st_mtime_ns for path in files})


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
