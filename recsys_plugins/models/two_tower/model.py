"""TwoTower: a user tower and an item tower whose dot product is the score."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn import functional

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.precision import has_bfloat16
from recsys_plugins.core.query import Query
from recsys_plugins.core.trends import decayed_counts
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.models.base import Embeddings, Plugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.models.text import centred, text_vectors
from recsys_plugins.models.two_tower.batches import stretch_batches, stretch_steps
from recsys_plugins.models.two_tower.defaults import ResolvedSettings
from recsys_plugins.models.two_tower.layers import FeatureBags
from recsys_plugins.models.two_tower.loss import SampledSoftmax
from recsys_plugins.models.two_tower.settings import TwoTowerSettings
from recsys_plugins.models.two_tower.targets import draw_targets, recency
from recsys_plugins.models.two_tower.towers import ItemTower, UserTower

_WARM_UP = 0.05
_SHAPE_STEP = 64
# This is the half-life of the trend, as a multiple of the setting `horizon`.
_TREND_HALF_LIFE = 0.25


class TwoTower(Embeddings, Plugin):
    """Neural retrieval from ids, features and history, trained by in-batch softmax."""

    Settings = TwoTowerSettings
    settings: ResolvedSettings
    capabilities = Capabilities(history=True, features=True, new_items=True, embeddings=True)
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(low=0.001, high=0.03, log=True),
        "temperature": Range(low=0.04, high=0.3, log=True),
        "weight_decay": Range(low=0.01, high=1.0, log=True),
        "dropout_prob": Range(low=0.0, high=0.5),
        "embedding_size": [32, 64, 128, 256],
    }

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)
        self.settings = settings = ResolvedSettings.of(config.settings, dataset)
        config["epochs"] = settings.epochs
        user_features = dataset.users.features if settings.use_features else []
        self.item_features = dataset.items.features if settings.use_features else []
        self.capabilities = Capabilities(
            history=settings.use_history,
            features=bool(user_features),
            new_items=settings.ranks_new_items,
            embeddings=True,
        )

        self.user_side = UserTower(self.n_users, self.n_items, user_features, dataset.ordered, settings)
        self.item_side = ItemTower(self.n_items, self.item_features, settings)
        self.user_codes = [self._tensor(dataset.users.codes[feature.name]) for feature in user_features]
        self.item_bags = self._bags(dataset.items)
        self.feature_names = [feature.name for feature in user_features]
        self.item_columns = [f.name for f in self.item_features] + dataset.items.columns.text * settings.use_text

        self.trained_items = self._tensor(dataset.popularity > 0)
        if settings.use_item_ids:
            self.item_side.popularity.copy_(torch.tensor(self._popularity_prior())[:, None])
        self.trend = self._tensor(self._trend())[:, None]
        self.target_shares = self._tensor(dataset.popularity / len(dataset))
        weights = (self._tensor(dataset.popularity) + 1) ** settings.popularity_power
        weights[0] = 0
        if settings.ranks_new_items:
            # Items without training rows are never drawn as negatives, or the model would learn to rank new items low.
            weights *= self.trained_items
        self.sampling_shares = weights / weights.sum()
        self.steps = stretch_steps(settings)
        self.bfloat16 = settings.mixed_precision and has_bfloat16(self.device)

    def _popularity_prior(self) -> np.ndarray:
        """Return each item's centred log count times `popularity_prior`. Entry 0 is the value for any new item.

        If `half_life` is set, recent rows count more.
        """
        weights = recency(self.dataset.histories, self.settings.half_life)
        counts = np.bincount(self.dataset.histories.items, weights / weights.mean(), self.n_items).astype(np.float32)
        log_counts = np.log(counts + 0.5)
        if self.settings.ranks_new_items:
            log_counts[0] = log_counts[counts > 0].mean()
        return self.settings.popularity_prior * (log_counts - np.average(log_counts, weights=counts))

    def _trend(self) -> np.ndarray:
        """Return each item's bonus for recent demand, which is added to its popularity dimension after training."""
        settings = self.settings
        if not (settings.trend_weight and settings.horizon and settings.popularity_prior):
            return np.zeros(self.n_items, np.float32)
        counts = decayed_counts(self.dataset.histories, self.n_items, settings.horizon * _TREND_HALF_LIFE)
        log_counts = np.log1p(counts)
        # A user's vector holds 1 / sqrt(2) in that dimension, so this scale puts the weight in units of logits.
        scale = settings.trend_weight * settings.temperature * 2**0.5
        return scale * (log_counts - np.average(log_counts, weights=counts))

    def batches(self, rng: np.random.Generator) -> Iterator[Interaction]:
        if self.settings.use_text and not self.item_side.text.any():
            # The texts are encoded here and not in the constructor. Their vectors are saved with the model, so it can
            # be opened without the text encoder.
            vectors = text_vectors(self.dataset.items.texts, self.settings.text_encoder)
            self.item_side.text.copy_(self._tensor(centred(vectors, self.settings.text_size)))
        targets = draw_targets(self.dataset, self.settings, rng)
        return stretch_batches(self.dataset.histories, targets, self.settings, rng)

    def planned_epochs(self, settings: TwoTowerSettings) -> int:
        return ResolvedSettings.of(settings, self.dataset).epochs

    def learning_rate_factor(self, progress: float) -> float:
        """Raise the learning rate during a short warm-up, and then lower it linearly until the last epoch ends."""
        return max(min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP)), 0.01)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return the sampled softmax loss of a batch's targets, with the logQ correction for popular items."""
        users, history, slots = interaction[self.USER_ID], interaction["history"], interaction["slot"]
        candidates, labels, log_q = self._candidates(interaction[self.ITEM_ID])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            features = [codes[users] for codes in self.user_codes]
            inputs = self.user_side.inputs(users * (1 - interaction["anonymous"]), history, features, self.steps)
            queries = self.user_side.head(inputs.flatten(0, 1).index_select(0, slots))
            items = self._encode_items(candidates)
        # Without repeats, seen items are never listed, so no capacity should go into ranking them low.
        hides_seen = self.settings.use_history and not self.dataset.task.repeats
        hidden = self._already_seen(history, slots, candidates) if hides_seen else None
        dtype = torch.bfloat16 if self.bfloat16 else torch.float32
        queries = queries / self.settings.temperature
        return SampledSoftmax.apply(queries.to(dtype), items.to(dtype), log_q, hidden, labels, interaction["weight"])

    def _candidates(self, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Choose the items over which a batch's softmax runs.

        Returns:
            The distinct items among the targets and the sampled negatives, each target's index among them, and the log
            probability of each item being among them (the logQ correction). Duplicates are merged, so that no item is a
            negative for itself.
        """
        count = self.settings.sampled_negatives
        sampled = torch.multinomial(self.sampling_shares, count, replacement=True) if count else targets[:0]
        candidates, columns = torch.cat([targets, sampled]).unique(return_inverse=True)
        draws = len(targets) * self.target_shares[candidates] + count * self.sampling_shares[candidates]
        # Duplicates were merged, so the correction uses the probability of being drawn at least once.
        log_q = torch.log(-torch.expm1(-draws)) * self.settings.logq
        # The CPU's bfloat16 kernels are compiled anew for each shape, so the candidates are padded to one of a few
        # lengths.
        padding = (0, -len(candidates) % _SHAPE_STEP)
        log_q = functional.pad(log_q, padding, value=torch.inf)
        return functional.pad(candidates, padding), columns[: len(targets)], log_q

    def _already_seen(self, history: Tensor, slots: Tensor, candidates: Tensor) -> Tensor:
        """Return a mask of targets by candidates, which is true where the candidate is in the target's history."""
        column_of = history.new_full((self.n_items,), len(candidates))
        column_of[candidates] = torch.arange(len(candidates), device=self.device)
        steps = self.steps
        dtype = torch.int8 if steps <= torch.iinfo(torch.int8).max else torch.int16
        seen_from = (torch.arange(history.shape[1], device=self.device) - history.shape[1] + steps).clamp(min=0)
        first_step = torch.full((len(history), len(candidates) + 1), steps, dtype=dtype, device=self.device)
        columns = column_of.index_select(0, history.flatten()).view_as(history)
        first_step.scatter_(1, columns, seen_from.to(dtype).expand_as(history))
        # A comparison in place is many times faster than one that returns booleans, which torch does not vectorise.
        seen = first_step[:, :-1].index_select(0, slots // steps).le_((slots % steps).to(dtype)[:, None])
        return seen.to(torch.int8).view(torch.bool)

    def user_vectors(self, query: Query) -> Tensor:
        """Return the users' vectors, of shape (len(query), embedding_size) and of unit length."""
        length = int(np.clip(query.history.lengths.max(), 1, self.settings.history_length))
        features = (self._tensor(query.features[name]) for name in self.feature_names)
        return self.user_side(self._tensor(query.users).long(), self._tensor(query.history.latest(length)), *features)

    def item_vectors(self) -> Tensor:
        """Return the items' vectors, of shape (n_items, embedding_size) and of unit length."""
        return self._encode_items(torch.arange(self.n_items, device=self.device))

    def new_item_vectors(self, items: FeatureTable) -> Tensor | None:
        """Return a vector for each row of `items`, computed from its features and text alone."""
        if not self.capabilities.new_items:
            return None
        numbers = torch.arange(1, len(items.frame) + 1, device=self.device)
        text = self._new_text(items.texts[1:]) if self.settings.use_text else self.item_side.text[0 * numbers]
        return self._item_tower(0 * numbers, self.item_side.features(numbers, self._bags(items)), text)

    def _new_text(self, texts: list[str]) -> Tensor:
        encoder, size = self.settings.text_encoder, self.settings.text_size
        trained = text_vectors(self.dataset.items.texts, encoder)
        # The sign of a principal component is arbitrary and may differ between machines, so it is matched to the saved
        # vectors.
        signs = (self._tensor(centred(trained, size)) * self.item_side.text).sum(dim=0).sign()
        return self._tensor(centred(text_vectors(texts, encoder), size, trained)) * signs

    def _encode_items(self, items: Tensor) -> Tensor:
        known = items
        if dropout_prob := self.settings.item_id_dropout_prob:
            # Training shows some items as new, so that the tower learns to place an item by its content alone.
            draws = torch.rand(len(items), device=self.device) if self.training else None
            known = items * (self.trained_items[items] if draws is None else draws >= dropout_prob)
        return self._item_tower(known, self.item_side.features(items, self.item_bags), self.item_side.text[items])

    def _item_tower(self, known: Tensor, features: list[Tensor], text: Tensor) -> Tensor:
        """Return the items' vectors. `known` holds their numbers, with 0 for an item that is treated as new."""
        table: Any = self.user_side.pools[0].table if self.settings.share_item_table else self.item_side.ids
        popularity = self.item_side.popularity[known] + (0 if self.training else self.trend[known])
        return self.item_side([table(known)] if table else [], features, text, popularity)

    def _bags(self, items: FeatureTable) -> list[FeatureBags]:
        return [FeatureBags(feature, items, self.device) for feature in self.item_features]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)
