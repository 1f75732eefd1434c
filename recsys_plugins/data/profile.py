"""A split in figures, for `recsys data`."""

from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.split import PARTS, STAGES, Split

_MOST_RATING_VALUES = 20


def profile(split: Split) -> dict[str, Any]:
    """Plain values only. The counts of `Summary` stand at the top level."""
    summary = split.info.summary

    def column(name: str) -> pd.Series:
        return pd.concat([rows[name] for rows in split.parts.values()], ignore_index=True)

    pairs = split.histories(*PARTS).matrix(split.item_ids.size).nnz if split.protocol.repeats else summary.interactions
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
        "parts": {part: len(held) for part, held in split.parts.items()},
        "evaluated_users": {stage: split.parts[stage]["user"].nunique() for stage in STAGES},
        "items_without_interactions": len(split.unsold.frame),
        "events": _events(split, column("rating")) if split.info.event_weights and rated else None,
        "spans": {part: _span(split, rows) for part, rows in split.parts.items() if timed and len(rows)},
        "cuts": _cuts(split),
        "ungraded_share": split.info.ungraded_share,
        "repeat_share": _repeat_share(split),
        "tied_share": split.tied_share,
        "notes": split.notes(),
        "features": {"users": _coverage(split.users), "items": _coverage(split.items)},
    }


def _spread(values: pd.Series) -> dict[str, float]:
    return {name: float(values.agg(name)) for name in ("min", "median", "mean", "max")}


def _ratings(ratings: pd.Series) -> dict[str, Any] | None:
    given = ratings.dropna()
    if given.empty:
        return None
    counts = given.value_counts().sort_index()
    listed = {f"{value:g}": int(rows) for value, rows in counts.items()} if len(counts) <= _MOST_RATING_VALUES else {}
    return {**_spread(given), "std": float(given.std(ddof=0)), "unrated": len(ratings) - len(given), "counts": listed}


def _events(split: Split, weights: pd.Series) -> dict[str, int]:
    """The rows of each kind of event, where the ratings are event weights."""
    return {split.rating_text(weight): int(rows) for weight, rows in weights.value_counts().sort_index().items()}


def _first_and_last(times: pd.Series) -> dict[str, Any]:
    ends = {"first": times.min(), "last": times.max()}
    return {name: time.item() if isinstance(time, np.generic) else str(time) for name, time in ends.items()}


def _span(split: Split, rows: pd.DataFrame) -> dict[str, Any]:
    """The first and the last time, as dates where the times are dates in any form."""
    return _first_and_last(split.calendar(rows["timestamp"].agg(["min", "max"])))


def _cuts(split: Split) -> dict[str, Any]:
    """In a split by time: the cuts that were asked for, or else the first time of each held-out part."""
    if not split.protocol.splitter.cuts_by_time:
        return {}
    starts = {f"{stage}_from": _span(split, rows)["first"] for stage in STAGES if len(rows := split.parts[stage])}
    return starts | split.protocol.cuts


def _repeat_share(split: Split) -> float | None:
    """Where repeats are graded: the share of the returning users' test targets that they had before."""
    if not split.protocol.repeats:
        return None
    stage = split.stage("test")
    returning = stage.targets[stage.had.getnnz(axis=1) > 0].nnz
    return stage.targets.multiply(stage.had).nnz / returning if returning else None


def _coverage(table: FeatureTable) -> dict[str, int]:
    """How many users or items have a value for each feature."""
    return {str(name): int(known) for name, known in table.frame.count().items()}
