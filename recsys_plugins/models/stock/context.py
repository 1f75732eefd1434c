"""RecBole's context-aware models, which predict a label from the features of a user and an item."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.features import declare_features
from recsys_plugins.bridge.loaders import require_negatives, standard_batches


class ContextAware:
    """An adapter that trains a context-aware model with label 1 for training rows and 0 for sampled negatives.

    The model sees the two ids and their features, and no column of the interaction, since a rating or a time is not
    known when recommending.
    """

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        require_negatives(config)
        declare_features(dataset)
        super().__init__(config, dataset)  # type: ignore[call-arg]
        self.config, self.dataset = config, dataset
        self.side_fields = [
            side.to(config["device"]) for side in (dataset.get_user_feature(), dataset.get_item_feature())
        ]

    def batches(self: Any, rng: np.random.Generator) -> Iterator[Interaction]:
        for batch in standard_batches(self.config, self.dataset, rng):
            described = self._with_features(batch.to(self.device))
            described[self.LABEL] = batch[self.LABEL]
            yield described

    def predict(self, interaction: Interaction) -> torch.Tensor:
        return super().predict(self._with_features(interaction))  # type: ignore[misc]

    def _with_features(self: Any, pairs: Interaction) -> Interaction:
        numbers = pairs[self.dataset.uid_field], pairs[self.dataset.iid_field]
        sides = zip(self.side_fields, numbers, strict=True)
        return Interaction({name: side[name].index_select(0, rows) for side, rows in sides for name in side})
