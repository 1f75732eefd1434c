"""The cuts of a split by time."""

import numpy as np
import pandas as pd

from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.errors import UserError


def reached(times: pd.Series, protocol: Protocol, key: str) -> np.ndarray:
    """A mask of the `times` that are at or after the protocol's cut `key`, such as "test_from"."""
    cut, dates = getattr(protocol, key), as_dates(times)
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
            f"protocol.{key}={getattr(protocol, key)} leaves no rows {'before' if later.all() else 'after'} it. "
            f"The times run from {times.min()} to {times.max()}."
        )
    return later


def period_starts(times: pd.Series, protocol: Protocol, with_test: bool) -> tuple[np.ndarray, np.ndarray]:
    """Two masks: the rows from the start of validation on, and those from the start of test on."""
    n_test = len(times) * protocol.test_fraction * with_test
    if protocol.test_from is None:
        test = _latest(times, n_test)
    else:
        test = reached(times, protocol, "test_from")
        n_test = int(test.sum())
    if protocol.valid_from is None:
        return _latest(times, n_test + len(times) * protocol.valid_fraction), test
    return reached(times, protocol, "valid_from"), test


def _latest(times: pd.Series, count: float) -> np.ndarray:
    """A mask of the latest `count` rows, and of all others at their times: no cut runs through an instant."""
    if not (whole := min(int(np.ceil(count)), len(times))):
        return np.zeros(len(times), bool)
    values = times.to_numpy()
    return values >= np.partition(values, -whole)[-whole]
