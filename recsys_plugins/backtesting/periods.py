"""Cuts a dataset's time into successive test periods of equal length."""

from itertools import pairwise
from math import floor, log10
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.splitters.by_time import reached
from recsys_plugins.data.splitters.settings import CUTS
from recsys_plugins.errors import UserError

MAX_PERIODS = 100
# Periods of the default length leave at least this share of the rows for the earliest one to train on.
_LEAST_TRAINING = 0.25
# Cuts between dates fall on the longest of these that fits into a period: a day, an hour, a minute or a second.
_ROUND_SECONDS = (86_400, 3_600, 60, 1)
_EPOCH, _SECOND = pd.Timestamp(0).as_unit("s"), pd.Timedelta(1, "s").as_unit("s")


def period_settings(data: Data, protocol: Protocol, count: int) -> list[dict[str, Any]]:
    """Return the settings that move a split by time to each of several successive periods.

    The last period runs from `protocol.test_from` to `protocol.test_until`. By default, it ends with the data and holds
    about `protocol.test_fraction` of the rows. The others are as long, and each is validated on the one before it.

    Args:
        data: The dataset, as `load_data` returns it.
        protocol: A protocol that cuts by time.
        count: The number of periods.

    Returns:
        For each period, the earliest first, the values of `protocol.valid_from`, `protocol.test_from` and
        `protocol.test_until` under those keys.

    Raises:
        UserError: If the data cannot be cut by time, or if a period would have no rows.
    """
    _require_cuttable(data, protocol, count)
    original = data.events["timestamp"]
    dates = as_dates(original)
    in_dates = dates is not None and all(isinstance(cut, str) for cut in protocol.cuts.values())
    is_past_cut = {key: reached(original, protocol, key) for key in protocol.cuts}
    times = ((dates - _EPOCH) / _SECOND if in_dates and dates is not None else original).to_numpy(float)
    times = np.sort(times[~is_past_cut["test_until"]] if "test_until" in is_past_cut else times)
    given = {key: (pd.Timestamp(cut) - _EPOCH) / _SECOND if in_dates else cut for key, cut in protocol.cuts.items()}

    # Times may be whole days, so the last one counts as lasting for the shortest gap between two of them.
    gaps = np.diff(times)
    end = given.get("test_until", times[-1] + (gaps[gaps > 0].min() if gaps.any() else 1))
    start, trained = np.quantile(times, [1 - protocol.test_fraction, _LEAST_TRAINING], method="higher")
    length = end - given["test_from"] if "test_from" in given else min(end - start, (end - trained) / (count + 1))
    if in_dates:
        step: float = next((seconds for seconds in _ROUND_SECONDS if seconds <= length), 1)
    else:
        step = max(10.0 ** floor(log10(length) - 1), 1 if original.dtype.kind in "iu" else 0)
    end = given.get("test_until", (floor(times[-1] / step) + 1) * step)
    length = end - given["test_from"] if "test_from" in given else max(floor(length / step), 1) * step

    positions = end - length * np.arange(count + 1, -1, -1)
    cuts = [_as_setting(position, in_dates) for position in positions]
    sizes = np.diff(np.searchsorted(times, positions), prepend=0)
    spans = [f"before {cuts[0]}", *(f"from {first} to {last}" for first, last in pairwise(cuts))]
    if not sizes.all():
        raise UserError(
            f"{data.name} has no rows {spans[sizes.argmin()]}, so it cannot be cut into {count} periods of that length "
            "after one for validation. Ask for fewer --periods, or give the last period with --set "
            "protocol.test_from=TIME --set protocol.test_until=TIME. The others are then as long."
        )
    return [{f"protocol.{key}": cut for key, cut in zip(CUTS, cuts[first:], strict=False)} for first in range(count)]


def _require_cuttable(data: Data, protocol: Protocol, count: int) -> None:
    if not 1 <= count <= MAX_PERIODS:
        raise UserError(f"--periods must be from 1 to {MAX_PERIODS}.")
    if not protocol.splitter.cuts_by_time:
        raise UserError(f"A backtest needs a split by time, and {protocol.name} is none. Use time or next-click.")
    if protocol.valid_from is not None:
        raise UserError("In a backtest, each period is validated on the one before it. Remove protocol.valid_from.")
    if "part" in data.events:
        raise UserError("A backtest makes its own test sets. Remove 'test' from the dataset.")
    if "timestamp" not in data.events or data.times_are_positions or data.events.empty:
        raise UserError(
            f"A backtest needs times, and {data.name} has none. Name their column with --set dataset.columns.time=NAME."
        )


def _as_setting(position: float, is_date: bool) -> str | int | float:
    """Return a cut as a user would write it. The position of a date is in seconds since 1970."""
    if is_date:
        return (_EPOCH + round(position) * _SECOND).isoformat().removesuffix("T00:00:00")
    return int(position) if position.is_integer() else float(f"{position:.15g}")
