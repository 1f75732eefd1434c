"""Adapters for RecBole's models whose score is a sum over the user's items. They add any history, and export."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.general_recommender import itemknn
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.weights import Solved
from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import Embeddings, Scoring, as_array
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.scorers.base import Contributions, Scorer
from recsys_plugins.pipeline.scorers.history_sum import HistorySum
from recsys_plugins.pipeline.scorers.item_matrix import ItemMatrixScorer
from recsys_plugins.pipeline.scorers.vectors import Encoder
from recsys_plugins.pipeline.similarity import SHARED_USERS, MatrixSimilarity, Similarity

# ItemKNN compares all items, or users, with each other, so its time grows with the square of their number.
MAX_KNN_ROWS = 100_000


class _KNN(Solved, Scoring):
    """The base of the nearest-neighbour models, which have an item form and a user form."""

    capabilities = Capabilities(history=True)

    def load_other_parameter(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        # Only the item form exports itself and takes a history. The user form has fixed neighbours for each user.
        self.capabilities = Capabilities(history=self.export() is not None)


class _ItemKNN(_KNN):
    """An adapter that computes scores when asked, whereas RecBole's class stores one for every user and item."""

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        GeneralRecommender.__init__(self, config, dataset)
        self.method = config["knn_method"]
        if (count := (dataset.user_num if self.method == "user" else dataset.item_num) - 1) > MAX_KNN_ROWS:
            raise UserError(
                f"ItemKNN would work through about {4 * count**2 / 1e9:,.0f} GB of similarities between {count:,} "
                f"{self.method}s, and takes at most {MAX_KNN_ROWS:,}. CosineCF compares only the pairs that overlap."
            )
        self.interaction_matrix = dataset.inter_matrix(form="csr").astype(np.float32)
        similarity = itemknn.ComputeSimilarity(self.interaction_matrix, config["k"], config["shrink"], self.method)
        self.w = similarity.compute_similarity()[1].tocsr()
        self.load_other_parameter({})

    def export(self) -> Scorer | None:
        return ItemMatrixScorer(self.w) if self.method == "item" else None

    def score(self, query: Query) -> np.ndarray:
        scorer = self.export()
        return scorer.scores(query) if scorer else (self.w[query.users] @ self.interaction_matrix).toarray()

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        if self.method == "user":
            return Contributions.of_product("users", self.w[query.users], self.interaction_matrix, items)
        return super().contributions(query, items)

    def similarity_measure(self) -> Similarity | None:
        return MatrixSimilarity(SHARED_USERS, self.w.T.tocsr()) if self.method == "item" else None


class _ItemMatrix(Solved, Scoring):
    """An adapter for the models that learn a matrix of items by items, which they call `item_similarity`."""

    capabilities = Capabilities(history=True)

    def export(self) -> Scorer:
        return ItemMatrixScorer(self._matrix)

    def similarity_measure(self) -> Similarity:
        return MatrixSimilarity("the weight that the model learnt between them", self._matrix)

    @property
    def _matrix(self: Any) -> np.ndarray | sparse.csr_matrix:
        if sparse.issparse(self.item_similarity):
            self.item_similarity = self.item_similarity.tocsr()
            return self.item_similarity
        return np.asarray(self.item_similarity)


class _ADMMSLIM(_ItemMatrix):
    def export(self: Any) -> Scorer:
        bias = self.item_means - self.item_means @ self._matrix if self.center_columns else None
        return ItemMatrixScorer(self._matrix, bias=bias)


class _AsymKNN(_KNN):
    """An adapter whose item form ranks as RecBole's does. It omits the user's factor and the power `q`.

    Neither changes the order of a user's items.
    """

    # This is None if the model stores every user's scores instead, as the user form does.
    item_weights: sparse.csr_matrix | None = None

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        if self.method == "item":
            scales = np.asarray(self.w.power(2).sum(axis=1)).ravel() ** (1 - self.beta)
            self.item_weights = (self.w @ sparse.diags(1 / (scales + 1e-6))).tocsr()
            del self.pred_mat
        self.load_other_parameter({})

    def export(self) -> Scorer | None:
        return None if self.item_weights is None else ItemMatrixScorer(self.item_weights)

    def score(self: Any, query: Query) -> Any:
        if scorer := self.export():
            return scorer.scores(query)
        return self.full_sort_predict(Interaction({self.USER_ID: torch.tensor(query.users)}))


class _SummedHistory(Embeddings):
    """The base of adapters whose user vector is a sum of one vector for each item of the history."""

    capabilities = Capabilities(history=True, embeddings=True)
    item_columns = ()

    def user_vectors(self: Any, query: Query) -> torch.Tensor:
        return torch.tensor(self.query_encoder().vectors(query), device=self.device)


class _WithoutSplitWarning:
    """An adapter that changes `split_to=0` to 1. Both score all items at once, but RecBole warns about 0."""

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        config["split_to"] = config["split_to"] or 1
        super().__init__(config, dataset)  # type: ignore[call-arg]


class _FISM(_WithoutSplitWarning, _SummedHistory):
    """An adapter that leaves out the user's bias, which does not change the order of a user's items."""

    def query_encoder(self: Any) -> Encoder:
        return HistorySum(as_array(self.item_src_embedding.weight), self.alpha)

    def item_vectors(self: Any) -> torch.Tensor:
        return torch.column_stack([self.item_dst_embedding.weight, self.item_bias])


class _NCEPLRec(Solved, _SummedHistory):
    """An adapter that keeps the matrix which turns a history into a user's vector. RecBole's class discards it."""

    projection: np.ndarray

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        GeneralRecommender.__init__(self, config, dataset)
        interactions = dataset.inter_matrix(form="csr").astype(np.float32)
        rarity = np.log(self.n_users / interactions.getnnz(axis=0).clip(min=1) ** config["beta"]).clip(min=0)
        options = {"power_iteration_normalizer": "QR", "random_state": config["seed"]}
        _, strengths, directions = randomized_svd(interactions @ sparse.diags(rarity), config["rank"], **options)
        projection = directions.T * np.sqrt(strengths)
        users = interactions @ projection
        gram = users.T @ users + config["reg_weight"] * np.eye(len(strengths))
        items = np.linalg.solve(gram, (interactions.T @ users).T)
        self.projection = projection.astype(np.float32)
        self.item_embeddings = torch.tensor(items, dtype=torch.float32, device=self.device)

    def query_encoder(self) -> Encoder:
        return HistorySum(self.projection)

    def item_vectors(self: Any) -> torch.Tensor:
        return torch.nn.functional.pad(self.item_embeddings.T, (0, 1))


ITEM_TO_ITEM: dict[str, type[Any]] = {
    "ADMMSLIM": _ADMMSLIM,
    "AsymKNN": _AsymKNN,
    "EASE": _ItemMatrix,
    "FISM": _FISM,
    "ItemKNN": _ItemKNN,
    "NAIS": _WithoutSplitWarning,
    "NCEPLRec": _NCEPLRec,
    "SLIMElastic": _ItemMatrix,
}
