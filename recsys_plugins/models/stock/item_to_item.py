"""RecBole's models whose score is a sum over the user's items. Here they take any history, and export themselves."""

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

_LEARNT = "the weight that the model learnt between them"


class _ItemKNN(Solved, Scoring):
    """Scores on demand, where the stock class stores every user-item score."""

    capabilities = Capabilities(history=True)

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
        self._narrow_capabilities()

    def load_other_parameter(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self._narrow_capabilities()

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

    def _narrow_capabilities(self) -> None:
        """The user form finds its neighbours once, among the users that it is trained on."""
        self.capabilities = Capabilities(history=self.method == "item")


class _EASE(Solved, Scoring):
    capabilities = Capabilities(history=True)
    item_similarity: np.ndarray

    def export(self) -> Scorer:
        return ItemMatrixScorer(np.asarray(self.item_similarity))

    def similarity_measure(self) -> Similarity:
        return MatrixSimilarity(_LEARNT, np.asarray(self.item_similarity))


class _ADMMSLIM(_EASE):
    def export(self: Any) -> Scorer:
        matrix = np.asarray(self.item_similarity)
        bias = self.item_means - self.item_means @ matrix if self.center_columns else None
        return ItemMatrixScorer(matrix, bias=bias)


class _SLIMElastic(Solved, Scoring):
    capabilities = Capabilities(history=True)
    item_similarity: sparse.spmatrix

    def export(self) -> Scorer:
        self.item_similarity = self.item_similarity.tocsr()
        return ItemMatrixScorer(self.item_similarity)

    def similarity_measure(self) -> Similarity:
        return MatrixSimilarity(_LEARNT, self.item_similarity.tocsr())


class _AsymKNN(Solved, Scoring):
    """The item form ranks as the stock class does, without its factor for each user and its power `q`."""

    capabilities = Capabilities(history=True)
    # None if the model holds every user's scores instead, as the user form does.
    item_weights: sparse.csr_matrix | None = None

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        if self.method == "item":
            scales = np.asarray(self.w.power(2).sum(axis=1)).ravel() ** (1 - self.beta)
            self.item_weights = (self.w @ sparse.diags(1 / (scales + 1e-6))).tocsr()
            del self.pred_mat
        self.load_other_parameter({})

    def load_other_parameter(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.capabilities = Capabilities(history=self.item_weights is not None)

    def export(self) -> Scorer | None:
        return None if self.item_weights is None else ItemMatrixScorer(self.item_weights)

    def score(self: Any, query: Query) -> Any:
        if scorer := self.export():
            return scorer.scores(query)
        return self.full_sort_predict(Interaction({self.USER_ID: torch.tensor(query.users)}))


class _SummedHistory(Embeddings):
    """An item-to-item matrix of low rank, held as its two factors."""

    capabilities = Capabilities(history=True, embeddings=True)
    item_columns = ()

    def user_vectors(self: Any, query: Query) -> torch.Tensor:
        return torch.tensor(self.query_encoder().vectors(query), device=self.device)


class _InPieces:
    """`split_to=0` scores all items at once, as 1 does, but warns and names an option of RecBole's command line."""

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        config["split_to"] = config["split_to"] or 1
        super().__init__(config, dataset)  # type: ignore[call-arg]


class _FISM(_InPieces, _SummedHistory):
    """It leaves out the user's bias, which no ranking depends on."""

    def query_encoder(self: Any) -> Encoder:
        return HistorySum(as_array(self.item_src_embedding.weight), self.alpha)

    def item_vectors(self: Any) -> torch.Tensor:
        return torch.column_stack([self.item_dst_embedding.weight, self.item_bias])


class _NCEPLRec(Solved, _SummedHistory):
    """Keeps the projection of items, which the stock constructor discards once it has made the users' vectors."""

    projection: np.ndarray

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        GeneralRecommender.__init__(self, config, dataset)
        had = dataset.inter_matrix(form="csr").astype(np.float32)
        rarity = np.log(self.n_users / had.getnnz(axis=0).clip(min=1) ** config["beta"]).clip(min=0)
        options = {"power_iteration_normalizer": "QR", "random_state": config["seed"]}
        _, strengths, directions = randomized_svd(had @ sparse.diags(rarity), config["rank"], **options)
        projection = directions.T * np.sqrt(strengths)
        users = had @ projection
        items = np.linalg.solve(users.T @ users + config["reg_weight"] * np.eye(len(strengths)), (had.T @ users).T)
        self.projection = projection.astype(np.float32)
        self.item_embeddings = torch.tensor(items, dtype=torch.float32, device=self.device)

    def query_encoder(self) -> Encoder:
        return HistorySum(self.projection)

    def item_vectors(self: Any) -> torch.Tensor:
        return torch.nn.functional.pad(self.item_embeddings.T, (0, 1))


ITEM_TO_ITEM: dict[str, type[Any]] = {
    "ADMMSLIM": _ADMMSLIM,
    "AsymKNN": _AsymKNN,
    "EASE": _EASE,
    "FISM": _FISM,
    "ItemKNN": _ItemKNN,
    "NAIS": _InPieces,
    "NCEPLRec": _NCEPLRec,
    "SLIMElastic": _SLIMElastic,
}
