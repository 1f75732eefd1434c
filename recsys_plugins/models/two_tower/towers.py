"""The two towers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_plugins.data.features import Feature
from recsys_plugins.models.two_tower.defaults import ResolvedSettings
from recsys_plugins.models.two_tower.history import HistoryAttention, HistoryPools
from recsys_plugins.models.two_tower.layers import EmbeddingTable, GatedMLP, ItemFeatures, UserFeatures

HistoryEncoder = HistoryPools | HistoryAttention

_INITIAL_GATE = 0.3


def _unit_vector(taste: Tensor, popularity: Tensor) -> Tensor:
    """Join `taste` and `popularity` into vectors of unit length.

    The last dimension holds popularity, so that the other dimensions need not learn it.
    """
    taste = functional.normalize(taste[:, :-1].float(), dim=-1)
    return torch.cat([taste, popularity.expand(len(taste), 1)], dim=-1) * (1 + popularity.square()).rsqrt()


def _history_encoders(n_items: int, ordered: bool, settings: ResolvedSettings) -> list[HistoryEncoder]:
    """Return an encoder of the whole history and, if the order of events is meaningful, one of its latest items."""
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
    """The network that turns a user's id, features and history into a vector."""

    popularity: Tensor

    def __init__(
        self, n_users: int, n_items: int, features: list[Feature], ordered: bool, settings: ResolvedSettings
    ) -> None:
        super().__init__()
        size = settings.embedding_size
        self.dropout_prob = settings.dropout_prob
        self.history_length = settings.history_length
        self.ids = EmbeddingTable(n_users, size) if settings.use_ids else None
        self.features = UserFeatures(features)
        encoders = _history_encoders(n_items, ordered, settings)
        self.pools = nn.ModuleList(encoders)
        self.constant_width = size * settings.use_ids + self.features.width
        self.width = self.constant_width + sum(encoder.width for encoder in encoders)
        self.skip = nn.Linear(self.width, size, bias=False)
        self.mlp = GatedMLP(self.width, settings.hidden_size, size)
        # With a shared table, the pooled histories are already in the space of the item vectors. So they are also added
        # straight to the output, weighted by these gates.
        self.gates = None
        if settings.share_item_table:
            self.gates = nn.Parameter(torch.full((encoders[0].width // size, size), _INITIAL_GATE))
        self.register_buffer("popularity", torch.tensor([[float(settings.popularity_prior > 0)]]))

    def forward(self, user: Tensor, history: Tensor, *features: Tensor) -> Tensor:
        """Return the users' vectors, of shape (users, embedding_size).

        Args:
            user: User numbers, with 0 for a new user. Shape (users,).
            history: Item numbers, oldest first and padded on the left with 0. Shape (users, at least 1).
            features: For each feature, its codes, padded with 0. Shape (users, values).
        """
        return self.head(self.inputs(user, history, list(features), 1)[:, 0])

    def inputs(self, user: Tensor, history: Tensor, features: list[Tensor], steps: int) -> Tensor:
        """Return the MLP's inputs after each of the last `steps` places of `history`, as (users, steps, width)."""
        constant = ([self.ids(user)] if self.ids else []) + self.features(features)
        encoded = [pool(history, steps) for pool in self.pools]
        dtype = encoded[0].dtype if encoded else torch.float32
        parts = [part[:, None].to(dtype).expand(-1, steps, -1) for part in constant]
        inputs = torch.cat(parts + [part.to(dtype) for part in encoded], dim=-1)
        if self.training and self.dropout_prob:
            # All of a user's steps share one dropout mask, because drawing one for each would take as long as the MLP.
            inputs = inputs * functional.dropout(torch.ones_like(inputs[:, :1]), self.dropout_prob)
        return inputs

    def head(self, inputs: Tensor) -> Tensor:
        """Turn rows of the result of `inputs` into users' vectors."""
        taste = self.skip(inputs) + self.mlp(inputs)
        if self.gates is not None:
            pooled = inputs[:, self.constant_width : self.constant_width + self.gates.numel()]
            taste = taste + (pooled.unflatten(1, self.gates.shape) * self.gates.to(inputs.dtype)).sum(1)
        return _unit_vector(taste, self.popularity)


class ItemTower(nn.Module):
    """The network that turns an item's id, features and text into a vector."""

    text: Tensor
    popularity: Tensor

    def __init__(self, n_items: int, features: list[Feature], settings: ResolvedSettings) -> None:
        super().__init__()
        size, shared = settings.embedding_size, settings.share_item_table
        self.ids = EmbeddingTable(n_items, size) if settings.use_item_ids and not shared else None
        self.features = ItemFeatures(features)
        self.register_buffer("text", torch.zeros(n_items, settings.text_size * settings.use_text))
        self.text_dropout = nn.Dropout(settings.dropout_prob)
        content_width = self.features.width + self.text.shape[1]
        # Only features and text are projected. The id's embedding is added unchanged, which trains faster.
        self.skip = nn.Linear(content_width, size, bias=False) if settings.ranks_new_items else None
        # A shared table gets no MLP, so that item vectors stay in the same space as the pooled histories.
        self.mlp = (
            None if shared else GatedMLP(size * settings.use_item_ids + content_width, settings.hidden_size, size)
        )
        self.register_buffer("popularity", torch.zeros(n_items, 1))

    def forward(self, ids: list[Tensor], features: list[Tensor], text: Tensor, popularity: Tensor) -> Tensor:
        """Return the items' vectors, of shape (items, embedding_size).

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
