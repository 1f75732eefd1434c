"""A model written for RecBole alone: recsys run examples/plugins/plain_mf.py:PlainMF"""

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.init import xavier_normal_initialization
from recbole.model.loss import BPRLoss
from recbole.utils import InputType


class PlainMF(GeneralRecommender):
    """Matrix factorisation with a pairwise loss."""

    input_type = InputType.PAIRWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        size = config["embedding_size"] or 32
        self.users = torch.nn.Embedding(self.n_users, size)
        self.items = torch.nn.Embedding(self.n_items, size)
        self.apply(xavier_normal_initialization)

    def calculate_loss(self, interaction):
        users = self.users(interaction[self.USER_ID])
        chosen, other = self.items(interaction[self.ITEM_ID]), self.items(interaction[self.NEG_ITEM_ID])
        return BPRLoss()((users * chosen).sum(dim=1), (users * other).sum(dim=1))

    def predict(self, interaction):
        return (self.users(interaction[self.USER_ID]) * self.items(interaction[self.ITEM_ID])).sum(dim=1)

    def full_sort_predict(self, interaction):
        return (self.users(interaction[self.USER_ID]) @ self.items.weight.T).reshape(-1)
