"""Adapters that run RecBole's sequential models on our split, with the same users and hidden items as other models."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, InputType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.dropout import use_fast_dropout
from recsys_plugins.bridge.features import declare_features
from recsys_plugins.bridge.loaders import require_negatives
from recsys_plugins.bridge.sequences import TARGET_PLACES, items_before, prefix_batches, stock_transform, window_batches
from recsys_plugins.bridge.stock_classes import stock_name
from recsys_plugins.core.query import Query
from recsys_plugins.errors import unknown
from recsys_plugins.models.capabilities import Capabilities

# In these models, the output at a position depends only on the items up to it. They select the last position's output
# with `gather_indexes`.
CAUSAL = ("FDSA", "GRU4Rec", "GRU4RecF", "SASRec", "SASRecF")


class Sequential:
    """An adapter that trains a sequential model on each user's items in order, and lets it score any history."""

    capabilities = Capabilities(history=True)

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        # A model may read field names that its transform writes into the config.
        transform = stock_transform(config, dataset)
        items_field = dataset.iid_field + config["LIST_SUFFIX"]
        length = config["MAX_ITEM_LIST_LENGTH"]
        dataset.set_field_property(items_field, FeatureType.TOKEN_SEQ, FeatureSource.INTERACTION, length)
        # A model that learns from labels reads all features. Other models read those in `selected_features`.
        labelled = config["MODEL_INPUT_TYPE"] == InputType.POINTWISE
        fields = declare_features(dataset) if labelled or "selected_features" in config else {}
        if "selected_features" in config:
            config["selected_features"] = _selected(config.settings.selected_features, fields) or [dataset.iid_field]
        # A user's own class need not name its loss, so it is refused only when it reads negatives and finds none.
        if stock_name(type(self)) and (labelled or config["loss_type"] in ("BPR", None)):
            require_negatives(config)
        super().__init__(config, dataset)  # type: ignore[call-arg]
        self.config, self.dataset, self.transform = config, dataset, transform
        if config["selected_features"] == [dataset.iid_field]:
            self.notes = ["This data has no item features, so the item's id stood in for them."]
        needs_negatives = getattr(self, "needs_negative_sequence", False)
        self.negatives_field = config["NEG_PREFIX"] + items_field if needs_negatives else None

    def batches(self: Any, rng: np.random.Generator) -> Iterator[Interaction]:
        for batch in prefix_batches(self.config, self.dataset, rng):
            if self.negatives_field:
                negatives = torch.from_numpy(rng.integers(1, self.n_items, batch[self.ITEM_SEQ].shape))
                batch[self.negatives_field] = negatives * (batch[self.ITEM_SEQ] > 0)
            batch = self.transform(self.dataset, batch)
            # BERT4Rec divides its loss by the number of masked places, and small data may draw none.
            if self.config["transform"] != "mask_itemseq" or batch[self.config["MASK_INDEX"]].any():
                yield batch

    def query_inputs(self: Any, query: Query) -> Interaction:
        """Return a query as the input of the stock model's `full_sort_predict` or `predict`."""
        inputs = items_before(self.config, query.history, np.arange(len(query)), query.history.lengths)
        inputs[self.USER_ID] = torch.tensor(query.users, dtype=torch.long)
        # Some models compute their loss along with their scores, so they are given a dummy target and dummy negatives.
        inputs[self.ITEM_ID] = torch.zeros(len(query), dtype=torch.long)
        if self.negatives_field:
            inputs[self.negatives_field] = inputs[self.ITEM_SEQ]
        return self.transform(self.dataset, inputs) if self.config["transform"] == "inverse_itemseq" else inputs


class EveryPosition:
    """An adapter that trains a causal model on every position of a sequence in one pass.

    It uses the stock `forward` and loss, and overrides `gather_indexes` to select all target positions.
    """

    target_places: torch.Tensor | None = None

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        one_negative = config["loss_type"] != "BPR" or config["train_neg_sample_args"]["sample_num"] == 1
        self.in_windows = config["every_position"] and config["transform"] is None and one_negative
        if self.in_windows:
            use_fast_dropout(self, config["seed"])

    def batches(self: Any, rng: np.random.Generator) -> Iterator[Interaction]:
        return window_batches(self.config, self.dataset, rng) if self.in_windows else super().batches(rng)  # type: ignore[misc]

    def calculate_loss(self, interaction: Interaction) -> torch.Tensor:
        self.target_places = interaction.interaction.get(TARGET_PLACES)
        try:
            return super().calculate_loss(interaction)  # type: ignore[misc]
        finally:
            self.target_places = None

    def gather_indexes(self, output: torch.Tensor, gather_index: torch.Tensor) -> torch.Tensor:
        if self.target_places is None:
            return super().gather_indexes(output, gather_index)  # type: ignore[misc]
        return output.flatten(0, 1).index_select(0, self.target_places.flatten().nonzero().flatten())


def _selected(names: list[str] | None, fields: dict[str, str]) -> list[str]:
    """Return RecBole's field names for the item features `names`, or for all item features if none are named."""
    for name in names or []:
        if name not in fields:
            raise unknown("item feature in selected_features", name, fields)
    return [fields[name] for name in names or fields]
