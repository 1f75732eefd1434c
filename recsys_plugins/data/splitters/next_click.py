"""The split that holds out the latest sessions."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from recsys_plugins.data.splitters.by_time import ByTime
from recsys_plugins.data.task import Task


class NextClick(ByTime):
    """The sessions that end last are for test, and those before them for validation. Each user is one session."""

    name = "next-click"
    special_settings = {**ByTime.special_settings, "last_click_only": "next-click. Add --protocol next-click"}
    tests_new_users = True
    grades_clicks = True

    def check_settings(self) -> None:
        super().check_settings()
        if not self.settings.repeats:
            raise ValueError("next-click grades every click, also of an item seen before. Set repeats to true")
        if self.settings.exclude_self:
            raise ValueError("exclude_self is for users who are also items, and next-click has only sessions")

    @property
    def is_cold_start(self) -> bool:
        # The held-out sessions are new, but they are not drawn at random, so a test file may supply them.
        return False

    def choose_parts(self, rows: pd.DataFrame, rng: np.random.Generator, with_test: bool) -> np.ndarray:
        # Sessions are placed by their last click, so that no training click is later than a cut.
        is_last = np.diff(rows["user"], append=0) != 0
        return super().choose_parts(rows[is_last], rng, with_test)[np.cumsum(is_last) - is_last]

    def task(self, parts: Mapping[str, pd.DataFrame], calendar: Callable[[pd.Series], pd.Series]) -> Task:
        return Task(repeats=True, grades="event", sessions=True)

    def facts(self) -> list[str]:
        return [
            f"{'only the last' if self.settings.last_click_only else 'each'} click predicted from its session so far"
        ]
