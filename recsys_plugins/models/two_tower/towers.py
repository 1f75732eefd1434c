"""The two towers."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_plugins.data.features import Feature
from recsys_plugins.models.two_tower.settings import Resolved

_INITIAL_STD = 0.05
_MAX_FEATURE_WIDTH = 32


def look_up(table: Tensor, numbers: Tensor) -> Tensor:
    """A table's rows. On a CPU, index_select has a much faster backward pass; on CUDA, it is not repeatable."""
    if table.is_cuda or torch.compiler.is_exporting():
        return functional.embedding(numbers, table)
    return table.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)


class Table(nn.Module):
    """Embeddings whose row 0, for anything missing, is always zero."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.weight = nn.Parameter(torch.randn(rows, width) * _INITIAL_STD)

    def forward(self, numbers: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # ONNX Runtime folds the zero row into the table
            return functional.embedding(numbers, functional.pad(self.weight[1:], (0, 0, 1, 0)))
        return look_up(self.weight, numbers) * (numbers > 0).unsqueeze(-1).float()


def feature_width(feature: Feature) -> int:
    """Grows with the root of the vocabulary: 4 for eight age buckets, 8 for twenty occupations."""
    return min(2 ** math.ceil(math.log2(feature.size) / 2), _MAX_FEATURE_WIDTH)


class FeatureBags(nn.Module):
    """The mean embedding of each feature's values."""

    def __init__(self, features: list[Feature]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(Table(feature.size, feature_width(feature)) for feature in features)
        self.width = sum(map(feature_width, features))

    def forward(self, codes: list[Tensor]) -> list[Tensor]:
        return [
            table(own[:, 0]) if own.shape[1] == 1 else table(own).sum(1) / (own > 0).sum(1, keepdim=True).clamp(min=1)
            for table, own in zip(self.tables, codes, strict=False)
        ]


class GatedMLP(nn.Module):
    def __init__(self, width: int, settings: Resolved) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, 2 * settings.hidden_size)
        self.output = nn.Linear(settings.hidden_size, settings.embedding_size, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        gates, values = self.hidden(inputs).chunk(2, dim=-1)
        return self.output(functional.silu(gates) * values)


def _unit_vector(taste: Tensor, popularity: Tensor) -> Tensor:
    """A vector of unit length whose last dimension carries popularity, so that the others need not learn it."""
    taste = functional.normalize(taste[:, :-1].float(), dim=-1)
    return torch.cat([taste, popularity.expand(len(taste), 1)], dim=-1) * (1 + popularity.square()).rsqrt()


class HistoryPools(nn.Module):
    """The latest 1, 2, 6, ... items, each window summed and divided by the root of its count."""

    def __init__(self, n_items: int, windows: list[int], width: int) -> None:
        super().__init__()
        self.windows = windows
        self.table = Table(n_items, width)
        self.width = width * len(windows)

    def forward(self, history: Tensor, steps: int) -> Tensor:
        """Users by steps by width. Step `s` ends `steps - 1 - s` places before the end of `history`."""
        history = history[:, -(max(self.windows) + steps - 1) :]
        places = torch.arange(history.shape[1], device=history.device)
        age = (places[-steps:, None] - places)[:, None]
        bands = ((age >= 0) & (age < age.new_tensor(self.windows)[:, None])).flatten(0, 1).float()
        present = (history > 0).float()
        shares = bands * present[:, None] * (present @ bands.T).clamp(min=1).rsqrt()[..., None]
        return (shares @ look_up(self.table.weight, history)).reshape(-1, steps, self.width)


class UserTower(nn.Module):
    popularity: Tensor

    def __init__(self, n_users: int, n_items: int, features: list[Feature], ordered: bool, settings: Resolved) -> None:
        super().__init__()
        width = settings.embedding_size
        self.dropout_prob = settings.dropout_prob
        self.history_length = settings.history_length
        self.ids = Table(n_users, width) if settings.use_ids else None
        self.features = FeatureBags(features)
        recent = [min(window, settings.history_length) for window in settings.recent_windows] if ordered else []
        groups = filter(None, [[settings.history_length], recent]) if settings.use_history else []
        pools = [HistoryPools(n_items, windows, settings.history_size) for windows in groups]
        self.pools = nn.ModuleList(pools)
        self.width = width * settings.use_ids + self.features.width + sum(pool.width for pool in pools)
        self.skip = nn.Linear(self.width, settings.embedding_size, bias=False)
        self.mlp = GatedMLP(self.width, settings)
        self.register_buffer("popularity", torch.tensor([[float(settings.popularity_prior > 0)]]))

    def head(self, inputs: Tensor) -> Tensor:
        return _unit_vector(self.skip(inputs) + self.mlp(inputs), self.popularity)

    def inputs(self, user: Tensor, history: Tensor, features: list[Tensor], steps: int) -> Tensor:
        """Users by steps by width: what is known at each of the last `steps` places of `history`."""
        constant = ([self.ids(user)] if self.ids else []) + self.features(features)
        pooled = [pool(history, steps) for pool in self.pools]
        dtype = pooled[0].dtype if pooled else torch.float32
        inputs = torch.cat([part[:, None].to(dtype).expand(-1, steps, -1) for part in constant] + pooled, dim=-1)
        if self.training and self.dropout_prob:
            # One mask for all of a user's steps: drawing one for each would cost as much as the MLP.
            inputs = inputs * functional.dropout(torch.ones_like(inputs[:, :1]), self.dropout_prob)
        return inputs

    def forward(self, user: Tensor, history: Tensor, *features: Tensor) -> Tensor:
        """`history` is padded on the left, and at least one place wide."""
        return self.head(self.inputs(user, history, list(features), 1)[:, 0])


class ItemTower(nn.Module):
    text: Tensor
    popularity: Tensor

    def __init__(self, n_items: int, features: list[Feature], settings: Resolved) -> None:
        super().__init__()
        ids, text = settings.use_item_ids, settings.use_text
        self.ids = Table(n_items, settings.embedding_size) if ids else None
        self.features = FeatureBags(features)
        self.register_buffer("text", torch.zeros(n_items, settings.text_size * text))
        self.text_dropout = nn.Dropout(settings.dropout_prob)
        width = settings.embedding_size * ids + self.features.width + self.text.shape[1]
        # The id's embedding goes through as it is, which trains faster than any learnt projection.
        self.skip = None if ids else nn.Linear(width, settings.embedding_size, bias=False)
        self.mlp = GatedMLP(width, settings)
        self.register_buffer("popularity", torch.zeros(n_items, 1))

    def forward(self, item: Tensor, features: list[Tensor]) -> Tensor:
        own = [self.ids(item)] if self.ids else []
        inputs = torch.cat([*own, *self.features(features), self.text_dropout(self.text[item])], dim=-1)
        return _unit_vector((self.skip(inputs) if self.skip else own[0]) + self.mlp(inputs), self.popularity[item])
