"""The encoders that turn a history into vectors.

Both take item numbers of shape (users, places), padded on the left with 0, and return the shape (users, steps, width).
This holds one vector for each of the last `steps` places, computed from the history up to that place. Training asks for
many steps at once, and a query asks for one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_plugins.models.two_tower.layers import EmbeddingTable, GatedMLP

_MASKED = -1e4
_HEADS = 2
# Attention groups distances into this many buckets, two for each doubling of the distance.
_AGE_BUCKETS = 12
# Adam changes all weights at about the same rate, which is too slow for a bias on logits. Scaling the bias speeds it
# up.
_BIAS_SCALE = 5
# This scales the normalised output down to the size of the user tower's other inputs.
_OUTPUT_SCALE = 0.1


def _ages(history: Tensor, steps: int) -> Tensor:
    """Return how far each place lies before each step, in the shape (steps, places). Later places are negative."""
    places = torch.arange(history.shape[1], device=history.device)
    return places[-steps:, None] - places


class HistoryPools(nn.Module):
    """An encoder that sums the embeddings of the latest items, once for each window length, such as 1, 2 and 6.

    Each sum is divided by the square root of its number of items.
    """

    def __init__(self, n_items: int, windows: list[int], width: int) -> None:
        super().__init__()
        self.windows = windows
        self.table = EmbeddingTable(n_items, width)
        self.width = width * len(windows)

    def forward(self, history: Tensor, steps: int) -> Tensor:
        history = history[:, -(max(self.windows) + steps - 1) :]
        age = _ages(history, steps)[:, None]
        bands = ((age >= 0) & (age < age.new_tensor(self.windows)[:, None])).flatten(0, 1).float()
        present = (history > 0).float()
        shares = bands * present[:, None] * (present @ bands.T).clamp(min=1).rsqrt()[..., None]
        return (shares @ self.table.unmasked(history, for_product=True)).reshape(-1, steps, self.width)


class HistoryAttention(nn.Module):
    """Causal self-attention over the latest `length` items, as in SASRec (Kang and McAuley, 2018).

    Order enters as a learnt bias for each distance between two items, so padding changes nothing.
    """

    def __init__(self, n_items: int, length: int, width: int, layers: int, dropout_prob: float) -> None:
        super().__init__()
        self.length, self.width = length, width
        self.table = EmbeddingTable(n_items, width)
        self.first_norm, self.last_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout_prob)
        self.layers = nn.ModuleList(_AttentionLayer(width, dropout_prob) for _ in range(layers))

    def forward(self, history: Tensor, steps: int) -> Tensor:
        history = history[:, -self.length :]
        age, present = _ages(history, history.shape[1]), history > 0
        buckets = (2 * torch.log2(age.clamp(min=0) + 1.001)).long().clamp(max=_AGE_BUCKETS - 1)
        # A padding position may attend to itself, so that no row of the softmax is fully masked.
        mask = ((age < 0) | (~present[:, None] & (age != 0)))[:, None] * _MASKED
        states = self.dropout(self.first_norm(self.table.unmasked(history)))
        for number, layer in enumerate(self.layers, start=1):
            # The last layer is needed only at the steps that were asked for.
            wanted = slice(-steps if number == len(self.layers) else 0, None)
            states = layer(states, wanted, buckets[wanted], mask[:, :, wanted])
        return self.last_norm(states) * present[:, -steps:, None] * _OUTPUT_SCALE


class _AttentionLayer(nn.Module):
    def __init__(self, width: int, dropout_prob: float) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.projections, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = GatedMLP(width, 2 * width, width)
        self.dropout = nn.Dropout(dropout_prob)
        # Each head starts with a preference for recent items, of a different strength.
        self.age_bias = nn.Parameter(
            -torch.arange(_AGE_BUCKETS)[:, None] * torch.linspace(0.1, 0.5, _HEADS) / _BIAS_SCALE
        )

    def forward(self, states: Tensor, wanted: slice, buckets: Tensor, mask: Tensor) -> Tensor:
        """Return the new states of the `wanted` places, from states of shape (users, places, width)."""
        projected = self.projections(self.attention_norm(states))
        queries, keys, values = projected.unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        bias = _BIAS_SCALE * functional.embedding(buckets, self.age_bias).permute(2, 0, 1)
        logits = queries[:, :, wanted] @ keys.mT * keys.shape[-1] ** -0.5 + bias + mask
        attended = (logits.softmax(dim=-1) @ values).transpose(1, 2).flatten(2)
        states = states[:, wanted] + self.dropout(self.output(attended))
        return states + self.dropout(self.mlp(self.mlp_norm(states)))
