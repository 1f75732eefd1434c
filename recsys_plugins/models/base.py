"""The base classes from which plugins derive."""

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
    """The base of models that score a `Query`, which holds users with their histories and features.

    RecBole's models can only be given user numbers. A subclass defines `score`, or defines `export`, from which `score`
    is then derived.

    Attributes:
        capabilities: What the model can do. An instance may narrow this to what its settings and data allow.
        notes: Optional remarks about the fit, which are shown under the results table.
    """

    capabilities: Capabilities = Capabilities()
    notes: list[str]

    def score(self, query: Query) -> torch.Tensor | np.ndarray:
        """Score every item for each user of a query.

        Args:
            query: The users, with their histories and features.

        Returns:
            An array of shape (len(query), n_items), in which higher is better. The caller hides the items that a user
            has seen, and column 0, which is padding.
        """
        if (scorer := self.export()) is None:
            raise NotImplementedError(f"{type(self).__name__} needs a method `score` or `export`.")
        return scorer.scores(query)

    def export(self) -> Scorer | None:
        """Convert the trained model into a scorer that can be served without torch.

        Returns:
            A scorer from `recsys_plugins.pipeline.scorers`, which must give the same scores as `score`. If this is
            None, a bundle stores each known user's list, and cannot serve visitors.
        """
        return None

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        """Break one user's scores down into the terms that add up to them, for explanations.

        Args:
            query: A query of one user.
            items: The numbers of the items to explain.

        Returns:
            What each item of the history, or each similar user, adds to each score; or None if a score is no such sum.
        """
        return scorer.contributions(query, items) if export_matches_score(self) and (scorer := self.export()) else None

    def similarity_measure(self) -> Similarity | None:
        """Say how the model measures the similarity of items.

        Returns:
            A measure from `recsys_plugins.pipeline.similarity`. If this is None, items are compared by their embeddings
            or by their scores.
        """
        return None


class Embeddings(Scoring):
    """The base of models whose score is the dot product of a user's vector and an item's, which FAISS can search.

    To include a bias, add a dimension to both vectors.

    To serve visitors from a bundle, give the model the attributes `feature_names` and `user_side`. The latter is a
    torch module, which is converted to ONNX. It has an attribute `history_length` and a method `forward(user, history,
    *feature_codes)`, which returns the same vectors as `user_vectors`. There, `user` has the shape (rows,), and
    `history` has the shape (rows, history_length) and is padded on the left with 0.

    Attributes:
        embeddings_of: What the vectors represent. It completes "nearness in the model's embedding space of ...".
        item_columns: The feature columns from which item vectors are made, or None if the model does not say.
    """

    capabilities = Capabilities(embeddings=True)
    embeddings_of = "the items"
    item_columns: Sequence[str] | None = None

    def user_vectors(self, query: Query) -> torch.Tensor:
        """Compute a vector for each user of a query.

        Args:
            query: The users, with their histories and features.

        Returns:
            A tensor of shape (len(query), dimensions).
        """
        raise NotImplementedError

    def item_vectors(self) -> torch.Tensor:
        """Return the items' vectors, of shape (n_items, dimensions). Row `i` belongs to item number `i`."""
        raise NotImplementedError

    def score(self, query: Query) -> torch.Tensor:
        return self.user_vectors(query) @ self.item_vectors().T

    def export(self) -> Scorer:
        with torch.no_grad():
            items = require_finite(np.ascontiguousarray(as_array(self.item_vectors()), np.float32))
        # An inherited `query_encoder` would not follow a subclass's new `user_vectors`, so the generic one is used.
        encoder_is_valid = shortcut_is_valid(self, "query_encoder", "user_vectors")
        encoder = self.query_encoder() if encoder_is_valid else Embeddings.query_encoder(self)
        return VectorScorer(ItemVectors(items), encoder)

    def new_item_vectors(self, items: FeatureTable) -> torch.Tensor | None:
        """Compute vectors for items without any interaction, so that they can be served.

        This is called only if the model declares the capability `new_items`.

        Args:
            items: The features of the new items, with the same columns as `dataset.items`.

        Returns:
            A tensor of shape (len(items.frame), dimensions), without a padding row; or None if the model cannot compute
            it.
        """
        return None

    def query_encoder(self) -> Encoder:
        """Return the encoder that a pipeline uses in place of `user_vectors`. It must give the same vectors."""
        return TorchEncoder(self.user_vectors, getattr(self, "user_side", None), getattr(self, "feature_names", []))


@dataclass(frozen=True, eq=False)
class TorchEncoder(Encoder):
    """An encoder that calls the torch model.

    Attributes:
        encode: The model's `user_vectors`.
        network: The module that a bundle converts to ONNX. If it is None, the bundle serves known users only.
        feature_names: The user features that `network` takes, in order.
    """

    encode: Callable[[Query], torch.Tensor]
    network: Any
    feature_names: list[str]

    @torch.no_grad()
    def vectors(self, query: Query) -> np.ndarray:
        return as_array(self.encode(query)).astype(np.float32, copy=False)


