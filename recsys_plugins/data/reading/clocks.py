"""Check the times of all of a dataset's files together: that they are of one kind, and that none is far off."""

from collections import Counter
from typing import TypeAlias

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.reading.times import ZONE_FIX, time_kind, without_zone
from recsys_plugins.data.stray_times import most_strays, stray_times
from recsys_plugins.errors import UserError

# The name of a file, and its events indexed by their row numbers.
FileEvents: TypeAlias = tuple[str, pd.DataFrame]

_ROWS_NAMED = 10


def with_sound_times(
    parts: dict[str, list[FileEvents]], spec: DatasetSpec, dropped: Counter[str]
) -> dict[str, list[pd.DataFrame]]:
    """Make the times of all files comparable, and remove the rows whose times are stray.

    Args:
        parts: The files of each part of the dataset, such as "train".
        spec: The dataset's settings.
        dropped: The counts of dropped rows, to which the stray ones are added.

    Returns:
        The events of each file of each part. Their dates are in UTC, and no longer carry a time zone.
    """
    filled = [(name, events) for files in parts.values() for name, events in files if len(events)]
    if all("timestamp" in events for _, events in filled):
        _require_one_kind(filled)
        for _, events in filled:
            events["timestamp"] = without_zone(events["timestamp"])
        if spec.check_plausibility:
            # Each part is checked alone, because a small test file may well be much later than the training rows.
            return {part: _without_strays(files, dropped) for part, files in parts.items()}
    return {part: [events for _, events in files] for part, files in parts.items()}


def _require_one_kind(files: list[FileEvents]) -> None:
    """Raise a UserError if the files' times cannot be sorted together."""
    examples: dict[str, str] = {}
    for name, events in files:
        times = events["timestamp"]
        examples.setdefault(time_kind(times), f"{name}, row {times.index[0]}: {times.iloc[0]}")
    if len(examples) > 1:
        ways = " and as ".join(f"{kind} ({example})" for kind, example in examples.items())
        all_dates = all(events["timestamp"].dtype.kind == "M" for _, events in files)
        fix = ZONE_FIX if all_dates else "Choose one way."
        raise UserError(f"The dataset's files write times differently: as {ways}. {fix}")


def _without_strays(files: list[FileEvents], dropped: Counter[str]) -> list[pd.DataFrame]:
    """Drop and name a few rows with stray times. Raise a UserError if there are too many to drop unasked."""
    filled = [(name, events) for name, events in files if len(events)]
    columns = [events["timestamp"].to_numpy() for _, events in filled]
    if not filled or not (stray := stray_times(columns[0] if len(columns) == 1 else _joined(columns))).any():
        return [events for _, events in files]
    masks = np.split(stray, np.cumsum([len(times) for times in columns])[:-1])
    named = [
        f"{name}, row {row}: {time}"
        for (name, events), mask in zip(filled, masks, strict=True)
        for row, time in events["timestamp"][mask].head(_ROWS_NAMED).items()
    ]
    count = int(stray.sum())
    rows = "; ".join(named[:_ROWS_NAMED]) + (f"; and {count - _ROWS_NAMED:,} more" if count > _ROWS_NAMED else "")
    if count > 2 * most_strays(len(stray)):
        raise UserError(
            f"{count:,} of {len(stray):,} rows have a time many years away from all the others: {rows}. Correct them, "
            "or drop them with --set dataset.filters.COLUMN.min=TIME or .max=TIME. If the times are right, use "
            "--set dataset.check_plausibility=false."
        )
    logger.info(
        f"Dropped {count:,} {'row' if count == 1 else 'rows'} with a time far outside all the others: {rows}. "
        "To keep such rows: --set dataset.check_plausibility=false"
    )
    dropped["time far outside all the others"] += count
    return [events[~mask] for (_, events), mask in zip(filled, masks, strict=True)]


def _joined(columns: list[np.ndarray]) -> np.ndarray:
    """Join several files' times. Dates are cut to seconds, since a stray one may not fit in a finer unit."""
    return np.concatenate([times.astype("datetime64[s]") if times.dtype.kind == "M" else times for times in columns])
