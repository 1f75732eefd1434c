"""An experiment with its models open. Everything slow is done once, for all visitors."""

from collections.abc import Callable, Hashable
from functools import cached_property
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import streamlit as st

from recsys_plugins.core.query import Query
from recsys_plugins.data.split import PARTS
from recsys_plugins.hybrid.choice import saved_members
from recsys_plugins.report.study import Study
from recsys_plugins.retrieval.recommender import Recommender
from recsys_plugins.store.experiment import Experiment, Run

T = TypeVar("T")


class Showroom(Study):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, RLock] = {}

    def once(self, key: Hashable, make: Callable[[], T], doing: str = "Loading") -> T:
        if key not in self._made:
            with st.spinner(doing), self._locks.setdefault(key, RLock()):
                if key not in self._made:
                    self._made[key] = make()
        return self._made[key]

    @cached_property
    def models(self) -> dict[str, Run]:
        """The runs that can be asked for a new list, which lists made elsewhere cannot."""
        return {run.model: run for run in self.runs if run.kind != "imported"}

    def members(self, run: Run) -> dict[str, Run]:
        """A hybrid's members, or the run itself."""
        return self.once(("members", run.path), lambda: {own.model: own for own in saved_members(run)[1]})

    def recommender(self, run: Run) -> Recommender:
        return self.once(("recommender", run.path), lambda: Recommender(run), "Loading a model")

    def reasons(self, run: Run, user: int, items: np.ndarray) -> list[str]:
        """Why a single model listed these items at test, from what it knew of the user then."""
        if run.kind != "model":
            return ["From lists made elsewhere."] * len(items)
        query = Query.of_users(np.array([user]), self.split.stage("test").history, self.split.users.codes)
        return [explanation["text"] for explanation in self.recommender(run).explain(query, items, run.model)]

    @cached_property
    def users_with_hits(self) -> np.ndarray:
        return np.unique(np.concatenate([rows["user"][rows["hit"]] for rows in map(self.test_rows, self.runs)]))

    @cached_property
    def item_labels(self) -> dict[str, str]:
        """Id by label, most popular first. A label holds the id, since titles repeat."""
        order = self.split.rows(*PARTS)["item"].value_counts().index.to_numpy()
        titles, ids = self.split.items.titles, self.split.item_ids.text(order)
        return {f"{titles[n]} · {id_}" if titles[n] else id_: id_ for n, id_ in zip(order, ids, strict=True)}

    def title(self, item: int) -> str:
        return self.split.items.titles[item] or f"Item {self.split.item_ids.text([item])[0]}"
