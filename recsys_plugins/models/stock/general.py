"""Adapters of RecBole's general models: the same model, able to export itself or faster to train."""

from typing import Any

import torch
from recbole.data.interaction import Interaction

from recsys_plugins.core.query import Query
from recsys_plugins.models.base import Embeddings
from recsys_plugins.models.stock.fast_steps import FastBPR, FastLightGCN, FastNeuMF
from recsys_plugins.models.stock.item_to_item import ITEM_TO_ITEM


class _Tables(Embeddings):
    """Scores by the dot product of two embedding tables."""

    item_columns = ()
    user_embedding: torch.nn.Embedding
    item_embedding: torch.nn.Embedding

    def user_vectors(self, query: Query) -> torch.Tensor:
        return self.user_embedding.weight[query.users]

    def item_vectors(self) -> torch.Tensor:
        return self.item_embedding.weight


class _Propagated(Embeddings):
    """A graph model, whose embeddings are cached by its first prediction after training."""

    item_columns = ()

    def user_vectors(self: Any, query: Query) -> torch.Tensor:
        return self._propagated()[0][query.users]

    def item_vectors(self: Any) -> torch.Tensor:
        return self._propagated()[1]

    def _propagated(self: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if self.restore_user_e is None:
            self.full_sort_predict(Interaction({self.USER_ID: torch.zeros(1, dtype=torch.long)}))
        return self.restore_user_e, self.restore_item_e


class _BPR(FastBPR, _Tables):
    pass


class _LightGCN(FastLightGCN, _Propagated):
    pass


ADAPTERS: dict[str, type[Any]] = {
    **ITEM_TO_ITEM,
    "BPR": _BPR,
    "LightGCN": _LightGCN,
    "LINE": _Tables,
    "NeuMF": FastNeuMF,
    **dict.fromkeys(["DGCF", "NCL", "NGCF", "SGL", "SpectralCF"], _Propagated),
}
