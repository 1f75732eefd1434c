"""Count the pairs of items that occur near each other in a history.

Only events within a window of each other form a pair, so the work grows linearly even with a bot's endless history.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from recsys_plugins.core.histories import Histories


def recency_weights(histories: Histories, half_life: float) -> np.ndarray:
    """Give newer events more weight. Age is measured in events, so the unit and the span of the times do not matter.

    Args:
        histories: The events of all users.
        half_life: An event counts half when this share of all events came later.

    Returns:
        float32 of shape (events,), with a mean of 1. Without times, every weight is 1.
    """
    if histories.times is None:
        return np.ones(len(histories.items), np.float32)
    _, places, counts = np.unique(histories.times, return_inverse=True, return_counts=True)
    weights = (0.5 ** ((1 - counts.cumsum() / len(places)) / half_life))[places]
    return (weights / weights.mean()).astype(np.float32)


def count_followers(
    histories: Histories, n_items: int, event_weights: np.ndarray, distance_weights: Iterable[float]
) -> sparse.csr_matrix:
    """Count how often each item comes soon after each other item, or after itself.

    Args:
        histories: The events of all users.
        n_items: The highest item number plus one.
        event_weights: What a pair counts, by its earlier event. Shape (events,).
        distance_weights: The factors for pairs that are 1, 2, 3 and so on events apart. Other pairs do not count.

    Returns:
        A float32 matrix of earlier items by later items.
    """
    counts, items = sparse.csr_matrix((n_items, n_items), dtype=np.float32), histories.items
    earlier, ends = np.arange(len(items)), np.repeat(histories.offsets[1:], histories.lengths)
    for distance, factor in enumerate(distance_weights, 1):
        earlier = earlier[earlier + distance < ends[earlier]]
        pairs = items[earlier], items[earlier + distance]
        counts += sparse.csr_matrix((event_weights[earlier] * np.float32(factor), pairs), counts.shape)
    return counts


def count_together(histories: Histories, n_items: int, event_weights: np.ndarray, window: int) -> sparse.csr_matrix:
    """Count the histories that hold both items of a pair. A history of n distinct items counts 1 / sqrt(n).

    Args:
        histories: The events of all users.
        n_items: The highest item number plus one.
        event_weights: What a pair counts, by the first event with either item. Shape (events,).
        window: Two items form a pair only if fewer than this many new items came between their first events.

    Returns:
        A symmetric float32 matrix of items by items, with an empty diagonal.
    """
    firsts = np.sort(np.unique(histories.owners * n_items + histories.items, return_index=True)[1])
    distinct = histories.regrouped(np.searchsorted(firsts, histories.offsets), firsts)
    weights = event_weights[firsts] / np.sqrt(distinct.lengths, dtype=np.float32)[distinct.owners]
    counts = count_followers(distinct, n_items, weights, np.ones(window))
    return counts + counts.T
