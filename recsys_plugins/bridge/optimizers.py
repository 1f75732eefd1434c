"""The optimisers behind RecBole's `learner` setting."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch


class FusedAdam:
    """The kernel and the defaults of `torch.optim.Adam(fused=True)`.

    Building any `torch.optim` class imports torch's compiler, which takes longer than many a training.
    """

    def __init__(self, kernel: Any, parameters: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        self.kernel = kernel
        self.param_groups = [{"lr": lr, "weight_decay": weight_decay, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}]
        self.states = [(p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(()).float()) for p in parameters]

    def zero_grad(self) -> None:
        for parameter, *_ in self.states:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for parameter, mean, square, steps in self.states:
            if parameter.grad is not None:
                tensors: Any = [parameter], [parameter.grad], [mean], [square], [], [steps.add_(1)]
                self.kernel(*tensors, **self.param_groups[0], amsgrad=False, maximize=False)


Optimizer = FusedAdam | torch.optim.Optimizer

OPTIMIZERS: dict[str, Any] = {
    "adam": partial(FusedAdam, torch._fused_adam_),
    "adamw": partial(FusedAdam, torch._fused_adamw_),
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
}
