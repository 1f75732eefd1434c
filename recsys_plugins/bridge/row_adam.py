"""Adam for an embedding table, at a cost that follows the batch and not the table."""

import numba
import numpy as np
import torch

# After this many steps without a gradient, a row's momentum has fallen below float32's precision.
_HORIZON = 160
_TINY = float(np.finfo(np.float32).tiny)


class RowAdam:
    """Visits only the rows that have a gradient.

    Dense Adam goes on moving a row after its last gradient, by momentum and by weight decay. Those moves do not depend
    on the data, so they are summed and made when the row is next visited. `torch.optim.SparseAdam` drops them, and
    so learns rare rows many times more slowly at the same learning rate.
    """

    def __init__(self, table: torch.Tensor, beta1: float, beta2: float, epsilon: float) -> None:
        self.table = table.detach().numpy().reshape(len(table), -1)
        self.means, self.squares = np.zeros_like(self.table), np.zeros_like(self.table)
        self.constants = beta1, beta2, epsilon
        self.steps, self.last_visits = 0, np.zeros(len(table), np.int64)
        # By step: the log of all weight decay up to it, and how far momentum has carried a row last visited in it.
        self.log_decays, self.drifts = np.zeros(_HORIZON), np.zeros(_HORIZON)
        # Most rows were visited lately, and looking up their factors is faster than working them out.
        self.powers = np.array([[beta1], [beta2]]) ** np.arange(_HORIZON)
        self.fading = (beta1 / np.sqrt(beta2)) ** np.arange(_HORIZON, 0, -1)

    def step(self, gradient: torch.Tensor, lr: float, weight_decay: float) -> None:
        gradient = (gradient if gradient.is_sparse else gradient.to_sparse(1)).coalesce()
        rows, values = gradient.indices()[0].numpy(), gradient.values().numpy()
        beta1, beta2, epsilon = self.constants
        step = self.steps + 1
        correction = np.sqrt(1 - beta2**step)
        size = lr * correction / (1 - beta1**step)
        decay = max(1 - lr * weight_decay, _TINY)
        gradients = values.reshape(len(rows), self.table.shape[1])
        _visit(rows, gradients, *self._state(), size, decay, beta1, beta2, epsilon * correction)

        if step == len(self.drifts):
            self.log_decays, self.drifts = np.pad(self.log_decays, (0, step)), np.pad(self.drifts, (0, step))
        self.log_decays[step] = self.log_decays[step - 1] + np.log(decay)
        recent = slice(max(step - _HORIZON, 0), step)
        decayed = np.exp(self.log_decays[step] - self.log_decays[recent])
        # A drift is held in the units of its own step, as all of it is later multiplied by the decay since then.
        self.drifts[recent] += size * self.fading[-len(decayed) :] / np.maximum(decayed, _TINY)
        self.steps = step

    def settle(self) -> None:
        """Bring every row up to date."""
        beta1, beta2, epsilon = self.constants
        rows, no_gradients = np.arange(len(self.table)), self.table[:0]
        _visit(rows, no_gradients, *self._state(), 0.0, 1.0, beta1, beta2, epsilon * np.sqrt(1 - beta2**self.steps))

    def _state(self) -> tuple:
        by_row = self.table, self.means, self.squares, self.last_visits
        return *by_row, self.log_decays, self.drifts, self.powers, self.steps


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _visit(
    rows: np.ndarray,
    gradients: np.ndarray,
    table: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    last_visits: np.ndarray,
    log_decays: np.ndarray,
    drifts: np.ndarray,
    powers: np.ndarray,
    steps: int,
    size: float,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Catch `rows` up to `steps`. If there are `gradients`, one for each row, then take the next step."""
    single = np.float32  # a float64 factor would halve the speed of the inner loops
    width, tiny, log_beta2 = table.shape[1], single(epsilon), np.log(beta2)
    for place, row in enumerate(rows):
        last = last_visits[row]
        missed, log_decay = steps - last, log_decays[steps] - log_decays[last]
        kept1 = single(powers[0, missed] if missed < _HORIZON else 0)
        kept2 = single(powers[1, missed] if missed < _HORIZON else np.exp(missed * log_beta2))
        drift, decayed = single(drifts[last] if missed else 0), single(np.exp(log_decay) if log_decay else 1)
        if missed:
            for column in range(width):
                mean, square = means[row, column], squares[row, column]
                table[row, column] = (table[row, column] - drift * mean / (np.sqrt(square) + tiny)) * decayed
                means[row, column], squares[row, column] = mean * kept1, square * kept2
        last_visits[row] = steps
        if len(gradients):
            for column in range(width):
                gradient = gradients[place, column]
                mean = single(beta1) * means[row, column] + single(1 - beta1) * gradient
                square = single(beta2) * squares[row, column] + single(1 - beta2) * gradient * gradient
                table[row, column] = table[row, column] * single(decay) - single(size) * mean / (np.sqrt(square) + tiny)
                means[row, column], squares[row, column] = mean, square
            last_visits[row] += 1
