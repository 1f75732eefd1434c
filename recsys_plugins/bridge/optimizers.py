"""The optimisers behind RecBole's `learner` setting."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch.optim.adam import adam

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Adam:
    """`torch.optim.Adam` or `AdamW`, which also takes the sparse gradients of `Embedding(sparse=True)`.

    It uses torch's functional form, since building any `torch.optim` class imports torch's compiler, and that takes
    longer than many a training. A table with sparse gradients is updated by `RowAdam`; call `settle` before using it.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, weight_decay: float, decoupled: bool) -> None:
        self.parameters, self.decoupled = list(parameters), decoupled
        self.param_groups = [{"lr": lr, "weight_decay": weight_decay}]
        self.moments: dict[torch.Tensor, tuple[torch.Tensor, ...]] = {}
        self.tables: dict[torch.Tensor, Any] = {}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        group, dense = self.param_groups[0], []
        for parameter in self.parameters:
            if (gradient := parameter.grad) is None:
                continue
            if parameter not in self.moments and parameter not in self.tables:
                self._start(parameter, gradient)
            if parameter in self.tables:
                self.tables[parameter].step(gradient, **group)
            else:
                dense.append((parameter, gradient.to_dense(), *self.moments[parameter]))
        if dense:
            parameters, gradients, means, squares, steps = map(list, zip(*dense, strict=True))
            constants: dict[str, Any] = {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, **group}
            options: dict[str, Any] = {"fused": True, "amsgrad": False, "maximize": False, **constants}
            adam(parameters, gradients, means, squares, [], steps, decoupled_weight_decay=self.decoupled, **options)

    def settle(self) -> None:
        """Make the moves that rows outside the latest batches are still owed."""
        for table in self.tables.values():
            table.settle()

    def _start(self, parameter: torch.Tensor, gradient: torch.Tensor) -> None:
        # Plain Adam adds weight decay to the gradient, so that every row has one. A GPU moves a whole table at once.
        every_row_has_one = self.param_groups[0]["weight_decay"] and not self.decoupled
        if gradient.is_sparse and parameter.is_cpu and not every_row_has_one:
            from recsys_plugins.bridge.row_adam import RowAdam  # imports numba

            self.tables[parameter] = RowAdam(parameter, BETA1, BETA2, EPSILON)
        else:
            steps = torch.zeros((), device=parameter.device)
            self.moments[parameter] = torch.zeros_like(parameter), torch.zeros_like(parameter), steps


Optimizer = Adam | torch.optim.Optimizer

OPTIMIZERS: dict[str, Any] = {
    "adam": partial(Adam, decoupled=False),
    "adamw": partial(Adam, decoupled=True),
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
}
