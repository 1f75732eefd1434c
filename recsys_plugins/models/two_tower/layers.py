"""The parts that both towers are made of."""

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


class Table(nn.Module):
    """Embeddings whose row 0, for anything missing, reads as zero."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.weight = nn.Parameter(torch.randn(rows, width) * _INITIAL_STD)

    def forward(self, numbers: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # ONNX Runtime folds the zero row into the table
            return functional.embedding(numbers, functional.pad(self.weight[1:], (0, 0, 1, 0)))
        return self.unmasked(numbers) * (numbers > 0).unsqueeze(-1).float()

    def unmasked(self, numbers: Tensor) -> Tensor:
        """The rows as they are stored, for a caller that leaves out row 0 itself."""
        if self.weight.is_cuda or torch.compiler.is_exporting():
            return functional.embedding(numbers, self.weight, padding_idx=0)
        if self.weight.numel() >= _LARGE_TABLE:
            return functional.embedding(numbers, self.weight, padding_idx=0, sparse=True)
        # On a CPU, index_select has a much faster backward pass than embedding. On CUDA it is not repeatable.
        return self.weight.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)


def feature_width(feature: Feature) -> int:
    """Grows with the root of the vocabulary: 4 for eight age buckets, 8 for twenty occupations."""
    return min(2 ** math.ceil(math.log2(feature.size) / 2), _MAX_FEATURE_WIDTH)


class FeatureEmbeddings(nn.Module):
    """A table for each feature. A user or item gets the mean embedding of its values."""

    def __init__(self, features: list[Feature]) -> None:
        super().__init__()
        self.tables: Any = nn.ModuleList(Table(feature.size, feature_width(feature)) for feature in features)
        self.width = sum(map(feature_width, features))


class UserFeatures(FeatureEmbeddings):
    def forward(self, codes: list[Tensor]) -> list[Tensor]:
        """From each feature's codes, of shape (users, values) and padded with 0, to shape (users, its width)."""
        return [
            table(own[:, 0]) if own.shape[1] == 1 else table(own).sum(1) / (own > 0).sum(1, keepdim=True).clamp(min=1)
            for table, own in zip(self.tables, codes, strict=False)
        ]


class Bags:
    """One feature's codes for all items, without padding: an item with thousands of tags costs the others nothing."""

    def __init__(self, feature: Feature, items: FeatureTable, device: torch.device) -> None:
        rows, codes = feature.encode_unpadded(items.frame[feature.name])
        offsets = np.searchsorted(rows[codes > 0] + 1, np.arange(len(items.frame) + 2))
        self.offsets, self.codes = torch.tensor(offsets, device=device), torch.tensor(codes[codes > 0], device=device)

    def take(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """The codes of these item numbers, one item after another, and how many each item has."""
        counts = self.offsets[items + 1] - self.offsets[items]
        shifts = (self.offsets[items] - counts.cumsum(0) + counts).repeat_interleave(counts)
        return self.codes[torch.arange(len(shifts), device=items.device) + shifts], counts


class ItemFeatures(FeatureEmbeddings):
    def forward(self, items: Tensor, bags: list[Bags]) -> list[Tensor]:
        """From item numbers to each feature's embedding, of shape (items, its width)."""
        means = []
        for table, own in zip(self.tables, bags, strict=True):
            codes, counts = own.take(items)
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
