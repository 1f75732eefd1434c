"""The softmax loss over a batch's candidates."""

from typing import Any

import torch
from torch import Tensor

_MASKED = -1e4


class SampledSoftmax(torch.autograd.Function):
    """The weighted mean cross-entropy of the logits `queries @ items.T - log_q`, with the `hidden` cells masked.

    `log_q` is the log probability that each item is among the candidates. The gradient is written by hand, because
    autograd would make five more passes over the logits, which are the largest matrix in training.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        items: Tensor,
        log_q: Tensor,
        hidden: Tensor | None,
        labels: Tensor,
        weights: Tensor,
    ) -> Tensor:
        """Return the weighted mean cross-entropy of `labels`. Pairs that are marked in `hidden` are not negatives."""
        # One matrix holds the mask, then the logits and then the errors, so that it stays in the processor's cache.
        bias = -log_q.to(items.dtype)
        if hidden is None:
            logits = bias.repeat(len(queries), 1)
        else:
            logits = hidden.view(torch.uint8).to(items.dtype)
            torch.add(bias, logits, alpha=_MASKED, out=logits)
        errors = torch.softmax(logits.addmm_(queries, items.T), dim=1, out=logits)
        targets = torch.arange(len(labels), device=labels.device), labels
        probabilities = errors[targets].float()
        errors[targets] -= 1
        shares = weights / weights.sum()
        ctx.save_for_backward(queries, items, errors, shares)
        return -(probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log() * shares).sum()

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, items, errors, shares = ctx.saved_tensors
        scale = (output_gradient * shares).to(errors.dtype)[:, None]
        return errors @ items * scale, ((queries * scale).T @ errors).T, None, None, None, None
