"""The sequential models whose score is a dot product, split into a query encoder and item vectors for export."""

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
class Inputs:
    user: Tensor  # shape (rows,)
    items: Tensor  # shape (rows, length), padded on the right
    lengths: Tensor  # shape (rows,)
    latest: Tensor  # the same items, padded on the left


@dataclass(frozen=True)
class Form:
    """The two sides of the product in a model's `full_sort_predict`. The defaults suit most models."""

    query: Callable[[Any, Inputs], Tensor] = lambda model, given: model(given.items, given.lengths)
    items: Callable[[Any], Tensor] = lambda model: model.item_embedding.weight
    portable: bool = True  # false if `forward` leaves torch, loops over values or reads `.data`, which ONNX cannot hold


def _masked_query(model: Any, given: Inputs) -> Tensor:
    items, places = model.with_mask(given.items, given.lengths)
    return functional.pad(model.gather_indexes(model(items), places), (0, 1), value=1.0)


FORMS: dict[str, Form] = {
    **dict.fromkeys(["FDSA", "GRU4Rec", "GRU4RecF", "LightSANs", "NARM", "SASRec", "SASRecF", "SINE", "STAMP"], Form()),
    **dict.fromkeys(["FEARec", "GCSAN", "SRGNN"], Form(portable=False)),
    "BERT4Rec": Form(
        _masked_query, lambda model: torch.column_stack([model.item_embedding.weight[:-1], model.output_bias])
    ),
    "Caser": Form(lambda model, given: model(given.user[:, None], given.items)),
    "CORE": Form(
        lambda model, given: model(given.items),
        lambda model: functional.normalize(model.item_embedding.weight) / model.temperature,
    ),
    "FOSSIL": Form(lambda model, given: model(given.items, given.lengths, given.user), portable=False),
    "FPMC": Form(
        lambda model, given: torch.cat([model.UI_emb(given.user), model.LI_emb(given.latest[:, -1])], dim=1),
        lambda model: torch.column_stack([model.IU_emb.weight, model.IL_emb.weight]),
    ),
    "HGN": Form(
        lambda model, given: model(given.items, given.user), lambda model: model.item_embedding_for_prediction.weight
    ),
    "HRM": Form(lambda model, given: model(given.items, given.user, given.lengths), portable=False),
    "NextItNet": Form(lambda model, given: model(given.items)),
    "NPE": Form(lambda model, given: model(given.items, given.user), lambda model: model.item_embedding.weight.relu()),
    "SHAN": Form(lambda model, given: model(given.latest, given.user), portable=False),
}


class _QueryEncoder(torch.nn.Module):
    # The `forward` of a user's subclass was not written for ONNX, so a bundle does without it if it does not convert.
    optional = True

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.history_length = model, model.max_seq_length

    def forward(self, user: Tensor, history: Tensor) -> Tensor:
        lengths = (history > 0).sum(dim=1).clamp(min=1)
        steps = torch.arange(self.history_length, device=history.device)
        items = history.gather(1, (steps + self.history_length - lengths[:, None]) % self.history_length)
        return self.model.form.query(self.model, Inputs(user, items, lengths, history))


class SequentialVectors(Embeddings):
    """Mixed in before `Sequential`, with the model's `form`."""

    capabilities = Capabilities(history=True, embeddings=True)
    form: Form

    @property
    def user_side(self) -> torch.nn.Module | None:
        return _QueryEncoder(self) if self.form.portable else None

    def user_vectors(self: Any, query: Query) -> Tensor:
        arrays = query.users, query.history.latest(self.max_seq_length)
        return _QueryEncoder(self)(*(torch.tensor(array, dtype=torch.long, device=self.device) for array in arrays))

    def item_vectors(self) -> Tensor:
        return self.form.items(self)
