"""Splits that hold out some rows of every user."""

import numpy as np
import pandas as pd

from recsys_plugins.data.ordering import user_groups
from recsys_plugins.data.splitters.base import TEST, TRAIN, VALID, GivenTest, Splitter
from recsys_plugins.data.splitters.settings import DEFAULT_FRACTION
from recsys_plugins.errors import UserError


class LeaveOneOut(Splitter):
    """Each user's last row or basket is for test, and the one before it for validation."""

    name = "leave-one-out"
    special_settings = {"hold_out": "leave-one-out protocols"}
    cuts_each_history = True
    valid_in_history = True

    def check_settings(self) -> None:
        if {self.settings.valid_fraction, self.settings.test_fraction} != {DEFAULT_FRACTION}:
            raise ValueError("leave-one-out holds out one row, not a fraction. Use the ratio or time protocol")

    def refits_by_default(self, takes_history: bool) -> bool:
        # Validation adds only one row for each user. A model that takes a history gets that row in the history.
        return not takes_history

    def validates_like(self, test: GivenTest) -> bool:
        chosen_by_user = self.settings.hold_out != "last" or bool(self.settings.target_events)
        return chosen_by_user or (test.one_per_user and test.latest is not False)

    def choose_parts(self, rows: pd.DataFrame, rng: np.random.Generator, with_test: bool) -> np.ndarray:
        n_steps, steps_after = count_steps(rows)
        if self.settings.hold_out == "highest-rated":
            if "rating" not in rows:
                raise UserError("protocol.hold_out=highest-rated needs ratings, and this data has none.")
            # Renumber each user's rows by rating, so that the highest rated row counts as the last.
            steps_after[np.lexsort((rows["rating"].fillna(-np.inf), rows["user"]))] = steps_after.copy()
        return hold_out_last(n_steps, steps_after, n_valid=1, n_test=1 if with_test else 0)


class RandomPerUser(Splitter):
    """A random fraction of each user's rows is for test, and another for validation."""

    name = "random"

    def validates_like(self, test: GivenTest) -> bool:
        return self.settings.valid_fraction != DEFAULT_FRACTION or not (test.one_per_user or test.latest)

    def choose_parts(self, rows: pd.DataFrame, rng: np.random.Generator, with_test: bool) -> np.ndarray:
        n_steps, steps_after = count_steps(rows)
        steps_after = shuffle_steps(rows["user"].to_numpy(), steps_after, rng)
        # Adding 1e-9 keeps 0.29 * 100 from rounding down to 28.
        n_valid, n_test = (
            np.maximum((n_steps * fraction + 1e-9).astype(np.int32), 1)
            for fraction in (self.settings.valid_fraction, self.settings.test_fraction)
        )
        return hold_out_last(n_steps, steps_after, n_valid, n_test if with_test else 0)


def count_steps(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, how many steps its user has and how many of them come after the row's step.

    A step is a basket if the rows have a `basket` number, and otherwise a single row.
    """
    users = rows["user"].to_numpy()
    starts = np.diff(rows["basket"], prepend=-1) > 0 if "basket" in rows else np.ones(len(rows), bool)
    counts = np.bincount(users[starts]).astype(np.int32)
    return counts[users], np.cumsum(counts, dtype=np.int32)[users] - np.cumsum(starts, dtype=np.int32)


def shuffle_steps(users: np.ndarray, steps_after: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle each user's entries of `steps_after` in place, so that random rows count as their last, and return it."""
    for group in user_groups(users):
        shuffled = group[np.argsort(users[group] + rng.random(len(group)), kind="stable")]
        steps_after[shuffled] = steps_after[group]
    return steps_after


def hold_out_last(
    n_steps: np.ndarray, steps_after: np.ndarray, n_valid: np.ndarray | int, n_test: np.ndarray | int
) -> np.ndarray:
    """Return each row's part: a user's last `n_test` steps are for test, and the `n_valid` before for validation."""
    # Every user keeps a step to train on. A user with too few steps gets a test target before a validation target.
    n_test = np.minimum(n_test, n_steps - 1)
    n_held_out = np.minimum(n_test + n_valid, n_steps - 1)
    return np.select([steps_after < n_test, steps_after < n_held_out], [TEST, VALID], TRAIN)
