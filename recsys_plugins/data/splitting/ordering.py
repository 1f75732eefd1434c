"""The order of each user's rows. The order of the file plays no part, unless the protocol asks for it."""

import numpy as np
import pandas as pd

from recsys_plugins.data.protocols import Protocol


def pair_keys(rows: pd.DataFrame) -> np.ndarray:
    """One integer for each row, which two rows share only if they have the same user and item."""
    return rows["user"].to_numpy(np.int64) << 32 | rows["item"].to_numpy()


def in_order(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator) -> pd.DataFrame:
    """The rows by user, oldest first."""
    if "timestamp" in rows:
        within_user = pd.factorize(rows["timestamp"], sort=True)[0]
    else:
        pair, distinct = pd.factorize(pair_keys(rows), sort=True)
        within_user = rng.permutation(len(distinct))[pair]
    instants = rows["user"].to_numpy(np.int64) << 32 | within_user
    order = np.argsort(instants, kind="stable")
    if protocol.ties == "seeded":
        _order_ties(order, instants[order], rows, protocol.seed)
    return rows.take(order).reset_index(drop=True)


def _order_ties(order: np.ndarray, instants: np.ndarray, rows: pd.DataFrame, seed: int) -> None:
    """Rearrange `order` within each instant by a hash of user, item and seed, so that it differs between users."""
    same = instants[1:] == instants[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.insert(same, 0, False))
    tied_rows = rows.take(order[tied])
    keys = [pd.util.hash_array(pd.util.hash_array(pair_keys(tied_rows)) + np.uint64(seed)), instants[tied]]
    if "part" in rows:
        # In a split made elsewhere, held-out rows come after training rows of the same time.
        keys.insert(1, tied_rows["part"].to_numpy())
    if "rating" in rows:
        # Of a pair's rows at one instant, the one that stands for them all has the highest rating.
        keys.insert(0, -tied_rows["rating"].to_numpy())
    order[tied] = order[tied][np.lexsort(keys)]
