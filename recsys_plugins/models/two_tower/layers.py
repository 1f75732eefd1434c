"""The layers that the user tower and the item tower share."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_plugins.data.features import Feature, FeatureTable

_INITIAL_STD = 0.05
_MAX_FEATURE_WIDTH = 32
# From this many weights on, it is faster to update only the rows that a batch has read.
_LARGE_TABLE = 2**20


class EmbeddingTable(nn.Module):
    """An embedding table that returns zeros for number 0, which stands for padding or for an unknown value."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.weight = nn.Parameter(torch.randn(rows, width) * _INITIAL_STD)

    def forward(self, numbers: Tensor) -> Tensor:
        # In an export, row 0 is replaced by zeros. ONNX Runtime does that once, when it loads the model.
        if torch.compiler.is_exporting():
            return functional.embedding(numbers, functional.pad(self.weight[1:], (0, 0, 1, 0)))
        return self.unmasked(numbers) * (numbers > 0).unsqueeze(-1).float()

    def unmasked(self, numbers: Tensor, for_product: bool = False) -> Tensor:
        """Look up rows without zeroing row 0. This is faster, and is for callers that mask the padding themselves.

        Set `for_product` if the rows only enter a matrix product. Under mixed precision they may then be bfloat16.
        """
        if self.weight.is_cuda or torch.compiler.is_exporting():
            return functional.embedding(numbers, self.weight, padding_idx=0)
        if self.weight.numel() >= _LARGE_TABLE:
            return functional.embedding(numbers, self.weight, padding_idx=0, sparse=True)
        if for_product and torch.is_autocast_enabled("cpu"):
            from recsys_plugins.models.two_tower.lookup import BFloat16Lookup  # imports numba

            return BFloat16Lookup.apply(self.weight, numbers.flatten()).unflatten(0, numbers.shape)
        # On a CPU, index_select has a much faster backward pass than embedding. On CUDA it is not repeatable.
        return self.weight.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)


def feature_width(feature: Feature) -> int:
    """Return a feature's embedding size: the square root of its number of values, rounded up to a power of two."""
    return min(2 ** math.ceil(math.log2(feature.size) / 2), _MAX_FEATURE_WIDTH)


class FeatureEmbeddings(nn.Module):
    """An embedding table for each feature. A user or item with several values gets the mean of their embeddings."""

    def __init__(self, features: list[Feature]) -> None:
        super().__init__()
        self.tables: Any = nn.ModuleList(EmbeddingTable(feature.size, feature_width(feature)) for feature in features)
        self.width = sum(map(feature_width, features))


class UserFeatures(FeatureEmbeddings):
    def forward(self, codes: list[Tensor]) -> list[Tensor]:
        """Return each feature's embedding, of shape (users, width), from its zero-padded codes, (users, values)."""
        return [
            table(ids[:, 0]) if ids.shape[1] == 1 else table(ids).sum(1) / (ids > 0).sum(1, keepdim=True).clamp(min=1)
            for table, ids in zip(self.tables, codes, strict=False)
        ]


class FeatureBags:
    """The codes of one feature for all items, without padding, so that one item with many tags wastes no memory."""

    def __init__(self, feature: Feature, items: FeatureTable, device: torch.device) -> None:
        rows, codes = feature.encode_unpadded(items.frame[feature.name])
        offsets = np.searchsorted(rows[codes > 0] + 1, np.arange(len(items.frame) + 2))
        self.offsets, self.codes = torch.tensor(offsets, device=device), torch.tensor(codes[codes > 0], device=device)

    def take(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the codes of these items, one item after another, and the number of codes of each item."""
        counts = self.offsets[items + 1] - self.offsets[items]
        shifts = (self.offsets[items] - counts.cumsum(0) + counts).repeat_interleave(counts)
        return self.codes[torch.arange(len(shifts), device=items.device) + shifts], counts


class ItemFeatures(FeatureEmbeddings):
    def forward(self, items: Tensor, bags: list[FeatureBags]) -> list[Tensor]:
        """Return each feature's embedding for these item numbers, in the shape (items, width)."""
        means = []
        for table, bag in zip(self.tables, bags, strict=True):
            codes, counts = bag.take(items)
            places = torch.arange(len(codes), device=items.device)
            sums = functional.embedding_bag(places, table.unmasked(codes), counts.cumsum(0) - counts, mode="sum")
            means.append(sums / counts.clamp(min=1)[:, None])
        return means


class GatedMLP(nn.Module):
    """A SwiGLU layer (Shazeer, 2020)."""

    def __init__(self, width: int, hidden_size: int, output_size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, 2 * hidden_size)
        self.output = nn.Linear(hidden_size, output_size, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        gates, values = self.hidden(inputs).chunk(2, dim=-1)
        return self.output(functional.silu(gates) * values)
