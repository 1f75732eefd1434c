"""The two towers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_plugins.data.features import Feature
from recsys_plugins.models.two_tower.defaults import Resolved
from recsys_plugins.models.two_tower.history import HistoryAttention, HistoryPools
from recsys_plugins.models.two_tower.layers import GatedMLP, ItemFeatures, Table, UserFeatures

HistoryEncoder = HistoryPools | HistoryAttention

_INITIAL_GATE = 0.3


def _unit_vector(taste: Tensor, popularity: Tensor) -> Tensor:
    """A vector of unit length whose last dimension carries popularity, so that the others need not learn it."""
    taste = functional.normalize(taste[:, :-1].float(), dim=-1)
    return torch.cat([taste, popularity.expand(len(taste), 1)], dim=-1) * (1 + popularity.square()).rsqrt()


def _history_encoders(n_items: int, ordered: bool, settings: Resolved) -> list[HistoryEncoder]:
    """A pool of the whole history, and an encoder of its latest items where their order means something."""
    if not settings.use_history:
        return []
    length, width = settings.history_length, settings.history_size
    attends = settings.encoder == "attention"
    recent = [min(window, length) for window in settings.recent_windows] if ordered and not attends else []
    encoders: list[HistoryEncoder]
    if settings.share_item_table:
        encoders = [HistoryPools(n_items, [length, *recent], settings.embedding_size)]
    else:
        encoders = [HistoryPools(n_items, windows, width) for windows in ([length], recent) if windows]
    if attends:
        shape = min(settings.attention_length, length), settings.attention_size, settings.attention_layers
        encoders.append(HistoryAttention(n_items, *shape, settings.dropout_prob))
    return encoders


class UserTower(nn.Module):
    """From a user's id, features and history to a vector."""

    popularity: Tensor

    def __init__(self, n_users: int, n_items: int, features: list[Feature], ordered: bool, settings: Resolved) -> None:
        super().__init__()
        size = settings.embedding_size
        self.dropout_prob = settings.dropout_prob
        self.history_length = settings.history_length
        self.ids = Table(n_users, size) if settings.use_ids else None
        self.features = UserFeatures(features)
        encoders = _history_encoders(n_items, ordered, settings)
        self.pools = nn.ModuleList(encoders)
        self.constant_width = size * settings.use_ids + self.features.width
        self.width = self.constant_width + sum(encoder.width for encoder in encoders)
        self.skip = nn.Linear(self.width, size, bias=False)
        self.mlp = GatedMLP(self.width, settings.hidden_size, size)
        # Pools of the item tower's own table already lie among the items, so they also go straight to the output.
        self.gates = None
        if settings.share_item_table:
            self.gates = nn.Parameter(torch.full((encoders[0].width // size, size), _INITIAL_GATE))
        self.register_buffer("popularity", torch.tensor([[float(settings.popularity_prior > 0)]]))

    def forward(self, user: Tensor, history: Tensor, *features: Tensor) -> Tensor:
        """The users' vectors, of shape (users, embedding_size).

        Args:
            user: User numbers, with 0 for a new user. Shape (users,).
            history: Item numbers, oldest first and padded on the left with 0. Shape (users, at least 1).
            features: For each feature, its codes, padded with 0. Shape (users, values).
        """
        return self.head(self.inputs(user, history, list(features), 1)[:, 0])

    def inputs(self, user: Tensor, history: Tensor, features: list[Tensor], steps: int) -> Tensor:
        """Shape (users, steps, width): what is known after each of the last `steps` places of `history`."""
        constant = ([self.ids(user)] if self.ids else []) + self.features(features)
        encoded = [pool(history, steps) for pool in self.pools]
        dtype = encoded[0].dtype if encoded else torch.float32
        parts = [part[:, None].to(dtype).expand(-1, steps, -1) for part in constant]
        inputs = torch.cat(parts + [part.to(dtype) for part in encoded], dim=-1)
        if self.training and self.dropout_prob:
            # One mask for all of a user's steps: drawing one for each would cost as much as the MLP.
            inputs = inputs * functional.dropout(torch.ones_like(inputs[:, :1]), self.dropout_prob)
        return inputs

    def head(self, inputs: Tensor) -> Tensor:
        """From rows of `inputs` to vectors."""
        taste = self.skip(inputs) + self.mlp(inputs)
        if self.gates is not None:
            pooled = inputs[:, self.constant_width : self.constant_width + self.gates.numel()]
            taste = taste + (pooled.unflatten(1, self.gates.shape) * self.gates.to(inputs.dtype)).sum(1)
        return _unit_vector(taste, self.popularity)


class ItemTower(nn.Module):
    """From an item's id, features and text to a vector."""

    text: Tensor
    popularity: Tensor

    def __init__(self, n_items: int, features: list[Feature], settings: Resolved) -> None:
        super().__init__()
        size, shared = settings.embedding_size, settings.share_item_table
        self.ids = Table(n_items, size) if settings.use_item_ids and not shared else None
        self.features = ItemFeatures(features)
        self.register_buffer("text", torch.zeros(n_items, settings.text_size * settings.use_text))
        self.text_dropout = nn.Dropout(settings.dropout_prob)
        content_width = self.features.width + self.text.shape[1]
        # The id's embedding goes through as it is, which trains faster than any learnt projection.
        self.skip = nn.Linear(content_width, size, bias=False) if settings.ranks_new_items else None
        # A shared table's rows must stay comparable to the history's pools, so no MLP may bend them.
        self.mlp = (
            None if shared else GatedMLP(size * settings.use_item_ids + content_width, settings.hidden_size, size)
        )
        self.register_buffer("popularity", torch.zeros(n_items, 1))

    def forward(self, ids: list[Tensor], features: list[Tensor], text: Tensor, popularity: Tensor) -> Tensor:
        """The items' vectors, of shape (items, embedding_size).

        Args:
            ids: The ids' embeddings, with zeros for a new item, or nothing if ids are not used.
            features: Each feature's embedding. Shape (items, its width).
            text: Shape (items, text_size), or without columns.
            popularity: Shape (items, 1).
        """
        content = torch.cat([*features, self.text_dropout(text)], dim=-1)
        parts = ids + ([self.skip(content)] if self.skip else [])
        if self.mlp:
            parts.append(self.mlp(torch.cat([*ids, content], dim=-1)))
        return _unit_vector(sum(parts[1:], parts[0]), popularity)
