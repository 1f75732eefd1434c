"""The lookup of many embeddings at once, for training in bfloat16 on a CPU."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor


class BFloat16Lookup(torch.autograd.Function):
    """The same values and gradients as `table.index_select(0, numbers).bfloat16()`.

    A batch's histories hold more items than a small table has rows. Autograd would copy all of their embeddings in
    float32 in both passes, and that copy does not fit in the processor's cache.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, numbers: Tensor) -> Tensor:
        ctx.save_for_backward(table, numbers)
        return table.bfloat16().index_select(0, numbers)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None]:
        table, numbers = ctx.saved_tensors
        gradient = torch.zeros_like(table)
        _add_rows(gradient.numpy(), numbers.numpy(), output_gradient.contiguous().view(torch.uint16).numpy())
        return gradient, None


@numba.njit(cache=True)
def _add_rows(sums: np.ndarray, numbers: np.ndarray, bits: np.ndarray) -> None:
    """Add each row of `bits` to the row of `sums` that `numbers` names. A bfloat16 is the upper half of a float32."""
    for place, row in enumerate(numbers):
        for column in range(sums.shape[1]):
            sums[row, column] += np.uint32(bits[place, column] << 16).view(np.float32)
