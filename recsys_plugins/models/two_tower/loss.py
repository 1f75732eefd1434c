"""The softmax loss over a batch's candidates."""

from typing import Any

import torch
from torch import Tensor

_MASKED = -1e4


class SampledSoftmax(torch.autograd.Function):
    """The weighted mean cross-entropy of `queries @ items.T - log_chances`, without the `hidden` cells.

    The gradient is written out, since autograd would make five more passes over the largest matrix of training.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        items: Tensor,
        log_chances: Tensor,
        hidden: Tensor | None,
        labels: Tensor,
        weights: Tensor,
    ) -> Tensor:
        logits = torch.addmm(-log_chances.to(items.dtype), queries, items.T)
        if hidden is not None:
            logits.add_(hidden.view(torch.uint8).to(logits.dtype), alpha=_MASKED)
        errors = logits.softmax(dim=1)
        targets = torch.arange(len(labels), device=labels.device), labels
        chances = errors[targets].float()
        errors[targets] -= 1
        shares = weights / weights.sum()
        ctx.save_for_backward(queries, items, errors, shares)
        return -(chances.clamp(min=torch.finfo(chances.dtype).tiny).log() * shares).sum()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        queries, items, errors, shares = ctx.saved_tensors
        scale = (outer * shares).to(errors.dtype)[:, None]
        return errors @ items * scale, ((queries * scale).T @ errors).T, None, None, None, None
