"""Adam for an embedding table, at a cost that follows the batch and not the table."""

import numba
import numpy as np
import torch

# After this many steps without a gradient, a row's momentum has fallen below float32's precision.
_HORIZON = 160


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
        self.fading = (beta1 / np.sqrt(beta2)) ** np.arange(_HORIZON, 0, -1)

    def step(self, gradient: torch.Tensor, lr: float, weight_decay: float) -> None:
        gradient = gradient.to_sparse(1).coalesce()
        rows, values = gradient.indices()[0].numpy(), gradient.values().numpy()
        beta1, beta2, epsilon = self.constants
        step = self.steps + 1
        correction = np.sqrt(1 - beta2**step)
        size = lr * correction / (1 - beta1**step)
        decay = max(1 - lr * weight_decay, np.finfo(np.float32).tiny)
        gradients = values.reshape(len(rows), self.table.shape[1])
        _visit(rows, gradients, *self._state(), size, decay, beta1, beta2, epsilon * correction)

        if step == len(self.drifts):
            self.log_decays, self.drifts = np.pad(self.log_decays, (0, step)), np.pad(self.drifts, (0, step))
        self.log_decays[step] = self.log_decays[step - 1] + np.log(decay)
        recent = slice(max(step - _HORIZON, 0), step)
        decayed = np.exp(self.log_decays[step] - self.log_decays[recent])
        # A drift is held in the units of its own step, as all of it is later multiplied by the decay since then.
        self.drifts[recent] += size * self.fading[-len(decayed) :] / np.maximum(decayed, np.finfo(np.float32).tiny)
        self.steps = step

    def settle(self) -> None:
        """Bring every row up to date."""
        beta1, beta2, epsilon = self.constants
        rows, no_gradients = np.arange(len(self.table)), self.table[:0]
        _visit(rows, no_gradients, *self._state(), 0.0, 1.0, beta1, beta2, epsilon * np.sqrt(1 - beta2**self.steps))

    def _state(self) -> tuple:
        return self.table, self.means, self.squares, self.last_visits, self.log_decays, self.drifts, self.steps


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
    steps: int,
    size: float,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Catch `rows` up to `steps`. If there are `gradients`, one for each row, then take the next step."""
    single = np.float32  # a float64 factor would halve the speed of the inner loops
    for place, row in enumerate(rows):
        weights, mean, square, last = table[row], means[row], squares[row], last_visits[row]
        missed = steps - last
        if missed > 0:
            drift, decayed = single(drifts[last]), single(np.exp(log_decays[steps] - log_decays[last]))
            kept1, kept2 = single(beta1**missed if missed < _HORIZON else 0), single(beta2**missed)
            for column in range(len(weights)):
                direction = mean[column] / (np.sqrt(square[column]) + single(epsilon))
                weights[column] = (weights[column] - drift * direction) * decayed
                mean[column] *= kept1
                square[column] *= kept2
        last_visits[row] = steps
        if len(gradients):
            gradient = gradients[place]
            for column in range(len(weights)):
                mean[column] += single(1 - beta1) * (gradient[column] - mean[column])
                square[column] += single(1 - beta2) * (gradient[column] * gradient[column] - square[column])
                direction = mean[column] / (np.sqrt(square[column]) + single(epsilon))
                weights[column] = weights[column] * single(decay) - single(size) * direction
            last_visits[row] += 1
