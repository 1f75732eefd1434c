"""Base classes of plugins."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import standard_batches
from recsys_plugins.core.query import Query
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.evidence import Contributions, Similarities
from recsys_plugins.models.settings import SearchSpace, TrainingSettings
from recsys_plugins.settings import Settings


class Scoring:
    """A model that scores queries, where RecBole's own can only be given user numbers."""

    # An instance may narrow these to what its settings and data allow.
    capabilities: Capabilities = Capabilities()
    notes: list[str]  # optional: what a fit says about itself, shown under the results table

    def score(self, query: Query) -> torch.Tensor | np.ndarray:
        """Users by item numbers; higher is better. Seen items and column 0 are hidden later."""
        raise NotImplementedError

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        """The terms of one user's scores for `items`, if a score is a sum over history items or neighbours."""
        return None

    def similarities(self, item: int) -> Similarities | None:
        """How like `item` every item is, if the model has a measure of its own."""
        return None


class Embeddings(Scoring):
    """A model whose score is one dot product. A bias is one more dimension."""

    capabilities = Capabilities(embeddings=True)
    embeddings_of = "the items"  # completes "nearness in the model's embedding space of ..."
    item_columns: Sequence[str] | None = None  # the features that item vectors are made from, if the model says

    def user_vectors(self, query: Query) -> torch.Tensor:
        raise NotImplementedError

    def item_vectors(self) -> torch.Tensor:
        """One row for each item number."""
        raise NotImplementedError

    def score(self, query: Query) -> torch.Tensor:
        return self.user_vectors(query) @ self.item_vectors().T


class Ratings(Scoring):
    """A model that also predicts ratings, with uncertainty."""

    def predict_ratings(
        self, query: Query, rows: np.ndarray, items: np.ndarray, level: float = INTERVAL_LEVEL
    ) -> dict[str, np.ndarray]:
        """For each pair of a query row and an item: `rating`, and `low` and `high`, which hold `level` of ratings."""
        raise NotImplementedError

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """One user's list with a bonus for uncertainty: `item`, `score` and more columns.

        It leaves out the `hidden` items, which by default are the history.
        """
        raise NotImplementedError


class Plugin(Scoring, GeneralRecommender):
    """A RecBole model that learns by `calculate_loss` and gradient steps.

    The constructor also runs when a saved model is opened, so it should only allocate. Parameters and buffers
    are saved, and so are the arrays, sparse matrices and JSON values named in `other_parameter_name`.
    """

    Settings: ClassVar[type[Settings]] = TrainingSettings
    search_space: ClassVar[SearchSpace] = {}
    input_type = InputType.PAIRWISE

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        GeneralRecommender.__init__(self, config, dataset)
        self.config = config
        self.settings = config.settings
        self.dataset = dataset

    def batches(self, rng: np.random.Generator) -> Iterator[Interaction]:
        """One epoch. By default, RecBole's pairwise or pointwise batches, as `input_type` says."""
        return standard_batches(self.config, self.dataset, rng)

    def learning_rate_factor(self, progress: float) -> float:
        """Scales the learning rate as `progress` goes from 0 to 1 over `epochs`."""
        return 1.0

    def full_sort_predict(self, interaction: Interaction) -> torch.Tensor:
        query = self.dataset.query(interaction[self.USER_ID].cpu().numpy())
        return torch.as_tensor(self.score(query), device=self.device).reshape(-1)

    def predict(self, interaction: Interaction) -> torch.Tensor:
        users, rows = interaction[self.USER_ID].unique(return_inverse=True)
        scores = self.full_sort_predict(Interaction({self.USER_ID: users})).view(len(users), -1)
        return scores[rows, interaction[self.ITEM_ID]]


class FittedPlugin(Plugin):
    """A plugin with a method of its own: counting, a solver, a sampler. The trainer calls `fit` once."""

    Settings: ClassVar[type[Settings]] = Settings
    type = ModelType.TRADITIONAL
    input_type = InputType.POINTWISE

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)
        # RecBole's own trainer cannot take a model without parameters.
        self.placeholder = torch.nn.Parameter(torch.zeros(1))

    def fit(self) -> None:
        raise NotImplementedError

    def calculate_loss(self, interaction: Interaction) -> torch.Tensor:
        return self.placeholder.sum() * 0
