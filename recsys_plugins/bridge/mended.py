"""Subclasses of RecBole's models that learn and score the same, and can do more or need less."""

from typing import Any, ClassVar

import numpy as np
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.general_recommender import bpr, itemknn

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.data.query import Query
from recsys_plugins.models.base import Embeddings, Scoring


class BPR(Embeddings, bpr.BPR):
    """Matrix factorisation with a pairwise ranking loss."""

    def user_vectors(self, query: Query) -> torch.Tensor:
        return self.user_embedding(torch.tensor(query.users, device=self.device))

    def item_vectors(self) -> torch.Tensor:
        return self.item_embedding.weight


class ItemKNN(Scoring, itemknn.ItemKNN):
    """Cosine neighbours. Scores on demand, where the stock class stores every user-item score."""

    other_parameter_name: ClassVar[list[str]] = ["w"]

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        GeneralRecommender.__init__(self, config, dataset)
        self.method = config["knn_method"]
        self.interaction_matrix = dataset.inter_matrix(form="csr").astype(np.float32)
        similarity = itemknn.ComputeSimilarity(self.interaction_matrix, config["k"], config["shrink"], self.method)
        self.w = similarity.compute_similarity()[1].tocsr()

    def score(self, query: Query) -> np.ndarray:
        if self.method == "user":
            return (self.w[query.users] @ self.interaction_matrix).toarray()
        return (self.interaction_matrix[query.users] @ self.w).toarray()


MENDED: dict[str, type[Any]] = {model.__name__: model for model in (BPR, ItemKNN)}
