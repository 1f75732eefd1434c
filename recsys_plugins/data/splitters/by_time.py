"""The split that cuts all users at the same times."""

from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from recsys_plugins.core.histories import elapsed
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.splitters.base import TEST, TRAIN, VALID, GivenTest, Splitter
from recsys_plugins.data.splitters.settings import CUTS, DEFAULT_FRACTION, SplitSettings
from recsys_plugins.data.task import Task
from recsys_plugins.errors import UserError


class ByTime(Splitter):
    """The latest period is for test, and the period before it for validation."""

    name = "time"
    special_settings = dict.fromkeys([*CUTS, "round_down"], "the time protocol. Add --protocol time")
    cuts_by_time = True
    valid_in_history = True

    def check_settings(self) -> None:
        for (first, earlier), (second, later) in pairwise(self.settings.cuts.items()):
            if isinstance(earlier, str) != isinstance(later, str):
                raise ValueError(f"write both {first} and {second} as dates, or both as numbers")
            if earlier >= later:
                raise ValueError(f"{first} must be before {second}")

    def refits_by_default(self, takes_history: bool) -> bool:
        # The validation period also shows what has become popular, which no single history can tell a model.
        return True

    def validates_like(self, test: GivenTest) -> bool:
        return self.settings.valid_fraction != DEFAULT_FRACTION or bool(test.latest)

    def choose_parts(self, rows: pd.DataFrame, rng: np.random.Generator, with_test: bool) -> np.ndarray:
        times, settings = rows["timestamp"], self.settings

        def count(fraction: float) -> float:
            # Adding 1e-9 keeps 0.29 * 100 from rounding down to 28.
            return max(int(len(times) * fraction + 1e-9), 1) if settings.round_down else len(times) * fraction

        if settings.test_from is None:
            n_test = count(settings.test_fraction) if with_test else 0
            in_test = _latest(times, n_test)
        else:
            in_test = reached(times, settings, "test_from")
            n_test = int(in_test.sum())
        if settings.valid_from is None:
            held_out = _latest(times, n_test + count(settings.valid_fraction))
        else:
            held_out = reached(times, settings, "valid_from")
        return np.select([in_test, held_out], [TEST, VALID], TRAIN)

    def at_or_after(self, held_out: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        return (rows["timestamp"] >= held_out["timestamp"].min()).to_numpy()

    def task(self, parts: Mapping[str, pd.DataFrame], calendar: Callable[[pd.Series], pd.Series]) -> Task:
        ends = calendar(pd.Series([parts[part]["timestamp"].max() for part in ("train", "valid")]))
        return Task(self.settings.keeps_every_event, "period", float(elapsed(*ends.to_numpy())))


def reached(times: pd.Series, settings: SplitSettings, key: str) -> np.ndarray:
    """Return a mask of the `times` that are at or after the cut in the setting `key`, such as "test_from"."""
    cut, dates = getattr(settings, key), as_dates(times)
    if isinstance(cut, str):
        if dates is None:
            raise UserError(
                f"protocol.{key} is a date, but this data's times are plain numbers, from {times.min()} to "
                f"{times.max()}. Give such a number."
            )
        times, cut = dates, pd.Timestamp(cut)
    elif times.dtype.kind == "M":
        raise UserError(f"protocol.{key} is a number, but this data's times are dates. Write it like 2011-11-01.")
    later = (times >= cut).to_numpy()
    if later.all() or (key != "test_until" and not later.any()):
        raise UserError(
            f"protocol.{key}={getattr(settings, key)} leaves no rows {'before' if later.all() else 'after'} it. "
            f"The times run from {times.min()} to {times.max()}."
        )
    return later


def _latest(times: pd.Series, count: float) -> np.ndarray:
    """Return a mask of the latest `count` rows. Rows of equal time are never separated, so it may hold more."""
    if not (whole := min(int(np.ceil(count)), len(times))):
        return np.zeros(len(times), bool)
    values = times.to_numpy()
    return values >= np.partition(values, -whole)[-whole]
