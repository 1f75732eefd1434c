"""Find the exact best items for many users' vectors, by multiplying them with one tile of the items at a time.

The items with the longest vectors come first. A dot product is at most the product of the two lengths, so a user's
search ends once the remaining vectors are too short to enter the list.
"""

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import NO_KEY, lists_of_keys, ranking_keys, scores_of_keys
from recsys_plugins.pipeline.filters import Eligible

TILE_ITEMS = 4096
_ROUNDING_MARGIN = 1.001
_LOWEST = np.finfo(np.float32).min


def vector_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the length of each row, as float64."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


def best_in_tiles(
    queries: np.ndarray, vectors: np.ndarray, lengths: np.ndarray, by_length: np.ndarray, k: int, eligible: Eligible
) -> Lists:
    """Return what `eligible.best(queries @ vectors.T, k)` does, without holding all those scores.

    Args:
        queries: The users' vectors, as finite float32 of shape (rows, dimensions).
        vectors: The items' vectors, as finite float32 of shape (item numbers, dimensions).
        lengths: The length of each item's vector.
        by_length: All item numbers except the padding item, the longest vector first.
        k: The length of the lists.
        eligible: The items that may be listed. Its mask must be the same for all rows.
    """
    order = by_length if eligible.allowed is None else by_length[eligible.allowed[by_length]]
    positions = np.full(len(vectors), -1)
    positions[order] = np.arange(len(order))
    hidden_rows = eligible.hidden.owners
    hidden_tiles, hidden_columns = np.divmod(positions[eligible.hidden.indices], TILE_ITEMS)

    keys, reach = np.full((len(queries), k), NO_KEY), _ROUNDING_MARGIN * vector_lengths(queries)
    floors = np.full(len(queries), _LOWEST)  # A lower score than its row's floor cannot enter the list.
    for tile, start in enumerate(range(0, len(order), TILE_ITEMS)):
        items = order[start : start + TILE_ITEMS]
        searching = reach * lengths[items[0]] >= floors
        if not len(rows := np.flatnonzero(searching)):
            break
        scores = queries[rows] @ vectors[items].T
        hidden = (hidden_tiles == tile) & searching[hidden_rows]
        scores[np.searchsorted(rows, hidden_rows[hidden]), hidden_columns[hidden]] = -np.inf
        if tile == 0 and len(items) > k:
            floors = np.maximum(np.partition(scores, -k, axis=1)[:, -k], _LOWEST)
        cells = np.flatnonzero(scores >= floors[rows, None])
        new_keys = ranking_keys(items[cells % len(items)], scores.take(cells))
        keys[rows] = _merged(keys[rows], cells // len(items), new_keys)
        floors = np.maximum(scores_of_keys(keys[:, 0]), floors)
    return lists_of_keys(keys)


def _merged(keys: np.ndarray, rows: np.ndarray, new_keys: np.ndarray) -> np.ndarray:
    """Add each new key to its row, and keep as many of the highest as before, the lowest first. `rows` is sorted."""
    places = np.arange(len(rows)) - np.searchsorted(rows, np.arange(len(keys)))[rows]
    added = np.full((len(keys), places.max(initial=0) + 1), NO_KEY)
    added[rows, places] = new_keys
    return np.partition(np.hstack([keys, added]), added.shape[1], axis=1)[:, added.shape[1] :]
