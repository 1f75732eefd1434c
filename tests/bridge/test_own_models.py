"""A researcher's own RecBole classes: what they are told about settings, and where their copies run."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from recbole.model.abstract_recommender import SequentialRecommender

from recsys_plugins import UserError
from recsys_plugins.bridge.devices import copy_to_device
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.models.stock.sequential_vectors import FORMS
from tests.bridge.test_families import DATA, fitted
from tests.helpers import split_of


class LastItem(SequentialRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.items = torch.nn.Embedding(self.n_items, config["width"])
        self.scale = 1 / config["T"]

    def full_sort_predict(self, interaction):
        last = self.gather_indexes(self.items(interaction[self.ITEM_SEQ]), interaction[self.ITEM_SEQ_LEN] - 1)
        return last @ self.items.weight.T * self.scale

    def calculate_loss(self, interaction):
        return torch.nn.functional.cross_entropy(self.full_sort_predict(interaction), interaction[self.POS_ITEM_ID])


class LastItemPairwise(LastItem):
    def calculate_loss(self, interaction):
        return self.full_sort_predict(interaction).gather(1, interaction[self.NEG_ITEM_ID][:, None]).mean()


@pytest.mark.parametrize(("given", "missing"), [({"T": 2}, "width"), ({"width": 4}, "T")])
def test_a_setting_that_nobody_gave_is_named(given, missing):
    with pytest.raises(UserError, match=rf"reads config\['{missing}'\], for which(?s:.*)--set LastItem.{missing}="):
        fitted(LastItem, **given)


def test_only_a_model_that_reads_negatives_needs_them():
    settings = {"width": 4, "T": 2, "train_neg_sample_args": None}
    assert fitted(LastItem, **settings).model.items.weight.grad.any()
    for model, own in ((LastItemPairwise, settings), ("BPR", {"train_neg_sample_args": None})):
        with pytest.raises(UserError, match="train_neg_sample_args cannot be null"):
            fitted(model, **own)


@cache
def with_tags():
    items = FeatureTable(
        FeatureColumns(multi_valued={"tags": " "}), DATA.items.frame.assign(tags="new cheap")[["tags"]]
    )
    return split_of(replace(DATA, items=items))


@pytest.mark.parametrize("name", [name for name, form in FORMS.items() if form.portable])
def test_a_copy_on_another_device_uses_nothing_of_the_original_device(name):
    """The export copies a model from a GPU to the CPU. The device `meta` stands in for a second device here."""
    encoder = fitted(name, with_tags()).model.user_side
    inputs = torch.ones(1, dtype=torch.long), torch.ones((1, encoder.history_length), dtype=torch.long)
    expected = encoder(*inputs)
    moved = copy_to_device(encoder, "meta")
    vectors = moved(*(tensor.to("meta") for tensor in inputs))
    assert vectors.is_meta and vectors.shape == expected.shape
    assert torch.equal(encoder(*inputs), expected)
    if layer := getattr(moved.model, "feature_embed_layer", None):
        assert layer.item_feat["item.tags"].is_meta and layer.token_seq_embedding_table["item"][0].weight.is_meta

    for module in encoder.modules():
        if "device" in vars(module):
            module.device = torch.device("cuda")
    assert torch.equal(copy_to_device(encoder, "cpu")(*inputs), expected)
