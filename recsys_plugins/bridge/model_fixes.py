"""Faults of single stock models. Each fix is mixed into the model, and into any subclass of it that a user writes."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import ModelType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.sampling import NegativeSampler
from recsys_plugins.bridge.sequences import items_before


class _Fix:
    """Comes just before the stock class among a model's bases, so `super()` is that class."""

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        self.apply_fix(config, dataset)

    def apply_fix(self, config: Config, dataset: TrainingSet) -> None:
        """Called once the stock constructor has run."""


class _ADMMSLIM:
    """It breaks ties with fresh noise, so that no two calls agree."""

    def full_sort_predict(self: Any, interaction: Interaction) -> torch.Tensor:
        means = self.item_means * self.center_columns
        rows = self.interaction_matrix[interaction[self.USER_ID].cpu().numpy()].toarray()
        return torch.from_numpy(np.asarray((rows - means) @ self.item_similarity + means)).flatten()


class _DGCF(_Fix):
    """It samples more users than small data has."""

    def apply_fix(self: Any, config: Config, dataset: TrainingSet) -> None:
        self.cor_batch_size = min(self.cor_batch_size, self.n_users, self.n_items)


class _DIEN:
    """DIEN learns to tell each item of a sequence from a negative, which RecBole supplies by a special dataset."""

    needs_negative_sequence = True


class _ENMF:
    """ENMF trains on batches of users, as an autoencoder does, but does not say so."""

    trains_on_users = True


class _GCMC:
    """It ranks by one of two logits, but training fixes only their difference."""

    def forward(self, *inputs: Any) -> torch.Tensor:
        logits = super().forward(*inputs)  # type: ignore[misc]
        return logits - logits[:, :1]


class _NCEPLRec:
    """It is solved in its constructor, but does not say so, and would be trained for 300 epochs."""

    type = ModelType.TRADITIONAL


class _LINE(_Fix):
    """Its sampler of negative users never returns for an item that every user has."""

    def apply_fix(self, config: Config, dataset: TrainingSet) -> None:
        self.user_sampler = NegativeSampler(dataset.histories.matrix(dataset.item_num).T.tocsr())
        self.rng = np.random.default_rng(config["seed"])

    def sampler(self: Any, items: torch.Tensor) -> torch.Tensor:
        numbers = items.cpu().numpy()
        users, possible = np.zeros_like(numbers), self.user_sampler.free[numbers] > 0
        users[possible] = self.user_sampler.uniform(numbers[possible], self.rng)
        return torch.tensor(users, device=self.device)


class _NCL:
    """Its clustering asks for a GPU, and for more clusters than small data has users."""

    def run_kmeans(self: Any, vectors: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        import faiss

        kmeans = faiss.Kmeans(vectors.shape[1], min(self.k, len(vectors)), min_points_per_centroid=1)
        kmeans.train(vectors)
        centroids = torch.nn.functional.normalize(torch.tensor(kmeans.centroids, device=self.device))
        return centroids, torch.tensor(kmeans.assign(vectors)[1], device=self.device)


class _BERT4Rec:
    """To make room for its mask it drops the first item of every history, even of a short one."""

    def with_mask(self: Any, items: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The sequences with the mask after their last item, and its place in each."""
        drops = (lengths >= items.shape[1] if self.config["keep_first_item"] else lengths > 0).long()
        steps, places = torch.arange(items.shape[1], device=items.device), lengths - drops
        shifted = torch.nn.functional.pad(items, (0, 1)).gather(1, steps + drops[:, None])
        return torch.where(steps == places[:, None], self.mask_token, shifted), places

    def full_sort_predict(self: Any, interaction: Interaction) -> torch.Tensor:
        items, places = self.with_mask(interaction[self.ITEM_SEQ], interaction[self.ITEM_SEQ_LEN])
        outputs = self.gather_indexes(self.forward(items), places)
        return outputs @ self.item_embedding.weight[: self.n_items].T + self.output_bias


class _Reranking(_Fix):
    """It reranks more items than a small catalogue has."""

    def apply_fix(self: Any, config: Config, dataset: TrainingSet) -> None:
        self.reranker_CAN_NUM = [min(count, self.n_items) for count in self.reranker_CAN_NUM]


class _SHAN:
    """It trains on sequences that are padded on the left, and ranks from ones that are padded on the right."""

    def full_sort_predict(self: Any, interaction: Interaction) -> torch.Tensor:
        as_trained = Interaction({**interaction.interaction, self.ITEM_SEQ: interaction[self.INVERSE_ITEM_SEQ]})
        return super().full_sort_predict(as_trained)  # type: ignore[misc]


class _FEARec:
    """It compares all rows with each other to group them by item, and reads every row's sequence from the dataset."""

    def get_same_item_index(self: Any, dataset: TrainingSet) -> dict[int, np.ndarray]:
        histories, rows = dataset.histories, dataset.inter_feat
        sequences = items_before(self.config, histories, histories.owners, rows[dataset.time_field].long().numpy())
        sequences[self.ITEM_SEQ_LEN].clamp_(min=1)
        rows.update(sequences)
        by_item = defaultdict(list)
        for row, item in enumerate(histories.items.tolist()):
            by_item[item].append(row)
        return {item: np.array(own) for item, own in by_item.items()}


class _FwFM(_Fix):
    """The weights of its pairs of fields are no parameter, so they stay random."""

    def apply_fix(self: Any, config: Config, dataset: TrainingSet) -> None:
        self.weight = torch.nn.Parameter(self.weight.detach())


FIXES: dict[str, type[Any]] = {
    "ADMMSLIM": _ADMMSLIM,
    "BERT4Rec": _BERT4Rec,
    "DGCF": _DGCF,
    "DIEN": _DIEN,
    "ENMF": _ENMF,
    "FEARec": _FEARec,
    "FwFM": _FwFM,
    "GCMC": _GCMC,
    "GRU4RecCPR": _Reranking,
    "LINE": _LINE,
    "NCEPLRec": _NCEPLRec,
    "NCL": _NCL,
    "SASRecCPR": _Reranking,
    "SHAN": _SHAN,
}
