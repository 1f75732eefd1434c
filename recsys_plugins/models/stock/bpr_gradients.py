"""BPR's loss and gradients in one compiled pass over a batch."""

import numba
import numpy as np

_GAMMA = 1e-10  # RecBole's BPRLoss adds this inside its logarithm


def distinct(numbers: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """The distinct numbers in ascending order. `slots`, which has an entry for every number, gets their places."""
    marked = np.zeros(len(slots), bool)
    marked[numbers] = True
    rows = np.flatnonzero(marked)
    slots[rows] = np.arange(len(rows))
    return rows


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def accumulate(
    user_table: np.ndarray,
    item_table: np.ndarray,
    users: np.ndarray,
    chosen: np.ndarray,
    others: np.ndarray,
    user_slots: np.ndarray,
    item_slots: np.ndarray,
    by_user: np.ndarray,
    by_item: np.ndarray,
) -> float:
    """Add the gradients of the mean loss to the rows of `by_user` and `by_item` that the slots name, and return it."""
    loss, width = 0.0, user_table.shape[1]
    for row in range(len(users)):
        user, good, bad = users[row], chosen[row], others[row]
        margin = np.float32(0)
        for column in range(width):
            margin += user_table[user, column] * (item_table[good, column] - item_table[bad, column])
        chance = 1 / (1 + np.exp(-np.float64(margin)))
        loss -= np.log(_GAMMA + chance)
        slope = np.float32(-chance * (1 - chance) / (_GAMMA + chance) / len(users))
        at_user, at_good, at_bad = user_slots[user], item_slots[good], item_slots[bad]
        # Loops of their own can be vectorised, since none writes to two rows of one array.
        for column in range(width):
            by_user[at_user, column] += slope * (item_table[good, column] - item_table[bad, column])
        for column in range(width):
            by_item[at_good, column] += slope * user_table[user, column]
        for column in range(width):
            by_item[at_bad, column] -= slope * user_table[user, column]
    return loss / len(users)
