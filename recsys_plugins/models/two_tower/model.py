"""TwoTower: a user tower and an item tower whose dot product is the score."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn import functional

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.query import Query
from recsys_plugins.models.base import Embeddings, Plugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.models.text import centred, text_vectors
from recsys_plugins.models.two_tower.batches import STEPS, stretch_batches
from recsys_plugins.models.two_tower.loss import SampledSoftmax
from recsys_plugins.models.two_tower.settings import Resolved, TwoTowerSettings
from recsys_plugins.models.two_tower.towers import ItemTower, UserTower

_WARM_UP = 0.05
_SHAPE_STEP = 64


class TwoTower(Embeddings, Plugin):
    """Neural retrieval from ids, features and history, trained by in-batch softmax."""

    Settings = TwoTowerSettings
    settings: Resolved
    capabilities = Capabilities(history=True, features=True, new_items=True, embeddings=True)
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(low=0.001, high=0.03, log=True),
        "temperature": Range(low=0.04, high=0.3, log=True),
        "weight_decay": Range(low=0.01, high=1.0, log=True),
        "dropout_prob": Range(low=0.0, high=0.5),
        "embedding_size": [32, 64, 128],
    }

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)
        self.settings = settings = Resolved.of(config.settings, dataset)
        user_features = dataset.users.features if settings.use_features else []
        item_features = dataset.items.features if settings.use_features else []
        item_ids = settings.use_item_ids
        self.capabilities = Capabilities(
            history=settings.use_history, features=bool(user_features), new_items=not item_ids, embeddings=True
        )

        self.user_side = UserTower(self.n_users, self.n_items, user_features, dataset.ordered, settings)
        self.item_side = ItemTower(self.n_items, item_features, settings)
        self.user_codes = [self._tensor(dataset.users.codes[feature.name]) for feature in user_features]
        self.item_codes = [self._tensor(dataset.items.codes[feature.name]) for feature in item_features]
        self.feature_names = [feature.name for feature in user_features]

        if item_ids:
            log_counts = np.log(dataset.popularity + 0.5)
            prior = settings.popularity_prior * (log_counts - np.average(log_counts, weights=dataset.popularity))
            self.item_side.popularity.copy_(torch.tensor(prior)[:, None])
        # Metrics count each user once, so the most active must not drown out the rest.
        self.user_weights = self._tensor(dataset.histories.lengths).clamp(min=1) ** -settings.activity_power
        self.item_columns = [f.name for f in item_features] + dataset.items.columns.text * settings.use_text

        self.target_shares = self._tensor(dataset.popularity / len(dataset))
        weights = (self._tensor(dataset.popularity) + 1) ** settings.popularity_power
        weights[0] = 0
        if not item_ids:
            weights *= self.target_shares > 0  # new items must not be learnt as negatives
        self.sampling_shares = weights / weights.sum()
        self.bfloat16 = settings.mixed_precision and _has_bfloat16(self.device)

    def batches(self, rng: np.random.Generator) -> Iterator[Interaction]:
        if self.settings.use_text and not self.item_side.text.any():
            # Not in the constructor: the vectors are saved, so that a saved model opens without the encoder.
            vectors = text_vectors(self.dataset.items.texts, self.settings.text_encoder)
            self.item_side.text.copy_(self._tensor(centred(vectors, self.settings.text_size)))
        return stretch_batches(self.dataset.histories, self.dataset.ordered, self.settings, rng)

    def learning_rate_factor(self, progress: float) -> float:
        return max(min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP)), 0.01)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        users, history, slots = interaction[self.USER_ID], interaction["history"], interaction["slot"]
        candidates, labels, log_chances = self._candidates(interaction[self.ITEM_ID])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            features = [codes[users] for codes in self.user_codes]
            inputs = self.user_side.inputs(users * (1 - interaction["anonymous"]), history, features, STEPS)
            queries = self.user_side.head(inputs.flatten(0, 1).index_select(0, slots))
            items = self._encode_items(candidates)
        # Seen items are never listed, so no capacity should go into ranking them low.
        hidden = self._already_seen(history, slots, candidates) if self.settings.use_history else None
        dtype = torch.bfloat16 if self.bfloat16 else torch.float32
        queries = queries / self.settings.temperature
        return SampledSoftmax.apply(
            queries.to(dtype), items.to(dtype), log_chances, hidden, labels, self.user_weights[users[slots // STEPS]]
        )

    def _candidates(self, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The batch's distinct items, so that none is its own negative; each target's column; and logQ."""
        count = self.settings.sampled_negatives
        sampled = torch.multinomial(self.sampling_shares, count, replacement=True) if count else targets[:0]
        candidates, columns = torch.cat([targets, sampled]).unique(return_inverse=True)
        draws = len(targets) * self.target_shares[candidates] + count * self.sampling_shares[candidates]
        # The chance of being drawn at least once, since repeats were merged.
        log_chances = torch.log(-torch.expm1(-draws)) * self.settings.logq
        # The CPU's bfloat16 kernels are compiled for each shape, so shapes should repeat.
        padding = (0, -len(candidates) % _SHAPE_STEP)
        log_chances = functional.pad(log_chances, padding, value=torch.inf)
        return functional.pad(candidates, padding), columns[: len(targets)], log_chances

    def _already_seen(self, history: Tensor, slots: Tensor, candidates: Tensor) -> Tensor:
        """Targets by candidates: whether the candidate is in the history before that target."""
        column_of = history.new_full((self.n_items,), len(candidates))
        column_of[candidates] = torch.arange(len(candidates), device=self.device)
        seen_from = (torch.arange(history.shape[1], device=self.device) - history.shape[1] + STEPS).clamp(min=0)
        first_step = torch.full((len(history), len(candidates) + 1), STEPS, dtype=torch.int8, device=self.device)
        first_step.scatter_(1, column_of[history], seen_from.to(torch.int8).expand_as(history))
        return first_step[:, :-1].index_select(0, slots // STEPS) <= (slots % STEPS).to(torch.int8)[:, None]

    def user_vectors(self, query: Query) -> Tensor:
        length = int(np.clip(query.history.lengths.max(), 1, self.settings.history_length))
        features = (self._tensor(query.features[name]) for name in self.feature_names)
        return self.user_side(self._tensor(query.users).long(), self._tensor(query.history.latest(length)), *features)

    def item_vectors(self) -> Tensor:
        return self._encode_items(torch.arange(self.n_items, device=self.device))

    def _encode_items(self, items: Tensor) -> Tensor:
        return self.item_side(items, [codes[items] for codes in self.item_codes])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
