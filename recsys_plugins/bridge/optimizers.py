"""The optimisers behind RecBole's `learner` setting."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch.optim.adam import adam

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_adam: Any = partial(adam, beta1=BETA1, beta2=BETA2, eps=EPSILON, fused=True, amsgrad=False, maximize=False)


class Adam:
    """Adam, or AdamW if `decoupled`, which also accepts the sparse gradients of `Embedding(sparse=True)`.

    It calls torch's functional form, because building a `torch.optim` class imports torch's compiler, which takes
    longer than a short training. A table with sparse gradients is updated lazily by `RowAdam`, so call `catch_up`
    before you read the weights.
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
        """Take one Adam step. A table with sparse gradients updates only the rows that the batch used."""
        group, dense = self.param_groups[0], []
        for parameter in self.parameters:
            if (gradient := parameter.grad) is None:
                continue
            if parameter not in self.moments and parameter not in self.tables:
                self._create_state(parameter, gradient)
            if parameter in self.tables:
                self.tables[parameter].step(gradient, **group)
            else:
                dense.append((parameter, gradient.to_dense(), *self.moments[parameter]))
        if dense:
            parameters, gradients, means, squares, steps = map(list, zip(*dense, strict=True))
            _adam(parameters, gradients, means, squares, [], steps, decoupled_weight_decay=self.decoupled, **group)

    def catch_up(self) -> None:
        """Apply the postponed updates of embedding rows that were not in the latest batches."""
        for table in self.tables.values():
            table.catch_up()

    def _create_state(self, parameter: torch.Tensor, gradient: torch.Tensor) -> None:
        """Create a parameter's Adam state when it gets its first gradient, which shows whether that is sparse."""
        # Skipping rows gains nothing on a GPU. It is impossible if weight decay is added to every row's gradient.
        decay_in_gradient = self.param_groups[0]["weight_decay"] and not self.decoupled
        if gradient.is_sparse and parameter.is_cpu and not decay_in_gradient:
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
