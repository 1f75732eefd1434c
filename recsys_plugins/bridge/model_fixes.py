"""Fixes for faults of individual RecBole models. A fix is mixed into the model and into users' subclasses of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction
from recbole.utils import ModelType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.sampling import NegativeSampler
from recsys_plugins.bridge.sequences import items_before

# Maps a stock model's name to the class that fixes it. Subclasses of `_Fix` add themselves.
FIXES: dict[str, type[Any]] = {}


class _Fix:
    """The base class of a fix. A subclass names the RecBole models that it applies to in `models`.

    The fix comes just before RecBole's class among a model's bases, so `super()` refers to RecBole's class.
    """

    def __init_subclass__(cls, models: Sequence[str] = ()) -> None:
        super().__init_subclass__()
        FIXES.update(dict.fromkeys(models, cls))

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        self.apply_fix(config, dataset)

    def apply_fix(self, config: Config, dataset: TrainingSet) -> None:
        """Change the model after RecBole's constructor has run."""


class _ADMMSLIMFix(_Fix, models=["ADMMSLIM"]):
    """Scores without the random noise that RecBole adds to break ties, so that repeated calls agree."""

    def full_sort_predict(self: Any, interaction: Interaction) -> torch.Tensor:
        means = self.item_means * self.center_columns
        rows = self.interaction_matrix[interaction[self.USER_ID].cpu().numpy()].toarray()
        return torch.from_numpy(np.asarray((rows - means) @ self.item_similarity + means)).flatten()


class _DGCFFix(_Fix, models=["DGCF"]):
    """Limits the sample of users and items for the correlation loss, which can exceed a small dataset."""

    def apply_fix(self: Any, config: Config, dataset: TrainingSet) -> None:
        self.cor_batch_size = min(self.cor_batch_size, self.n_users, self.n_items)


class _DIENFix(_Fix, models=["DIEN"]):
    """Asks for a negative for each item of a sequence, which RecBole would supply through a special dataset class."""

    needs_negative_sequence = True


class _ENMFFix(_Fix, models=["ENMF"]):
    """Declares that the model trains on batches of users, as an autoencoder does."""

    trains_on_users = True


class _GCMCFix(_Fix, models=["GCMC"]):
    """Ranks by the difference of the two logits. RecBole ranks by one logit, but only the difference is trained."""

    def forward(self, *inputs: Any) -> torch.Tensor:
        logits = super().forward(*inputs)  # type: ignore[misc]
        return logits - logits[:, :1]


class _NCEPLRecFix(_Fix, models=["NCEPLRec"]):
    """Declares that the constructor fits the model. RecBole would go on to train it for 300 epochs."""

    type = ModelType.TRADITIONAL


class _LINEFix(_Fix, models=["LINE"]):
    """Replaces RecBole's sampler of negative users, which loops forever on an item that every user has."""

    def apply_fix(self, config: Config, dataset: TrainingSet) -> None:
        self.user_sampler = NegativeSampler(dataset.histories.matrix(dataset.item_num).T.tocsr())
        self.rng = np.random.default_rng(config["seed"])

    def sampler(self: Any, items: torch.Tensor) -> torch.Tensor:
        numbers = items.cpu().numpy()
        users, possible = np.zeros_like(numbers), self.user_sampler.unseen_counts[numbers] > 0
        users[possible] = self.user_sampler.uniform(numbers[possible], self.rng)
        return torch.tensor(users, device=self.device)


class _NCLFix(_Fix, models=["NCL"]):
    """Clusters on the CPU, into at most as many clusters as there are vectors. RecBole's version needs a GPU."""

    def run_kmeans(self: Any, vectors: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        import faiss

        kmeans = faiss.Kmeans(vectors.shape[1], min(self.k, len(vectors)), min_points_per_centroid=1)
        kmeans.train(vectors)
        centroids = torch.nn.functional.normalize(torch.tensor(kmeans.centroids, device=self.device))
        return centroids, torch.tensor(kmeans.assign(vectors)[1], device=self.device)


class _BERT4RecFix(_Fix, models=["BERT4Rec"]):
    """Keeps the first item of a short history. RecBole always drops it to make room for the mask token."""

    def with_mask(self: Any, items: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Append the mask token to each sequence. Return the new sequences and the mask's position in each."""
        drops = (lengths >= items.shape[1] if self.config["keep_first_item"] else lengths > 0).long()
        steps, places = torch.arange(items.shape[1], device=items.device), lengths - drops
        shifted = torch.nn.functional.pad(items, (0, 1)).gather(1, steps + drops[:, None])
        return torch.where(steps == places[:, None], self.mask_token, shifted), places

    def full_sort_predict(self: Any, interaction: Interaction) -> torch.Tensor:
        items, places = self.with_mask(interaction[self.ITEM_SEQ], interaction[self.ITEM_SEQ_LEN])
        outputs = self.gather_indexes(self.forward(items), places)
        return outputs @ self.item_embedding.weight[: self.n_items].T + self.output_bias


class _RerankingFix(_Fix, models=["GRU4RecCPR", "SASRecCPR"]):
    """Limits the number of reranked items to the size of the catalogue."""

    def apply_fix(self: Any, config: Config, dataset: TrainingSet) -> None:
        self.reranker_CAN_NUM = [min(count, self.n_items) for count in self.reranker_CAN_NUM]


class _SHANFix(_Fix, models=["SHAN"]):
    """Ranks from left-padded sequences, as in training. RecBole ranks from right-padded ones."""

    def full_sort_predict(self: Any, interaction: Interaction) -> torch.Tensor:
        as_trained = Interaction({**interaction.interaction, self.ITEM_SEQ: interaction[self.INVERSE_ITEM_SEQ]})
        return super().full_sort_predict(as_trained)  # type: ignore[misc]


class _FEARecFix(_Fix, models=["FEARec"]):
    """Adds the sequences that the model reads from the dataset, and groups rows by item in less than quadratic time."""

    def get_same_item_index(self: Any, dataset: TrainingSet) -> dict[int, np.ndarray]:
        histories, rows = dataset.histories, dataset.inter_feat
        sequences = items_before(self.config, histories, histories.owners, rows[dataset.time_field].long().numpy())
        sequences[self.ITEM_SEQ_LEN].clamp_(min=1)
        rows.update(sequences)
        return pd.DataFrame({"item": histories.items}).groupby("item").indices


class _FwFMFix(_Fix, models=["FwFM"]):
    """Makes the weights of field pairs a trainable parameter. In RecBole they keep their random initial values."""

    def apply_fix(self: Any, config: Config, dataset: TrainingSet) -> None:
        self.weight = torch.nn.Parameter(self.weight.detach())
