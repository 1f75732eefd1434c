"""Base classes of plugins."""

from abc import ABCMeta
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from recbole.config import Config as StockConfig
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import standard_batches
from recsys_plugins.core.query import Query
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import SearchSpace, TrainingSettings
from recsys_plugins.pipeline.scorers.base import Contributions, Scorer
from recsys_plugins.pipeline.scorers.vectors import Encoder, ItemVectors, VectorScorer
from recsys_plugins.pipeline.similarity import Similarity
from recsys_plugins.settings import Settings


class Scoring:
    """A model that scores queries, where RecBole's own can only be given user numbers.

    Write `score`, or `export`, from which it then follows.

    Attributes:
        capabilities: What it can do. An instance may narrow them to what its settings and data allow.
        notes: Optional. What a fit says about itself, shown under the results table.
    """

    capabilities: Capabilities = Capabilities()
    notes: list[str]

    def score(self, query: Query) -> torch.Tensor | np.ndarray:
        """Scores of shape (len(query), n_items); higher is better. Seen items and column 0 are hidden later."""
        if (scorer := self.export()) is None:
            raise NotImplementedError(f"{type(self).__name__} needs a method `score` or `export`.")
        return scorer.scores(query)

    def export(self) -> Scorer | None:
        """The trained model as one of `recsys_plugins.pipeline.scorers`, which must give the scores of `score`.

        With None, a bundle stores each known user's list, and cannot serve visitors.
        """
        return None

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        """For explanations: the terms of one user's scores for the item numbers `items`, if a score is a sum."""
        return scorer.contributions(query, items) if export_is_current(self) and (scorer := self.export()) else None

    def similarity_measure(self) -> Similarity | None:
        """One of `recsys_plugins.pipeline.similarity`, if the model has a measure of its own for similar items."""
        return None


class Embeddings(Scoring):
    """A model whose score is one dot product, which FAISS can search. A bias is one more dimension.

    To serve visitors from a bundle, give it `feature_names` and a module `user_side`, which goes to ONNX. That has
    `history_length` and `forward(user, history, *feature_codes)`, and returns what `user_vectors` does. `user` has the
    shape (rows,), and `history` (rows, history_length), padded on the left with 0.

    Attributes:
        embeddings_of: Completes "nearness in the model's embedding space of ...".
        item_columns: The features that item vectors are made from, if the model says.
    """

    capabilities = Capabilities(embeddings=True)
    embeddings_of = "the items"
    item_columns: Sequence[str] | None = None

    def user_vectors(self, query: Query) -> torch.Tensor:
        """Shape (len(query), dimensions)."""
        raise NotImplementedError

    def item_vectors(self) -> torch.Tensor:
        """Shape (n_items, dimensions), with one row for each item number."""
        raise NotImplementedError

    def score(self, query: Query) -> torch.Tensor:
        return self.user_vectors(query) @ self.item_vectors().T

    def export(self) -> Scorer:
        with torch.no_grad():
            items = require_finite(np.ascontiguousarray(as_array(self.item_vectors()), np.float32))
        current = defined_with(self, "query_encoder", "user_vectors")
        return VectorScorer(ItemVectors(items), self.query_encoder() if current else Embeddings.query_encoder(self))

    def new_item_vectors(self, items: FeatureTable) -> torch.Tensor | None:
        """Vectors for items that have no interaction at all, so that they can be served. Needs `new_items`.

        Args:
            items: Their features, with the columns of `dataset.items`.

        Returns:
            Shape (len(items.frame), dimensions), without a padding row; or None if the model cannot make them.
        """
        return None

    def query_encoder(self) -> Encoder:
        """What gives the vectors of `user_vectors` in a pipeline."""
        return TorchEncoder(self.user_vectors, getattr(self, "user_side", None), getattr(self, "feature_names", []))


@dataclass(frozen=True, eq=False)
class TorchEncoder(Encoder):
    """Asks the model itself. For a bundle, `network` is turned into ONNX; without one it serves known users only."""

    encode: Callable[[Query], torch.Tensor]
    network: Any
    feature_names: list[str]

    @torch.no_grad()
    def vectors(self, query: Query) -> np.ndarray:
        return as_array(self.encode(query)).astype(np.float32, copy=False)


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


class _BuiltEitherWay(ABCMeta):
    """A plugin's constructor is given our Config and TrainingSet, even if its caller is stock RecBole."""

    def __call__(cls: Any, config: Any, dataset: Any, *others: Any, **options: Any) -> Any:
        if isinstance(config, StockConfig) and not isinstance(config, Config):
            from recsys_plugins.bridge.stock_runs.conversion import from_stock  # imports the file readers

            config, dataset = from_stock(cls, config, dataset)
        return super().__call__(config, dataset, *others, **options)


class Plugin(Scoring, GeneralRecommender, metaclass=_BuiltEitherWay):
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

    def planned_epochs(self, settings: Any) -> int:
        """Return how many epochs the model would train on its training set under these settings.

        Override this if the default of `epochs` depends on the data. `recsys auto` plans its time by it.
        """
        return settings.epochs

    def full_sort_predict(self, interaction: Interaction) -> torch.Tensor:
        query = self.dataset.query(interaction[self.USER_ID].cpu().numpy())
        # A copy, since RecBole writes its mask into the scores.
        return torch.as_tensor(self.score(query), device=self.device).to(torch.float32, copy=True).reshape(-1)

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


def defined_with(model: object, shortcut: str, original: str) -> bool:
    """Whether the method `shortcut` can stand for `original`: no subclass has replaced the latter alone."""
    return shortcut in next(vars(cls) for cls in type(model).__mro__ if vars(cls).keys() & {shortcut, original})


def export_is_current(model: Scoring) -> bool:
    return defined_with(model, "export", "score")


def as_array(values: torch.Tensor | np.ndarray) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def require_finite(vectors: np.ndarray) -> np.ndarray:
    """FAISS would silently leave out an item whose vector is not."""
    if not np.isfinite(vectors).all():
        raise UserError("The model has vectors that are not finite. If training diverged, lower its learning_rate.")
    return vectors
