"""Adapters for RecBole's general models. They leave a model as it is, but let it be exported or train faster."""

from typing import Any

import torch
from recbole.data.interaction import Interaction

from recsys_plugins.core.query import Query
from recsys_plugins.models.base import Embeddings
from recsys_plugins.models.stock.fast_steps import FastBPR, FastLightGCN, FastNeuMF
from recsys_plugins.models.stock.item_to_item import ITEM_TO_ITEM


class _EmbeddingTables(Embeddings):
    """An adapter for models whose score is the dot product of a row of each of two embedding tables."""

    item_columns = ()
    user_embedding: torch.nn.Embedding
    item_embedding: torch.nn.Embedding

    def user_vectors(self, query: Query) -> torch.Tensor:
        return self.user_embedding.weight[query.users]

    def item_vectors(self) -> torch.Tensor:
        return self.item_embedding.weight


class _Propagated(Embeddings):
    """An adapter for graph models, which compute and cache their embeddings at the first prediction after training."""

    item_columns = ()

    def user_vectors(self: Any, query: Query) -> torch.Tensor:
        return self._propagated()[0][query.users]

    def item_vectors(self: Any) -> torch.Tensor:
        return self._propagated()[1]

    def _propagated(self: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if self.restore_user_e is None:
            self.full_sort_predict(Interaction({self.USER_ID: torch.zeros(1, dtype=torch.long)}))
        return self.restore_user_e, self.restore_item_e


# For each of RecBole's general models, the classes that are mixed in before it.
ADAPTERS: dict[str, list[type[Any]]] = {
    **{name: [adapter] for name, adapter in ITEM_TO_ITEM.items()},
    "BPR": [FastBPR, _EmbeddingTables],
    "LightGCN": [FastLightGCN, _Propagated],
    "LINE": [_EmbeddingTables],
    "NeuMF": [FastNeuMF],
    **{name: [_Propagated] for name in ("DGCF", "NCL", "NGCF", "SGL", "SpectralCF")},
}
