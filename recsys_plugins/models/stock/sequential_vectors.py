"""Split the sequential models whose score is a dot product into a query encoder and item vectors, for export."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recsys_plugins.core.query import Query
from recsys_plugins.models.base import Embeddings
from recsys_plugins.models.capabilities import Capabilities


@dataclass(frozen=True)
class SequenceInputs:
    """Users and their histories, in each of the layouts that RecBole's sequential models take.

    Attributes:
        user: The user numbers, of shape (rows,).
        items: The histories, of shape (rows, length), padded on the right.
        lengths: The number of items in each history, of shape (rows,).
        latest: The same histories, padded on the left.
    """

    user: Tensor
    items: Tensor
    lengths: Tensor
    latest: Tensor


@dataclass(frozen=True)
class DotProduct:
    """The two factors of the dot product in a model's `full_sort_predict`. The defaults suit most models.

    Attributes:
        query: Computes the users' vectors from the model and its inputs.
        items: Computes the items' vectors from the model.
        portable: Whether `query` can be converted to ONNX. It cannot if the model's `forward` calls code outside torch,
            loops over a tensor's values or reads `.data`.
    """

    query: Callable[[Any, SequenceInputs], Tensor] = lambda model, given: model(given.items, given.lengths)
    items: Callable[[Any], Tensor] = lambda model: model.item_embedding.weight
    portable: bool = True


def _masked_query(model: Any, given: SequenceInputs) -> Tensor:
    """Return BERT4Rec's output at a mask token after each history, with a last dimension of 1 for the item bias."""
    items, places = model.with_mask(given.items, given.lengths)
    return functional.pad(model.gather_indexes(model(items), places), (0, 1), value=1.0)


FORMS: dict[str, DotProduct] = {
    **dict.fromkeys(
        ["FDSA", "GRU4Rec", "GRU4RecF", "LightSANs", "NARM", "SASRec", "SASRecF", "SINE", "STAMP"], DotProduct()
    ),
    **dict.fromkeys(["FEARec", "GCSAN", "SRGNN"], DotProduct(portable=False)),
    "BERT4Rec": DotProduct(
        _masked_query, lambda model: torch.column_stack([model.item_embedding.weight[:-1], model.output_bias])
    ),
    "Caser": DotProduct(lambda model, given: model(given.user[:, None], given.items)),
    "CORE": DotProduct(
        lambda model, given: model(given.items),
        lambda model: functional.normalize(model.item_embedding.weight) / model.temperature,
    ),
    "FOSSIL": DotProduct(lambda model, given: model(given.items, given.lengths, given.user), portable=False),
    "FPMC": DotProduct(
        lambda model, given: torch.cat([model.UI_emb(given.user), model.LI_emb(given.latest[:, -1])], dim=1),
        lambda model: torch.column_stack([model.IU_emb.weight, model.IL_emb.weight]),
    ),
    "HGN": DotProduct(
        lambda model, given: model(given.items, given.user), lambda model: model.item_embedding_for_prediction.weight
    ),
    "HRM": DotProduct(lambda model, given: model(given.items, given.user, given.lengths), portable=False),
    "NextItNet": DotProduct(lambda model, given: model(given.items)),
    "NPE": DotProduct(
        lambda model, given: model(given.items, given.user), lambda model: model.item_embedding.weight.relu()
    ),
    "SHAN": DotProduct(lambda model, given: model(given.latest, given.user), portable=False),
}


class _QueryEncoder(torch.nn.Module):
    # A user's subclass may not convert to ONNX. If so, the export goes on without this encoder.
    optional = True

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.history_length = model, model.max_seq_length

    def forward(self, user: Tensor, history: Tensor) -> Tensor:
        lengths = (history > 0).sum(dim=1).clamp(min=1)
        steps = torch.arange(self.history_length, device=history.device)
        items = history.gather(1, (steps + self.history_length - lengths[:, None]) % self.history_length)
        return self.model.form.query(self.model, SequenceInputs(user, items, lengths, history))


class SequentialVectors(Embeddings):
    """An adapter that gives a sequential model the embeddings that `form` describes. It goes before `Sequential`."""

    capabilities = Capabilities(history=True, embeddings=True)
    form: DotProduct

    @property
    def user_side(self) -> torch.nn.Module | None:
        return _QueryEncoder(self) if self.form.portable else None

    def user_vectors(self: Any, query: Query) -> Tensor:
        arrays = query.users, query.history.latest(self.max_seq_length)
        return _QueryEncoder(self)(*(torch.tensor(array, dtype=torch.long, device=self.device) for array in arrays))

    def item_vectors(self) -> Tensor:
        return self.form.items(self)
