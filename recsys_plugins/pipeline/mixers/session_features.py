"""The features that a boosted mix adds when it predicts the next click of a session.

They count clicks and never read a session's times, so a request without times gets the list that was evaluated.
"""

from collections.abc import Iterator

import numpy as np

from recsys_plugins.pipeline.mixers.context import Context

# Only this many of a session's latest clicks are read, which bounds the cost of a bot's session.
_CLICKS_READ = 30
# A candidate is compared with this many of the session's latest distinct items.
_ITEMS_COMPARED = 6
# This is added to an item's count wherever that is a divisor, so that a single pair does not look like a rule.
_PRIOR_CLICKS = 3


def session_features(context: Context, rows: np.ndarray, items: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the values of each feature, for candidates that are given by their rows and items."""
    history, statistics = context.query.history, context.statistics
    # Column 0 holds the latest click. A single request gets no more columns than it needs.
    clicks = history.latest(int(np.clip(history.lengths.max(initial=0), 2, _CLICKS_READ)))[:, ::-1]
    # This marks the latest click on each distinct item.
    is_latest = (clicks > 0) & ~np.tril(clicks[:, :, None] == clicks[:, None, :], -1).any(axis=2)
    n_clicks, n_distinct = np.count_nonzero(clicks, axis=1), is_latest.sum(axis=1)
    yield "session: clicks", n_clicks[rows]
    yield "session: share of repeats", (1 - n_distinct / np.maximum(n_clicks, 1))[rows]
    yield "session: clicks on its last item", (clicks == clicks[:, :1]).sum(axis=1)[rows]
    yield "session: popularity of its last item", statistics.popularity[clicks[:, 0]][rows]
    for name, values in statistics.click_features.items():
        yield f"item: {name}", values[items]
    yield from _own_clicks(clicks[rows] == items[:, None], rows, clicks)

    distinct = np.zeros((len(clicks), max(n_distinct.max(initial=0), _ITEMS_COMPARED)), np.int64)
    distinct[np.nonzero(is_latest)[0], is_latest.cumsum(axis=1)[is_latest] - 1] = clicks[is_latest]
    yield from _covisits(context, distinct[:, :_ITEMS_COMPARED].T[:, rows], items)


def _own_clicks(matches: np.ndarray, rows: np.ndarray, clicks: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield how often and where the session clicked the candidate. `matches` marks those clicks, the latest first."""
    seen = np.flatnonzero(matches.any(axis=1))
    size, matches, clicks = len(matches), matches[seen], clicks[rows[seen]]
    clicks_since_first = (matches * np.arange(clicks.shape[1])).max(axis=1)
    features = {
        "clicks in the session": matches.sum(axis=1),
        "place from the session's end": matches.argmax(axis=1) + 1,
        "place from the session's start": np.count_nonzero(clicks, axis=1) - clicks_since_first,
        "clicks right after the last item": (matches[:, :-1] & (clicks[:, 1:] == clicks[:, :1])).sum(axis=1),
    }
    for name, values in features.items():
        yield f"own: {name}", np.bincount(seen, values, size)


def _covisits(context: Context, recent: np.ndarray, items: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield how often finished sessions had the candidate near this session's items.

    `recent` holds those items for each candidate, the latest first, padded with 0. Shape (places, candidates).
    """
    statistics, (places, candidates) = context.statistics, np.nonzero(recent)
    earlier, later = recent[places, candidates], items[candidates]
    found, counts = statistics.covisits.look_up(earlier, later)
    places, candidates, earlier, later = places[found], candidates[found], earlier[found], later[found]
    others = (earlier != later) / np.count_nonzero(recent, axis=0)[candidates]
    divisors = statistics.counts[earlier] + _PRIOR_CLICKS
    shares = {name: values / divisors for name, values in counts.items()}
    shares["together, of its own clicks"] = counts["together"] / (statistics.counts[later] + _PRIOR_CLICKS)
    for name, values in shares.items():
        by_place = np.zeros(recent.shape, np.float32)
        by_place[places, candidates] = values
        yield f"with the last item: {name}", by_place[0]
        yield f"with the item before: {name}", by_place[1]
        yield f"with the session's items: {name}", np.bincount(candidates, values * others, len(items))
    yield "with the session's items: share ever together", np.bincount(candidates, others, len(items))
