"""Compute BPR's loss and gradients in one compiled pass over a batch."""

import numba
import numpy as np

# RecBole's BPRLoss adds this inside its logarithm.
_GAMMA = 1e-10


def distinct(numbers: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Return the distinct numbers in ascending order, and set `slots[number]` to each one's index in the result."""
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
    positives: np.ndarray,
    negatives: np.ndarray,
    user_slots: np.ndarray,
    item_slots: np.ndarray,
    user_gradients: np.ndarray,
    item_gradients: np.ndarray,
) -> float:
    """Add the gradients of the batch's mean loss to `user_gradients` and `item_gradients`, and return that loss.

    Those arrays have rows only for the users and items of the batch. `user_slots` and `item_slots` map a user's or
    item's number to its row there.
    """
    loss, width = 0.0, user_table.shape[1]
    for row in range(len(users)):
        user, positive, negative = users[row], positives[row], negatives[row]
        margin = np.float32(0)
        for column in range(width):
            margin += user_table[user, column] * (item_table[positive, column] - item_table[negative, column])
        probability = 1 / (1 + np.exp(-np.float64(margin)))
        loss -= np.log(_GAMMA + probability)
        slope = np.float32(-probability * (1 - probability) / (_GAMMA + probability) / len(users))
        at_user, at_positive, at_negative = user_slots[user], item_slots[positive], item_slots[negative]
        # These are three separate loops, because the compiler vectorises only a loop that writes to one row of an
        # array.
        for column in range(width):
            user_gradients[at_user, column] += slope * (item_table[positive, column] - item_table[negative, column])
        for column in range(width):
            item_gradients[at_positive, column] += slope * user_table[user, column]
        for column in range(width):
            item_gradients[at_negative, column] -= slope * user_table[user, column]
    return loss / len(users)
