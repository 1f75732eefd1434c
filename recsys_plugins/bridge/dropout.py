"""Dropout that draws its masks from NumPy, whose random bits cost a fraction of torch's on a CPU."""

import numpy as np
import torch

_LEVELS = 2**16  # Each value gets one random 16-bit number.


class FastDropout(torch.nn.Module):
    """A faster replacement for `torch.nn.Dropout` on a CPU. On other devices it calls torch's dropout."""

    def __init__(self, p: float, rng: np.random.Generator) -> None:
        super().__init__()
        self.p, self.rng = p, rng

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not (self.training and values.is_cpu and 0 < self.p < 1):
            return torch.nn.functional.dropout(values, self.p, self.training)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        draws = self.rng.bit_generator.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
        mask = torch.from_numpy((draws >= dropped).view(np.uint8)).to(values.dtype)
        # The scaling comes last, because a scaled bfloat16 mask would round the factor.
        return (values * mask.view(values.shape)).mul_(_LEVELS / (_LEVELS - dropped))


def use_fast_dropout(model: torch.nn.Module, seed: int) -> None:
    """Replace every `Dropout` layer of `model` with a `FastDropout`."""
    rng = np.random.default_rng([seed, 1])
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is torch.nn.Dropout:
                setattr(parent, name, FastDropout(layer.p, rng))