class Ratings(Scoring):
    """The base of models that also predict ratings, with their uncertainty."""

    def predict_ratings(
        self, query: Query, rows: np.ndarray, items: np.ndarray, level: float = INTERVAL_LEVEL
    ) -> dict[str, np.ndarray]:
        """Predict the ratings of pairs of a user and an item.

        Args:
            query: The users, with their histories and features.
            rows: For each pair, the row of its user in `query`.
            items: For each pair, the number of its item.
            level: The probability that a rating falls inside its interval, such as 0.9.

        Returns:
            The arrays `rating`, `low` and `high`, each with one entry for each pair. `low` and `high` are the ends of
            the interval.
        """
        raise NotImplementedError

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Make a list for one user that favours items whose rating is uncertain.

        Args:
            query: A query of one user.
            k: The length of the list.
            factor: The weight of the uncertainty, which is added to the predicted rating.
            hidden: The numbers of the items to leave out. By default, these are the items of the history.

        Returns:
            Equally long arrays, best item first: `item` (the numbers), `score`, and any others that describe the items.
        """
        raise NotImplementedError


class _AcceptsStockArguments(ABCMeta):
    """A metaclass that converts stock RecBole's config and dataset to ours before a plugin's constructor runs."""

    def __call__(cls: Any, config: Any, dataset: Any, *others: Any, **options: Any) -> Any:
        if isinstance(config, StockConfig) and not isinstance(config, Config):
            # This is imported late, because it loads the file readers.
            from recsys_plugins.bridge.stock_runs.conversion import from_stock

            config, dataset = from_stock(cls, config, dataset)
        return super().__call__(config, dataset, *others, **options)


class Plugin(Scoring, GeneralRecommender, metaclass=_AcceptsStockArguments):
    """The base of plugins that learn by gradient steps on the loss that `calculate_loss` returns.

    The constructor also runs when a saved model is opened, so it should create the parameters and do no training.
    Parameters and buffers are saved, and so are the arrays, sparse matrices and JSON values whose attributes are named
    in `other_parameter_name`.

    Args:
        config: RecBole's configuration of the run.
        dataset: The training rows, and the features of users and items.

    Attributes:
        Settings: The class that declares the model's settings and their defaults.
        search_space: The ranges or choices that `recsys tune` tries for each setting.
        settings: The values of the settings in this run.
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
        """Make the training batches of one epoch.

        Args:
            rng: The seeded generator from which to draw all random numbers.

        Returns:
            The batches that `calculate_loss` is given. By default, they are RecBole's pairwise or pointwise batches, as
            `input_type` says.
        """
        return standard_batches(self.config, self.dataset, rng)

    def learning_rate_factor(self, progress: float) -> float:
        """Define the schedule of the learning rate. By default, the rate is constant.

        Args:
            progress: The share of the training that is done, from 0 at its start to 1 after `epochs` epochs.

        Returns:
            The factor by which the learning rate is multiplied.
        """
        return 1.0

    def planned_epochs(self, settings: Any) -> int:
        """Say for how long the model would train, so that `recsys auto` can plan its time.

        Override this if the default of `epochs` depends on the data.

        Args:
            settings: An instance of the model's `Settings`.

        Returns:
            The number of epochs on this training set under these settings.
        """
        return settings.epochs

    def full_sort_predict(self, interaction: Interaction) -> torch.Tensor:
        """Return every item's score for the users in `interaction`, as one flat tensor. Stock RecBole calls this."""
        query = self.dataset.query(interaction[self.USER_ID].cpu().numpy())
        # The scores are copied, because RecBole writes its mask into them.
        return torch.as_tensor(self.score(query), device=self.device).to(torch.float32, copy=True).reshape(-1)

    def predict(self, interaction: Interaction) -> torch.Tensor:
        """Return the score of each pair of a user and an item in `interaction`. Stock RecBole calls this."""
        users, rows = interaction[self.USER_ID].unique(return_inverse=True)
        scores = self.full_sort_predict(Interaction({self.USER_ID: users})).view(len(users), -1)
        return scores[rows, interaction[self.ITEM_ID]]


class FittedPlugin(Plugin):
    """The base of plugins that learn without gradient steps, such as by counting, by a solver or by a sampler."""

    Settings: ClassVar[type[Settings]] = Settings
    type = ModelType.TRADITIONAL
    input_type = InputType.POINTWISE

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)
        # RecBole's trainer refuses a model without parameters.
        self.placeholder = torch.nn.Parameter(torch.zeros(1))

    def fit(self) -> None:
        """Learn from `self.dataset`. The trainer calls this once, and opening a saved model does not call it.

        Name the attributes that hold the result in `other_parameter_name`, so that they are saved.
        """
        raise NotImplementedError

    def calculate_loss(self, interaction: Interaction) -> torch.Tensor:
        return self.placeholder.sum() * 0


def shortcut_is_valid(model: object, shortcut: str, original: str) -> bool:
    """Return whether the method `shortcut` can be trusted to give the same result as the method `original`.

    It cannot if a subclass has overridden `original` and has not also overridden `shortcut`.
    """
    return shortcut in next(vars(cls) for cls in type(model).__mro__ if vars(cls).keys() & {shortcut, original})


def export_matches_score(model: Scoring) -> bool:
    """Return whether `export` still matches `score`. It does not if a subclass has overridden only `score`."""
    return shortcut_is_valid(model, "export", "score")


def as_array(values: torch.Tensor | np.ndarray) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def require_finite(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors, or raise an error if any is not finite, since FAISS would silently leave it out."""
    if not np.isfinite(vectors).all():
        raise UserError("The model has vectors that are not finite. If training diverged, lower its learning_rate.")
    return vectors
