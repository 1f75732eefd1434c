"""The base class of all kinds of split."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from recsys_plugins.data.splitters.settings import SplitSettings
from recsys_plugins.data.task import Task
from recsys_plugins.errors import UserError

# The parts of a split. Only the cold-users split has `unused` and `known`. They hold the earlier rows of the held-out
# users: `known` rows are given to models as history but not trained on, and no model sees the `unused` rows.
PARTS = ("train", "unused", "known", "valid", "test")
TRAIN, UNUSED, KNOWN, VALID, TEST = np.arange(len(PARTS), dtype=np.int8)


@dataclass(frozen=True)
class GivenTest:
    """How a dataset's test file seems to have been made.

    Attributes:
        one_per_user: Whether each of its users has a single row or basket in it.
        latest: Whether its rows come after their users' training rows. None if there are no times.
    """

    one_per_user: bool
    latest: bool | None


@dataclass(frozen=True)
class Splitter(ABC):
    """One kind of split. Other code asks these attributes and methods, and never tests `protocol.split`.

    Attributes:
        name: The value of `protocol.split`.
        special_settings: The settings that other kinds refuse, each with the end of the message "KEY belongs to ...".
        cuts_by_time: Whether all users are cut at the same times, which needs times that compare between users.
        cuts_each_history: Whether each user's history is cut near its end, so that the order of their rows matters.
        valid_in_history: Whether the validation rows join the histories at test, even without a refit.
        tests_new_users: Whether the held-out users have no training rows. Only they are then given lists.
        tests_new_items: Whether the held-out items have no training rows. Only they are then ranked.
        grades_clicks: Whether each user is one session, and each held-out click gets a list of its own.
    """

    name: ClassVar[str]
    special_settings: ClassVar[Mapping[str, str]] = {}
    cuts_by_time: ClassVar[bool] = False
    cuts_each_history: ClassVar[bool] = False
    valid_in_history: ClassVar[bool] = False
    tests_new_users: ClassVar[bool] = False
    tests_new_items: ClassVar[bool] = False
    grades_clicks: ClassVar[bool] = False

    settings: SplitSettings

    @abstractmethod
    def choose_parts(self, rows: pd.DataFrame, rng: np.random.Generator, with_test: bool) -> np.ndarray:
        """Choose the part of each row.

        Args:
            rows: Numbered rows, sorted by user and oldest first. They have a `basket` number if `holds_out_baskets`.
            rng: The source of all random choices.
            with_test: False if the dataset has a test file, so that only validation rows are to be held out.

        Returns:
            For each row, the position of its part in `PARTS`.
        """

    def assign_parts(self, rows: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
        """Like `choose_parts`, but keep the parts that the dataset's files have already decided."""
        if "part" not in rows:
            return self.choose_parts(rows, rng, with_test=True)
        if self.is_cold_start:
            raise UserError(f"Protocol {self.settings.name} makes its own test set. Remove 'test' from the dataset.")
        parts = rows["part"].to_numpy().copy()
        for key in self.settings.cuts:
            if key == "test_from" or (key == "valid_from" and VALID in parts):
                raise UserError(
                    f"The dataset has a file for that part of the split. Remove protocol.{key}, or the file."
                )
        if VALID not in parts:
            parts[parts == TRAIN] = self.choose_parts(rows[parts == TRAIN], rng, with_test=False)
        return parts

    def validates_like(self, test: GivenTest) -> bool:
        """Return whether to keep this splitter's validation rows beside such a test file.

        That is so if both ask the same kind of question, or if the user's settings say how to validate.
        """
        return True

    def check_settings(self) -> None:  # noqa: B027
        """Raise a ValueError if this kind of split cannot follow the settings."""

    def refits_by_default(self, takes_history: bool) -> bool:
        """Return whether a model needs a refit to know as much at test as its rivals do."""
        return False

    @property
    def is_cold_start(self) -> bool:
        """Whether the held-out users or the held-out items have no training rows."""
        return self.tests_new_users or self.tests_new_items

    @property
    def holds_out_latest(self) -> bool:
        """Whether the targets are a user's latest rows, and not a sample that ignores time."""
        return self.cuts_by_time or (self.cuts_each_history and self.settings.hold_out != "highest-rated")

    @property
    def holds_out_baskets(self) -> bool:
        """Whether whole baskets are held out, and not single rows.

        If histories keep every event, a user's rows of one time count as a basket. Otherwise the history could hold a
        copy of the target.
        """
        ties_stay_together = (
            self.cuts_each_history and self.settings.keeps_every_event and self.settings.ties == "seeded"
        )
        return self.settings.hold_out == "last-basket" or ties_stay_together

    def at_or_after(self, held_out: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        """Return a mask of the `rows` that are no earlier than the start of the part `held_out` for their user."""
        starts = held_out.groupby("user")["timestamp"].min()
        return (rows["timestamp"] >= rows["user"].map(starts)).to_numpy()

    def task(self, parts: Mapping[str, pd.DataFrame], calendar: Callable[[pd.Series], pd.Series]) -> Task:
        """Describe to models what they are graded on, for a split whose parts are in the order of time.

        Args:
            parts: The rows of each part.
            calendar: `Split.calendar`, which turns times into dates.
        """
        if not self.cuts_each_history:
            return Task(grades="sample")
        several_targets = self.holds_out_baskets and parts["valid"]["user"].duplicated().any()
        baskets = several_targets or self.settings.hold_out == "last-basket"
        return Task(self.settings.keeps_every_event, "basket" if baskets else "event")

    def facts(self) -> list[str]:
        """Return phrases that only this kind of split adds to `Split.describe`."""
        return []
