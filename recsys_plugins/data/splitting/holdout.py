"""Which part each row goes to. Rows come sorted by user, oldest first, one for each pair."""

import numpy as np
import pandas as pd

from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import PARTS
from recsys_plugins.errors import UserError

TRAIN, UNUSED, KNOWN, VALID, TEST = range(len(PARTS))


def assign_parts(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    if "part" not in rows:
        return _hold_out(rows, protocol, rng, with_test=True)
    if protocol.split in ("cold-users", "cold-items"):
        raise UserError(f"Protocol {protocol.name} makes its own test set. Remove 'test' from the dataset.")
    parts = rows["part"].to_numpy().copy()
    if VALID not in parts:
        parts[parts == TRAIN] = _hold_out(rows[parts == TRAIN], protocol, rng, with_test=False)
    return parts


def _hold_out(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator, with_test: bool) -> np.ndarray:
    users = rows["user"].to_numpy()
    match protocol.split:
        case "leave-one-out" | "random":
            return _per_user(rows, protocol, rng, with_test)
        case "time":
            return _by_time(rows, protocol, with_test)
        case "cold-items":
            return _draw_whole(rows["item"].to_numpy(), protocol, rng)
        case "cold-users":
            parts, after = _draw_whole(users, protocol, rng), _rows_after(users)
            earlier = np.where(after <= protocol.known_items, KNOWN, UNUSED)
            return np.where((parts == TRAIN) | (after == 0), parts, earlier)


def _per_user(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator, with_test: bool) -> np.ndarray:
    users = rows["user"].to_numpy()
    counts, after = np.bincount(users)[users], _rows_after(users)
    if protocol.split == "random":
        after[np.argsort(users + rng.random(len(users)), kind="stable")] = after.copy()
    elif protocol.hold_out == "highest-rated":
        if "rating" not in rows:
            raise UserError("protocol.hold_out=highest-rated needs ratings, and this data has none.")
        after[np.lexsort((rows["rating"].fillna(-np.inf), users))] = after.copy()

    def held(fraction: float) -> np.ndarray | int:
        # The nudge keeps 0.29 * 100 from rounding down to 28.
        return np.maximum((counts * fraction + 1e-9).astype(int), 1) if protocol.split == "random" else 1

    # Every user keeps a row to train on, and test is served before validation.
    n_test = np.minimum(held(protocol.test_fraction), counts - 1) * with_test
    n_held = np.minimum(n_test + held(protocol.valid_fraction), counts - 1)
    return np.select([after < n_test, after < n_held], [TEST, VALID], TRAIN)


def _by_time(rows: pd.DataFrame, protocol: Protocol, with_test: bool) -> np.ndarray:
    if "timestamp" not in rows:
        raise UserError(
            f"Protocol {protocol.name} needs times. Name their column with --set dataset.columns.time=NAME, "
            "or use --protocol loo."
        )
    # Rows of one instant share a rank, so no cut runs through them.
    later = len(rows) - rows["timestamp"].rank(method="max").to_numpy()
    n_test = len(rows) * protocol.test_fraction * with_test
    return np.select([later < n_test, later < n_test + len(rows) * protocol.valid_fraction], [TEST, VALID], TRAIN)


def _draw_whole(numbers: np.ndarray, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    """Send all rows of a user or item to the same part."""
    count = numbers.max()
    n_test, n_valid = (max(round(count * f), 1) for f in (protocol.test_fraction, protocol.valid_fraction))
    place = rng.permutation(count)[numbers - 1]
    return np.select([place < n_test, place < n_test + n_valid], [TEST, VALID], TRAIN)


def _rows_after(users: np.ndarray) -> np.ndarray:
    """How many rows of the same user follow each row."""
    return np.cumsum(np.bincount(users))[users] - np.arange(len(users)) - 1
