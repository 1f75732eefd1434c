"""A history encoder that learns by gradient steps: recsys run examples/plugins/history_encoder.py:HistoryEncoder"""

import numpy as np
import torch
from pydantic import Field
from recbole.data.interaction import Interaction

from recsys_plugins import Capabilities, Embeddings, Plugin
from recsys_plugins.models.settings import GradientSettings


class HistoryEncoderSettings(GradientSettings):
    embedding_size: int = Field(64, ge=1, description="The width of the vectors.")
    history_length: int = Field(20, ge=1, description="How many of the latest items are read.")
    epochs: int = Field(20, ge=1, description="Passes over the training rows.")
    learning_rate: float = Field(0.01, gt=0, description="Adam's step size.")


class RecentItems(torch.nn.Module):
    """A weighted mean of the history's embeddings, with a learnt weight for each place."""

    def __init__(self, n_items, settings):
        super().__init__()
        self.history_length = settings.history_length
        self.items = torch.nn.Embedding(n_items, settings.embedding_size)
        self.places = torch.nn.Parameter(torch.zeros(settings.history_length))
        torch.nn.init.normal_(self.items.weight, std=0.1)

    def forward(self, user, history):
        """`history` has the shape (rows, history_length), and is padded on the left with 0."""
        weights = self.places.exp() * (history > 0)
        return (weights[..., None] * self.items(history)).sum(dim=1) / weights.sum(dim=1, keepdim=True).clamp(min=1e-6)


class HistoryEncoder(Embeddings, Plugin):
    """Predicts the next item from a weighted mean of the latest ones."""

    Settings = HistoryEncoderSettings
    capabilities = Capabilities(history=True, embeddings=True)

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        # A module of this name goes into a bundle as ONNX, so that visitors are served without torch.
        self.user_side = RecentItems(self.n_items, self.settings)
        self.targets = torch.nn.Parameter(torch.randn(self.n_items, self.settings.embedding_size) * 0.1)

    def batches(self, rng):
        """Every event but a user's first is a target for the events before it."""
        histories = self.dataset.histories.shuffled_ties(rng)
        starts = histories.offsets[histories.owners]
        events = rng.permutation(np.flatnonzero(np.arange(len(starts)) > starts))
        length, size = self.settings.history_length, self.settings.train_batch_size
        for first in range(0, len(events), size):
            batch = events[first : first + size]
            earlier = histories.between(np.maximum(starts[batch], batch - length), batch)
            yield Interaction({"history": earlier.latest(length), "target": histories.items[batch].astype(np.int64)})

    def calculate_loss(self, batch):
        logits = self.user_side(None, batch["history"]) @ self.targets.T
        return torch.nn.functional.cross_entropy(logits, batch["target"])

    def user_vectors(self, query):
        history = torch.as_tensor(query.history.latest(self.settings.history_length), device=self.device)
        return self.user_side(None, history)

    def item_vectors(self):
        return self.targets
