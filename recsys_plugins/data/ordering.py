"""The order of each user's rows. The order of the file plays no part, unless the protocol asks for it.

Sorting and hashing take several times the memory of their input, so they work on one group of users at a time.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from recsys_plugins.data.protocols import Protocol

_MOST_GROUPS = 16
_SMALLEST_GROUP = 50_000  # rows


def pair_keys(rows: pd.DataFrame) -> np.ndarray:
    """One integer for each row, which two rows share only if they have the same user and item."""
    return rows["user"].to_numpy(np.int64) << 32 | rows["item"].to_numpy()


def user_groups(users: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of the rows of one range of user numbers after another."""
    n_groups = min(len(users) // _SMALLEST_GROUP + 1, _MOST_GROUPS)
    for low, high in pairwise(np.linspace(0, users.max(initial=0) + 1, n_groups + 1).astype(users.dtype)):
        yield np.flatnonzero((users >= low) & (users < high))


def row_order(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    """The positions that put the rows in order: by user, oldest first."""
    users = rows["user"].to_numpy()
    if "timestamp" in rows:
        times = rows["timestamp"].to_numpy()
    else:
        distinct, pair = np.unique(pair_keys(rows), return_inverse=True)
        times = rng.permutation(len(distinct))[pair]
    orders = []
    for group in user_groups(users):
        instants = instant_keys(users[group], times[group])
        order = np.argsort(instants, kind="stable")
        positions = group[order].astype(np.min_scalar_type(len(rows)))
        if protocol.ties == "seeded":
            _order_ties(positions, instants[order], rows, protocol.seed)
        orders.append(positions)
    return np.concatenate(orders)


def instant_keys(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Integers that sort as the pairs of user and time do."""
    return users.astype(np.int64) << 32 | np.unique(times, return_inverse=True)[1]


def _order_ties(positions: np.ndarray, instants: np.ndarray, rows: pd.DataFrame, seed: int) -> None:
    """Rearrange `positions` within each instant by a hash of user, item and seed, which differs between users."""
    same = instants[1:] == instants[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.insert(same, 0, False))
    tied_rows = rows.take(positions[tied])
    keys = [pd.util.hash_array(pd.util.hash_array(pair_keys(tied_rows)) + np.uint64(seed)), instants[tied]]
    if "part" in rows:
        # In a split made elsewhere, held-out rows come after training rows of the same time.
        keys.insert(1, tied_rows["part"].to_numpy())
    if "rating" in rows:
        # Of a pair's rows at one instant, the one that stands for them all has the highest rating.
        keys.insert(0, -tied_rows["rating"].to_numpy())
    positions[tied] = positions[tied][np.lexsort(keys)]


def share_an_instant(rows: pd.DataFrame, others: list[pd.DataFrame]) -> np.ndarray:
    """A mask of the `rows` whose user has a row at the same time in one of the `others`."""
    instants, tied = pd.MultiIndex.from_frame(rows[["user", "timestamp"]]), np.zeros(len(rows), bool)
    n_users = max(own["user"].to_numpy().max(initial=0) for own in (rows, *others)) + 1
    earliest = np.full(n_users, rows["timestamp"].to_numpy().max())
    np.minimum.at(earliest, rows["user"].to_numpy(), rows["timestamp"].to_numpy())
    for other in others:
        users, times = other["user"].to_numpy(), other["timestamp"].to_numpy()
        for group in user_groups(users):
            # Most rows are before all of their user's `rows`, and need not be looked up.
            if len(late := group[times[group] >= earliest[users[group]]]):
                tied |= instants.isin(pd.MultiIndex.from_arrays([users[late], times[late]]))
    return tied


def select_rows(rows: pd.DataFrame, chosen: np.ndarray, consume: bool = False) -> pd.DataFrame:
    """The rows at these positions or under this mask, numbered anew.

    With `consume`, `rows` loses each column as it is copied, so that the table is never held twice.
    """
    columns = {name: (rows.pop(name) if consume else rows[name]).to_numpy()[chosen] for name in list(rows)}
    return pd.DataFrame(columns, copy=False)
