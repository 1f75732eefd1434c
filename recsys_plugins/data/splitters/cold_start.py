"""Splits that hold out whole users or whole items."""

import numpy as np
import pandas as pd

from recsys_plugins.data.splitters.base import KNOWN, TEST, TRAIN, UNUSED, VALID, Splitter
from recsys_plugins.data.splitters.per_user import count_steps
from recsys_plugins.data.splitters.settings import SplitSettings


class ColdUsers(Splitter):
    """Random users are held out. Each one's last row is the target, and `known_items` rows before it are history."""

    name = "cold-users"
    special_settings = {"known_items": "the cold-users protocol"}
    cuts_each_history = True
    tests_new_users = True

    def choose_parts(self, rows: pd.DataFrame, rng: np.random.Generator, with_test: bool) -> np.ndarray:
        users = rows["user"].to_numpy()
        parts = _draw_parts(users, self.settings, rng)
        is_last = count_steps(rows)[1] == 0
        n_targets = np.bincount(users, is_last)[users]
        rows_after = count_steps(rows[["user"]])[1]
        earlier_parts = np.where(rows_after < n_targets + self.settings.known_items, KNOWN, UNUSED)
        return np.where((parts == TRAIN) | is_last, parts, earlier_parts)

    def facts(self) -> list[str]:
        return [f"{self.settings.known_items} known items"]


class ColdItems(Splitter):
    """Random items are held out with all their rows."""

    name = "cold-items"
    tests_new_items = True

    def choose_parts(self, rows: pd.DataFrame, rng: np.random.Generator, with_test: bool) -> np.ndarray:
        return _draw_parts(rows["item"].to_numpy(), self.settings, rng)


def _draw_parts(numbers: np.ndarray, settings: SplitSettings, rng: np.random.Generator) -> np.ndarray:
    """Draw a part for each user or item number, so that all rows with one number get the same part."""
    count = numbers.max()
    n_test, n_valid = (max(round(count * share), 1) for share in (settings.test_fraction, settings.valid_fraction))
    place = rng.permutation(count)[numbers - 1]
    return np.select([place < n_test, place < n_test + n_valid], [TEST, VALID], TRAIN)
