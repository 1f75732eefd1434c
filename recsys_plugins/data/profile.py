"""Compute the statistics of a split that `recsys data` and the report show."""

from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.data.stage import STAGES

_MOST_RATING_VALUES = 20


def profile(split: Split) -> dict[str, Any]:
    """Return the statistics of a split as values that JSON can hold. `recsys data --json` prints them."""
    summary = split.info.summary

    def column(name: str) -> pd.Series:
        tables = [split.rows(*PARTS)] if split.protocol.target_events else split.parts.values()
        return pd.concat([rows[name] for rows in tables], ignore_index=True)

    every_event = split.protocol.keeps_every_event
    pairs = split.histories(*PARTS).matrix(split.item_ids.size).nnz if every_event else summary.interactions
    rated, timed = (name in split.parts["train"] for name in ("rating", "timestamp"))
    ends = column("timestamp").agg(["min", "max"]).to_frame() if timed else None
    return {
        "dataset": split.info.dataset,
        "protocol": split.describe(),
        **summary.model_dump(),
        "sparsity": 1 - pairs / (summary.users * summary.items),
        "per_user": _spread(column("user").value_counts()),
        "per_item": _spread(column("item").value_counts()),
        "ratings": _ratings(column("rating")) if rated else None,
        "times": None if ends is None else _first_and_last(ends["timestamp"]),
        "span": None if ends is None else _span(split, ends),
        "sessions": split.grades_clicks,
        "parts": _part_sizes(split),
        "evaluated_users": {stage: _evaluated_users(split, stage) for stage in STAGES},
        "items_without_interactions": len(split.unsold.frame),
        "events": _event_counts(split, column("rating")) if split.info.event_weights and rated else None,
        "spans": {part: _span(split, rows) for part, rows in split.parts.items() if timed and len(rows)},
        "cuts": _cuts(split),
        "ungraded_share": split.info.ungraded_share,
        "repeat_share": repeat_share(split),
        "tied_share": split.tied_share,
        "notes": split.notes(),
        "features": {"users": split.users.frame.count().to_dict(), "items": split.items.frame.count().to_dict()},
    }


def _part_sizes(split: Split) -> dict[str, int]:
    """Count the rows of each part. Under next-click, held-out clicks that are not graded are counted apart."""
    sizes = {part: len(rows) for part, rows in split.parts.items()}
    if not split.grades_clicks:
        return sizes
    graded = {stage: len(split.graded(stage)) for stage in STAGES}
    return sizes | graded | {"history only": sum(sizes[stage] - graded[stage] for stage in STAGES)}


def _evaluated_users(split: Split, stage: str) -> int:
    """Count the users, or the sessions, that have a target."""
    return split.graded(stage)["session_id" if split.grades_clicks else "user"].nunique()


def _spread(values: pd.Series) -> dict[str, float]:
    """Return the minimum, median, mean and maximum of the values."""
    return {name: float(values.agg(name)) for name in ("min", "median", "mean", "max")}


def _ratings(ratings: pd.Series) -> dict[str, Any] | None:
    """Return the distribution of the ratings, or None if all are missing."""
    given = ratings.dropna()
    if given.empty:
        return None
    counts = given.value_counts().sort_index()
    listed = {f"{value:g}": int(rows) for value, rows in counts.items()} if len(counts) <= _MOST_RATING_VALUES else {}
    return {**_spread(given), "std": float(given.std(ddof=0)), "unrated": len(ratings) - len(given), "counts": listed}


def _event_counts(split: Split, weights: pd.Series) -> dict[str, int]:
    """Count the rows of each kind of event, in a split whose ratings are the weights of events."""
    return {split.rating_text(weight): int(rows) for weight, rows in weights.value_counts().sort_index().items()}


def _first_and_last(times: pd.Series) -> dict[str, Any]:
    """Return the earliest and the latest of the times, as numbers or as text."""
    ends = {"first": times.min(), "last": times.max()}
    return {name: time.item() if isinstance(time, np.generic) else str(time) for name, time in ends.items()}


def _span(split: Split, rows: pd.DataFrame) -> dict[str, Any]:
    """Return the earliest and the latest time of the rows, as dates if the split's times stand for dates."""
    return _first_and_last(split.calendar(rows["timestamp"].agg(["min", "max"])))


def _cuts(split: Split) -> dict[str, Any]:
    """Return the times at which a split by time was cut. Other kinds of split have none.

    Where the user set no cut, the first time of the held-out part is given.
    """
    if not split.protocol.splitter.cuts_by_time:
        return {}
    starts = {f"{stage}_from": _span(split, rows)["first"] for stage in STAGES if len(rows := split.parts[stage])}
    return starts | split.protocol.cuts


def repeat_share(split: Split) -> float | None:
    """Return the share of test targets that their user had before, among users who have a history.

    The result is None unless the protocol allows repeats.
    """
    if not split.protocol.repeats:
        return None
    stage = split.stage("test")
    returning = stage.targets[stage.had.getnnz(axis=1) > 0].nnz
    return stage.targets.multiply(stage.had).nnz / returning if returning else None
