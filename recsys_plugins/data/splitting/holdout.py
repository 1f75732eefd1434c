"""Which part each row goes to. Rows come sorted by user, oldest first, and with a `basket` number if it counts."""

import numpy as np
import pandas as pd

from recsys_plugins.data.ordering import user_groups
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.split import PARTS
from recsys_plugins.data.splitting.periods import period_starts
from recsys_plugins.errors import UserError

TRAIN, UNUSED, KNOWN, VALID, TEST = np.arange(len(PARTS), dtype=np.int8)


def assign_parts(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    if "part" not in rows:
        return _hold_out(rows, protocol, rng, with_test=True)
    if protocol.split in ("cold-users", "cold-items"):
        raise UserError(f"Protocol {protocol.name} makes its own test set. Remove 'test' from the dataset.")
    parts = rows["part"].to_numpy().copy()
    for key in protocol.cuts:
        if key == "test_from" or (key == "valid_from" and VALID in parts):
            raise UserError(f"The dataset has a file for that part of the split. Remove protocol.{key}, or the file.")
    if VALID not in parts:
        parts[parts == TRAIN] = _hold_out(rows[parts == TRAIN], protocol, rng, with_test=False)
    return parts


def _hold_out(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator, with_test: bool) -> np.ndarray:
    users = rows["user"].to_numpy()
    match protocol.split:
        case "leave-one-out" | "random":
            return _per_user(rows, protocol, rng, with_test)
        case "time":
            held, test = period_starts(rows["timestamp"], protocol, with_test)
            return np.select([test, held], [TEST, VALID], TRAIN)
        case "cold-items":
            return _draw_whole(rows["item"].to_numpy(), protocol, rng)
        case "cold-users":
            parts, last = _draw_whole(users, protocol, rng), _steps(rows)[1] == 0
            n_last = np.bincount(users, last)[users]
            earlier = np.where(_steps(rows[["user"]])[1] < n_last + protocol.known_items, KNOWN, UNUSED)
            return np.where((parts == TRAIN) | last, parts, earlier)


def _per_user(rows: pd.DataFrame, protocol: Protocol, rng: np.random.Generator, with_test: bool) -> np.ndarray:
    users = rows["user"].to_numpy()
    counts, after = _steps(rows)
    if protocol.split == "random":
        for group in user_groups(users):
            after[group[np.argsort(users[group] + rng.random(len(group)), kind="stable")]] = after[group]
    elif protocol.hold_out == "highest-rated":
        if "rating" not in rows:
            raise UserError("protocol.hold_out=highest-rated needs ratings, and this data has none.")
        after[np.lexsort((rows["rating"].fillna(-np.inf), users))] = after.copy()

    def held(fraction: float) -> np.ndarray | int:
        # The nudge keeps 0.29 * 100 from rounding down to 28.
        return np.maximum((counts * fraction + 1e-9).astype(np.int32), 1) if protocol.split == "random" else 1

    # Every user keeps a row to train on, and test is served before validation.
    n_test = np.minimum(held(protocol.test_fraction), counts - 1) * with_test
    n_held = np.minimum(n_test + held(protocol.valid_fraction), counts - 1)
    return np.select([after < n_test, after < n_held], [TEST, VALID], TRAIN)


def _draw_whole(numbers: np.ndarray, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    """Send all rows of a user or item to the same part."""
    count = numbers.max()
    n_test, n_valid = (max(round(count * f), 1) for f in (protocol.test_fraction, protocol.valid_fraction))
    place = rng.permutation(count)[numbers - 1]
    return np.select([place < n_test, place < n_test + n_valid], [TEST, VALID], TRAIN)


def _steps(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many steps its user has, and how many follow it. A step is a basket, or else a row."""
    users = rows["user"].to_numpy()
    starts = np.diff(rows["basket"], prepend=-1) > 0 if "basket" in rows else np.ones(len(rows), bool)
    counts = np.bincount(users[starts]).astype(np.int32)
    return counts[users], np.cumsum(counts, dtype=np.int32)[users] - np.cumsum(starts, dtype=np.int32)
