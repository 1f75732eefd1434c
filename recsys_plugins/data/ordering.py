"""Put each user's rows in order. The order of the file is ignored, unless `protocol.ties=file` asks for it.

Sorting and hashing take several times the memory of their input, so they work on one group of users at a time.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

_LOWER_HALF = 2**32 - 1
_MOST_GROUPS = 16
_SMALLEST_GROUP = 50_000  # rows


def pair_keys(rows: pd.DataFrame) -> np.ndarray:
    """Return an integer for each row, which two rows share only if they have the same user and item."""
    return rows["user"].to_numpy(np.int64) << 32 | rows["item"].to_numpy()


def user_groups(users: np.ndarray) -> Iterator[np.ndarray]:
    """Divide the user numbers into a few ranges, and yield the positions of the rows in each range."""
    n_groups = min(len(users) // _SMALLEST_GROUP + 1, _MOST_GROUPS)
    limits = np.linspace(0, users.max(initial=0) + 1, n_groups + 1).astype(users.dtype)
    if (users[1:] >= users[:-1]).all():
        yield from (np.arange(start, end) for start, end in pairwise(np.searchsorted(users, limits)))
    else:
        yield from (np.flatnonzero((users >= low) & (users < high)) for low, high in pairwise(limits))


def row_order(rows: pd.DataFrame, ties: str, seed: int, rng: np.random.Generator) -> np.ndarray:
    """Return the positions that sort the rows by user, oldest first.

    Args:
        rows: Numbered rows. Without a `timestamp` column, each user's items are put in a random order.
        ties: "seeded" to order rows of equal time by a hash, or "file" to leave them in the order of `rows`.
        seed: The seed of that hash.
        rng: The source of the random order.
    """
    users = rows["user"].to_numpy()
    if "timestamp" in rows:
        times = rows["timestamp"].to_numpy()
    else:
        distinct, pair = np.unique(pair_keys(rows), return_inverse=True)
        times = rng.permutation(len(distinct))[pair]
    orders = []
    for group in user_groups(users):
        instants = instant_keys(users[group], times[group])
        order = order_of_instants(instants)
        positions = group[order].astype(np.min_scalar_type(len(rows)))
        if ties == "seeded":
            _order_ties(positions, instants[order], rows, seed)
        orders.append(positions)
    return np.concatenate(orders)


def instant_keys(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return an integer for each row that sorts by user and then by time."""
    whole = times.view(np.int64) if times.dtype.kind == "M" else times
    if len(times) and whole.dtype.kind == "i" and int(whole.max()) - int(whole.min()) <= _LOWER_HALF:
        return users.astype(np.int64) << 32 | np.subtract(whole, whole.min(), dtype=np.int64)
    return users.astype(np.int64) << 32 | np.unique(times, return_inverse=True)[1]


def order_of_instants(instants: np.ndarray) -> np.ndarray:
    """Return the positions that sort the result of `instant_keys`. Equal keys keep their order."""
    # NumPy sorts values several times faster than it finds their order. So the keys are sorted by time and then by
    # user, each time with the position packed into the lower half.
    places = np.arange(len(instants))
    by_time = np.sort((instants << 32 | places).view(np.uint64)).view(np.int64) & _LOWER_HALF
    return by_time[np.sort(instants[by_time] & ~_LOWER_HALF | places) & _LOWER_HALF]


def _order_ties(positions: np.ndarray, instants: np.ndarray, rows: pd.DataFrame, seed: int) -> None:
    """Sort the `positions` of a user's rows of equal time, in place, by a hash of the user, the item and the seed."""
    same = instants[1:] == instants[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.insert(same, 0, False))
    tied_rows = rows.take(positions[tied])
    keys = [pd.util.hash_array(pd.util.hash_array(pair_keys(tied_rows)) + np.uint64(seed)), instants[tied]]
    if "part" in rows:
        # In a split that the user supplied, held-out rows come after training rows of the same time.
        keys.insert(1, tied_rows["part"].to_numpy())
    if "target" in rows:
        keys.insert(0, tied_rows["target"].to_numpy())
    if "rating" in rows:
        # Only the first of a pair's rows is kept later, so the one with the highest rating goes first.
        keys.insert(0, -tied_rows["rating"].to_numpy())
    positions[tied] = positions[tied][np.lexsort(keys)]


def share_an_instant(rows: pd.DataFrame, others: list[pd.DataFrame]) -> np.ndarray:
    """Return a mask of the `rows` whose user has a row at the same time in one of the `others`."""
    instants, tied = pd.MultiIndex.from_frame(rows[["user", "timestamp"]]), np.zeros(len(rows), bool)
    n_users = max(part["user"].to_numpy().max(initial=0) for part in (rows, *others)) + 1
    earliest = np.full(n_users, rows["timestamp"].to_numpy().max())
    np.minimum.at(earliest, rows["user"].to_numpy(), rows["timestamp"].to_numpy())
    for other in others:
        users, times = other["user"].to_numpy(), other["timestamp"].to_numpy()
        for group in user_groups(users):
            # A row that is older than all of its user's `rows` cannot tie with one, so most rows are skipped.
            if len(late := group[times[group] >= earliest[users[group]]]):
                tied |= instants.isin(pd.MultiIndex.from_arrays([users[late], times[late]]))
    return tied


def select_rows(rows: pd.DataFrame, chosen: np.ndarray | slice, consume: bool = False) -> pd.DataFrame:
    """Return the rows that `chosen` selects, by position or as a mask, with a new index.

    With `consume`, `rows` loses each column as it is copied, so that the table is never held twice.
    """
    columns = {name: (rows.pop(name) if consume else rows[name]).to_numpy()[chosen] for name in list(rows)}
    return pd.DataFrame(columns, copy=False)
