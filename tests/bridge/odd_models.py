"""Plain RecBole models that behave badly on purpose. Tests name them as `odd_models.py:Class`."""

import os
import signal

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType


class Constant(GeneralRecommender):
    input_type = InputType.PAIRWISE
    value = 1.0

    def full_sort_predict(self, interaction):
        return torch.full((len(interaction) * self.n_items,), self.value, dtype=torch.float64)


class NotANumber(Constant):
    value = float("nan")


class Flat(Constant):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.weight = torch.nn.Parameter(torch.ones(1))

    def calculate_loss(self, interaction):
        print("chatter")
        return self.weight.square(), self.weight.abs()


class Memoriser(Flat):
    """Scores 1 for every pair in its dataset or its batches, and -1 for every negative."""

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.register_buffer("memory", torch.tensor(dataset.inter_matrix().toarray()))

    def calculate_loss(self, interaction):
        self.memory[interaction["user_id"], interaction["neg_item_id"]] = -1
        self.memory[interaction["user_id"], interaction["item_id"]] = 1
        return self.weight.square()

    def full_sort_predict(self, interaction):
        return self.memory[interaction["user_id"]]


class Killed(Constant):
    """Dies while its run is being written."""

    def other_parameter(self):
        from recsys_plugins.store import experiment

        experiment.save_file = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        return {}
