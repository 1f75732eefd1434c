"""Subclasses of RecBole's general models that learn the same, and mend a fault, do more or need less."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.general_recommender import itemknn
from recbole.utils import ModelType, get_model
from scipy import sparse

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.sampling import NegativeSampler
from recsys_plugins.bridge.weights import Solved
from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import Embeddings, Scoring
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.scorers.base import Contributions, Scorer
from recsys_plugins.pipeline.scorers.item_matrix import ItemMatrixScorer
from recsys_plugins.pipeline.similarity import SHARED_USERS, MatrixSimilarity, Similarity

# ItemKNN compares all items, or users, with each other, so its time grows with the square of their number.
MAX_KNN_ROWS = 100_000

# The graph models fill their adjacency matrix through this method, which SciPy removed.
sparse.dok_matrix._update = lambda matrix, cells: matrix._dict.update(cells)


class _Tables(Embeddings):
    """Scores by the dot product of two embedding tables."""

    item_columns = ()
    user_embedding: torch.nn.Embedding
    item_embedding: torch.nn.Embedding

    def user_vectors(self, query: Query) -> torch.Tensor:
        return self.user_embedding.weight[query.users]

    def item_vectors(self) -> torch.Tensor:
        return self.item_embedding.weight


class _Margins(torch.autograd.Function):
    """Each user's score of one item less that of another. Autograd would copy every batch several times more."""

    @staticmethod
    def forward(ctx: Any, user_table: torch.Tensor, item_table: torch.Tensor, *numbers: torch.Tensor) -> torch.Tensor:
        user, chosen, other = numbers
        users = user_table.index_select(0, user)
        gaps = item_table.index_select(0, chosen).sub_(item_table.index_select(0, other))
        ctx.save_for_backward(user_table, item_table, users, gaps, *numbers)
        return (users * gaps).sum(dim=1)

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        user_table, item_table, users, gaps, user, chosen, other = ctx.saved_tensors
        by_user = torch.zeros_like(user_table).index_add_(0, user, gaps.mul_(outer[:, None]))
        by_item = torch.zeros_like(item_table).index_add_(0, chosen, users.mul_(outer[:, None]))
        return by_user, by_item.index_add_(0, other, users.neg_()), None, None, None


class _BPR(_Tables):
    """The same loss, faster on a CPU. On CUDA, adding by index is not repeatable."""

    def calculate_loss(self: Any, interaction: Interaction) -> torch.Tensor:
        tables = self.user_embedding.weight, self.item_embedding.weight
        if tables[0].is_cuda:
            return super().calculate_loss(interaction)  # type: ignore[misc]
        numbers = (interaction[field] for field in (self.USER_ID, self.ITEM_ID, self.NEG_ITEM_ID))
        return self.loss(_Margins.apply(*tables, *numbers), 0)


class _Propagated(Embeddings):
    """A graph model, whose embeddings are cached by its first prediction after training."""

    item_columns = ()

    def user_vectors(self: Any, query: Query) -> torch.Tensor:
        return self._propagated()[0][query.users]

    def item_vectors(self: Any) -> torch.Tensor:
        return self._propagated()[1]

    def _propagated(self: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if self.restore_user_e is None:
            self.full_sort_predict(Interaction({self.USER_ID: torch.zeros(1, dtype=torch.long)}))
        return self.restore_user_e, self.restore_item_e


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
        return MatrixSimilarity("the weight that the model learnt between them", np.asarray(self.item_similarity))


class _ADMMSLIM(_EASE):
    """The stock class breaks ties with fresh noise, so that no two calls agree."""

    def export(self: Any) -> Scorer:
        matrix = np.asarray(self.item_similarity)
        bias = self.item_means - self.item_means @ matrix if self.center_columns else None
        return ItemMatrixScorer(matrix, bias=bias)


class _DGCF(_Propagated):
    """The stock class samples more users than small data has."""

    cor_batch_size: int

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        get_model("DGCF").__init__(self, config, dataset)
        self.cor_batch_size = min(self.cor_batch_size, self.n_users, self.n_items)


class _GCMC:
    """The stock class ranks by one of two logits, but training fixes only their difference."""

    def forward(self: Any, *inputs: Any) -> torch.Tensor:
        logits = get_model("GCMC").forward(self, *inputs)
        return logits - logits[:, :1]


class _NCEPLRec(Solved):
    type = ModelType.TRADITIONAL


class _LINE(_Tables):
    """The stock sampler of negative users never returns for an item that every user has."""

    def __init__(self: Any, config: Config, dataset: TrainingSet) -> None:
        get_model("LINE").__init__(self, config, dataset)
        self.user_sampler = NegativeSampler(dataset.histories.matrix(dataset.item_num).T.tocsr())
        self.rng = np.random.default_rng(config["seed"])

    def sampler(self: Any, items: torch.Tensor) -> torch.Tensor:
        numbers = items.cpu().numpy()
        users, possible = np.zeros_like(numbers), self.user_sampler.free[numbers] > 0
        users[possible] = self.user_sampler.uniform(numbers[possible], self.rng)
        return torch.tensor(users, device=self.device)


class _NCL(_Propagated):
    """The stock clustering asks for a GPU, and for more clusters than small data has users."""

    def run_kmeans(self: Any, vectors: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        import faiss

        kmeans = faiss.Kmeans(vectors.shape[1], min(self.k, len(vectors)), min_points_per_centroid=1)
        kmeans.train(vectors)
        centroids = torch.nn.functional.normalize(torch.tensor(kmeans.centroids, device=self.device))
        return centroids, torch.tensor(kmeans.assign(vectors)[1], device=self.device)


MENDS: dict[str, type[Any]] = {
    "ADMMSLIM": _ADMMSLIM,
    "BPR": _BPR,
    "DGCF": _DGCF,
    "EASE": _EASE,
    "GCMC": _GCMC,
    "ItemKNN": _ItemKNN,
    "LINE": _LINE,
    "NCEPLRec": _NCEPLRec,
    "NCL": _NCL,
    **dict.fromkeys(["LightGCN", "NGCF", "SGL", "SpectralCF"], _Propagated),
    **dict.fromkeys(["AsymKNN", "SLIMElastic"], Solved),
}
