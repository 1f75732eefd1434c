"""Adam for an embedding table, with a cost for each step that depends on the batch's size and not on the table's."""

import numba
import numpy as np
import torch

# After this many steps without a gradient, a row's momentum has fallen below float32's precision.
_HORIZON = 160
_TINY = float(np.finfo(np.float32).tiny)


class RowAdam:
    """Adam that updates only the rows with a gradient, and postpones the updates of the other rows.

    Dense Adam goes on moving a row after its last gradient, through momentum and weight decay. Those updates do not
    depend on the data, so they are summed and applied when the row next has a gradient. `torch.optim.SparseAdam` drops
    them, and so learns rare rows many times more slowly at the same learning rate.
    """

    def __init__(self, table: torch.Tensor, beta1: float, beta2: float, epsilon: float) -> None:
        self.table = table.detach().numpy().reshape(len(table), -1)
        self.means, self.squares = np.zeros_like(self.table), np.zeros_like(self.table)
        self.constants = beta1, beta2, epsilon
        self.steps, self.last_visits = 0, np.zeros(len(table), np.int64)
        # Both are indexed by step. `log_decays` holds the logarithm of the product of all decay factors up to that
        # step. `drifts` holds how far momentum has since moved a row whose last gradient came in that step.
        self.log_decays, self.drifts = np.zeros(_HORIZON), np.zeros(_HORIZON)
        # Most rows have missed only a few steps, so the first powers of the two betas are computed in advance.
        self.powers = np.array([[beta1], [beta2]]) ** np.arange(_HORIZON)
        self.fading = (beta1 / np.sqrt(beta2)) ** np.arange(_HORIZON, 0, -1)

    def step(self, gradient: torch.Tensor, lr: float, weight_decay: float) -> None:
        """Take an Adam step on the rows that have a gradient, and record what the other rows will have to catch up."""
        gradient = (gradient if gradient.is_sparse else gradient.to_sparse(1)).coalesce()
        rows, values = gradient.indices()[0].numpy(), gradient.values().numpy()
        beta1, beta2, epsilon = self.constants
        step = self.steps + 1
        correction = np.sqrt(1 - beta2**step)
        size = lr * correction / (1 - beta1**step)
        decay = max(1 - lr * weight_decay, _TINY)
        gradients = values.reshape(len(rows), self.table.shape[1])
        _update_rows(rows, gradients, self._state(), (size, decay, beta1, beta2, epsilon * correction))

        if step == len(self.drifts):
            self.log_decays, self.drifts = np.pad(self.log_decays, (0, step)), np.pad(self.drifts, (0, step))
        self.log_decays[step] = self.log_decays[step - 1] + np.log(decay)
        recent = slice(max(step - _HORIZON, 0), step)
        decayed = np.exp(self.log_decays[step] - self.log_decays[recent])
        # The decay since each step is divided out here, because `_update_rows` multiplies the whole drift by it.
        self.drifts[recent] += size * self.fading[-len(decayed) :] / np.maximum(decayed, _TINY)
        self.steps = step

    def catch_up(self) -> None:
        """Apply the postponed updates of all rows."""
        beta1, beta2, epsilon = self.constants
        rows, no_gradients = np.arange(len(self.table)), self.table[:0]
        epsilon *= np.sqrt(1 - beta2**self.steps)
        _update_rows(rows, no_gradients, self._state(), (0.0, 1.0, beta1, beta2, epsilon))

    def _state(self) -> tuple:
        by_row = self.table, self.means, self.squares, self.last_visits
        return *by_row, self.log_decays, self.drifts, self.powers, self.steps


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _update_rows(rows: np.ndarray, gradients: np.ndarray, state: tuple, step_settings: tuple) -> None:
    """Apply the postponed updates of `rows`. Then take one Adam step, unless `gradients` is empty."""
    table, means, squares, last_visits, log_decays, drifts, powers, steps = state
    size, decay, beta1, beta2, epsilon = step_settings
    f32 = np.float32  # A float64 factor would halve the speed of the inner loops.
    width, tiny, log_beta2 = table.shape[1], f32(epsilon), np.log(beta2)
    for place, row in enumerate(rows):
        last = last_visits[row]
        missed, log_decay = steps - last, log_decays[steps] - log_decays[last]
        kept1 = f32(powers[0, missed] if missed < _HORIZON else 0)
        kept2 = f32(powers[1, missed] if missed < _HORIZON else np.exp(missed * log_beta2))
        drift, decayed = f32(drifts[last] if missed else 0), f32(np.exp(log_decay) if log_decay else 1)
        if missed:
            for column in range(width):
                mean, square = means[row, column], squares[row, column]
                table[row, column] = (table[row, column] - drift * mean / (np.sqrt(square) + tiny)) * decayed
                means[row, column], squares[row, column] = mean * kept1, square * kept2
        last_visits[row] = steps
        if len(gradients):
            for column in range(width):
                gradient = gradients[place, column]
                mean = f32(beta1) * means[row, column] + f32(1 - beta1) * gradient
                square = f32(beta2) * squares[row, column] + f32(1 - beta2) * gradient * gradient
                table[row, column] = table[row, column] * f32(decay) - f32(size) * mean / (np.sqrt(square) + tiny)
                means[row, column], squares[row, column] = mean, square
            last_visits[row] += 1
