"""Faster gradient steps for the most used general models. The weights and the loss are RecBole's."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy import sparse
from torch.nn import functional

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.dropout import use_fast_dropout
from recsys_plugins.bridge.precision import has_bfloat16

# Sparse gradients are faster once an embedding table has this many times as many rows as a batch.
_LARGE_TABLE = 8
# Items are scored in blocks of this size, so that their hidden layers fit in the processor's cache.
_ITEMS_AT_ONCE = 1024


def _uses_fast_steps(config: Config) -> bool:
    """Return whether to take the fast steps. A GPU does not need them, and they would not be reproducible there."""
    return config["fast_steps"] and config["device"].type == "cpu"


class FastBPR:
    """An adapter that computes BPR's gradients without autograd, and only for the users and items of the batch."""

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        self.sets_gradients = _uses_fast_steps(config)
        self.slots = np.zeros(self.n_users, np.int64), np.zeros(self.n_items, np.int64)

    def set_gradients(self: Any, batch: Interaction) -> float:
        """Set the sparse gradients of both embedding tables for a batch, and return its loss."""
        # This is imported late, because numba is slow to load.
        from recsys_plugins.models.stock.bpr_gradients import accumulate, distinct

        users, chosen, others = (batch[field].numpy() for field in (self.USER_ID, self.ITEM_ID, self.NEG_ITEM_ID))
        tables = self.user_embedding.weight, self.item_embedding.weight
        rows = distinct(users, self.slots[0]), distinct(np.concatenate([chosen, others]), self.slots[1])
        gradients = [np.zeros((len(numbers), self.embedding_size), np.float32) for numbers in rows]
        loss = accumulate(*(table.detach().numpy() for table in tables), users, chosen, others, *self.slots, *gradients)
        for table, numbers, values in zip(tables, rows, gradients, strict=True):
            parts = torch.from_numpy(numbers[None]), torch.from_numpy(values)
            table.grad = torch.sparse_coo_tensor(*parts, table.shape, is_coalesced=True, check_invariants=False)
        return loss


class _Propagate(torch.autograd.Function):
    """The product with a sparse matrix. The matrix is symmetric, so the backward pass is the same product."""

    @staticmethod
    def forward(ctx: Any, vectors: torch.Tensor, *matrix: torch.Tensor) -> torch.Tensor:
        ctx.matrix = columns, starts, weights = matrix
        # A weighted `embedding_bag` equals the product with a CSR matrix, and torch computes it much faster.
        return functional.embedding_bag(
            columns, vectors.detach().contiguous(), starts, mode="sum", per_sample_weights=weights
        )

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _Propagate.apply(outer, *ctx.matrix), None, None, None


class FastLightGCN:
    """An adapter that holds LightGCN's graph as a CSR matrix, which multiplies faster than RecBole's COO matrix."""

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        self.in_rows = _uses_fast_steps(config)
        super().__init__(config, dataset)  # type: ignore[call-arg]

    def get_norm_adj_mat(self: Any) -> torch.Tensor:
        if not self.in_rows:
            return super().get_norm_adj_mat()  # type: ignore[misc]
        edges = sparse.bmat([[None, self.interaction_matrix], [self.interaction_matrix.T, None]], "csr")
        scales = sparse.diags((edges.getnnz(axis=1) + 1e-7) ** -0.5)
        graph = (scales @ edges @ scales).tocsr().sorted_indices().astype(np.float32)
        self.graph = [torch.from_numpy(part) for part in (graph.indices, graph.indptr[:-1], graph.data)]
        return torch.empty(0)

    def forward(self: Any) -> tuple[torch.Tensor, ...]:
        if not self.in_rows:
            return super().forward()  # type: ignore[misc]
        layer = total = self.get_ego_embeddings()
        for _ in range(self.n_layers):
            layer = _Propagate.apply(layer, *self.graph)
            total = total + layer
        return (total / (self.n_layers + 1)).split([self.n_users, self.n_items])


class FastNeuMF:
    """An adapter that trains NeuMF's MLP in bfloat16 where the processor has it, and scores all items in one go."""

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        self.fast = self.scores_all_items = _uses_fast_steps(config) and self.mf_train and self.mlp_train
        self.mlp_type = torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        self.large_table = _LARGE_TABLE * config["train_batch_size"]
        if self.fast:
            use_fast_dropout(self, config["seed"])

    def calculate_loss(self: Any, interaction: Interaction) -> torch.Tensor:
        if not self.fast:
            return super().calculate_loss(interaction)  # type: ignore[misc]
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        products = self._rows(self.user_mf_embedding, users) * self._rows(self.item_mf_embedding, items)
        sides = self._rows(self.user_mlp_embedding, users), self._rows(self.item_mlp_embedding, items)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.mlp_type == torch.bfloat16):
            hidden = self.mlp_layers(torch.cat([side.to(self.mlp_type) for side in sides], dim=1))
        of_mf, of_mlp = self._output_weights()
        return self.loss(products @ of_mf + hidden.float() @ of_mlp + self.predict_layer.bias, interaction[self.LABEL])

    def _rows(self, table: torch.nn.Embedding, numbers: torch.Tensor) -> torch.Tensor:
        if table.num_embeddings > self.large_table:
            return functional.embedding(numbers, table.weight, sparse=True)
        # The backward pass of `index_select` is twice as fast as that of an embedding.
        return table.weight.index_select(0, numbers)

    def _output_weights(self: Any) -> tuple[torch.Tensor, ...]:
        return self.predict_layer.weight[0].split([self.mf_embedding_size, self.mlp_hidden_size[-1]])

    def all_item_scores(self: Any, users: torch.Tensor) -> torch.Tensor:
        """Return the scores that `predict` would give these users for every item.

        The first layer's output is the sum of a user's part and an item's part, so each part is computed only once.
        """
        first, *others = (layer for layer in self.mlp_layers.modules() if isinstance(layer, torch.nn.Linear))
        of_user, of_item = first.weight.chunk(2, dim=1)
        user_parts = functional.linear(self.user_mlp_embedding(users), of_user, first.bias)
        item_parts = functional.linear(self.item_mlp_embedding.weight, of_item)
        of_mf, of_mlp = self._output_weights()
        logits = (self.user_mf_embedding(users) * of_mf) @ self.item_mf_embedding.weight.T + self.predict_layer.bias
        for user_part, user_logits in zip(user_parts, logits, strict=True):
            for items, block in zip(item_parts.split(_ITEMS_AT_ONCE), user_logits.split(_ITEMS_AT_ONCE), strict=True):
                hidden = (items + user_part).relu_()
                for layer in others:
                    hidden = functional.linear(hidden, layer.weight, layer.bias).relu_()
                block.addmv_(hidden, of_mlp)
        return logits.sigmoid_()
