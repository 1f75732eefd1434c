"""RecBole's sequential models on our split, with the users and the mask that all other models have."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from recbole.utils import InputType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import standard_batches
from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.models.base import Scoring
from recsys_plugins.models.capabilities import Capabilities

SEQUENTIAL_MODELS = ("BERT4Rec", "GRU4Rec", "SASRec")


class Sequential(Scoring):
    capabilities = Capabilities(history=True)
    input_type = InputType.PAIRWISE

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        # BERT4Rec reads field names that its transform writes into the config.
        transform = construct_transform(config)
        super().__init__(config, dataset)  # type: ignore[call-arg]
        self.config, self.dataset, self.transform = config, dataset, transform

    def batches(self: Any, rng: np.random.Generator) -> Iterator[Interaction]:
        """Every row but a user's first is a target for the rows before it."""
        dataset = self.dataset
        for batch in standard_batches(self.config, dataset, rng):
            batch = batch[torch.nonzero(batch[dataset.time_field]).flatten()]
            if len(batch):
                users, places = batch[self.USER_ID].numpy(), batch[dataset.time_field].long().numpy()
                batch.update(self._sequences(dataset.histories, users, places))
                batch = self.transform(dataset, batch)
                # BERT4Rec divides its loss by the number of masked places, and small data may draw none.
                if self.config["transform"] != "mask_itemseq" or batch[self.config["MASK_INDEX"]].any():
                    yield batch

    def score(self: Any, query: Query) -> torch.Tensor:
        sequences = self._sequences(query.history, np.arange(len(query)), query.history.lengths)
        return self.full_sort_predict(sequences.to(self.device))

    def _sequences(self: Any, histories: Histories, rows: np.ndarray, places: np.ndarray) -> Interaction:
        """The latest items before each place, padded on the right as RecBole expects."""
        lengths, steps = np.minimum(places, self.max_seq_length), np.arange(self.max_seq_length)
        starts = histories.offsets[rows] + places - lengths
        items = histories.items.take(starts[:, None] + steps, mode="clip") * (steps < lengths[:, None])
        return Interaction({self.ITEM_SEQ: torch.tensor(items).long(), self.ITEM_SEQ_LEN: torch.tensor(lengths)})
