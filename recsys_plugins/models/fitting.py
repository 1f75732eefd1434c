"""Build and train a model, or build it and give it saved weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import init_seed

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.memory import memory_guard
from recsys_plugins.bridge.missing_settings import explain_missing_settings
from recsys_plugins.bridge.special_trainers import SPECIAL_TRAINERS
from recsys_plugins.bridge.stock_classes import stock_name
from recsys_plugins.bridge.trainer import Trainer
from recsys_plugins.bridge.weights import Solved, Weights, restore
from recsys_plugins.console import prints_to_stderr
from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.settings import Settings


@dataclass(frozen=True)
class ModelConfig:
    """A model's class, settings and seed: all that determines the model, apart from its data."""

    model_class: type[Any]
    settings: Settings
    seed: int

    @prints_to_stderr()
    def fit(
        self,
        split: Split,
        parts: tuple[str, ...] = PARTS,
        validate: Callable[[TrainedModel], float] | None = None,
        epochs: int | None = None,
    ) -> tuple[TrainedModel, Trainer]:
        """Train the model. Every training in this package goes through here.

        Args:
            split: The data.
            parts: The parts of the split to train on, by default all.
            validate: Gives the model's validation score after an epoch, for early stopping.
            epochs: Stop after this many epochs, without changing the schedule of the learning rate.

        Returns:
            The model, and its trainer, which holds the learning curve and the best epoch.
        """
        dataset = self._training_set(split, parts)
        config = dataset.config
        with memory_guard(config, len(split.user_ids), len(split.item_ids)), explain_missing_settings(config):
            model = self._build(dataset)
            trainer = SPECIAL_TRAINERS.get(stock_name(self.model_class), Trainer)(config, model, epochs)
            trainer.fit(dataset, (lambda: validate(TrainedModel(model, dataset))) if validate else None)
        return TrainedModel(model, dataset), trainer

    @prints_to_stderr()
    def reopen(self, split: Split, parts: tuple[str, ...], weights: Weights) -> TrainedModel:
        """Build the model for these parts of the split, and give it its saved weights."""
        dataset = self._training_set(split, parts)
        if issubclass(self.model_class, Solved):
            # The constructor of such a model does the whole fit, so it is skipped.
            model = object.__new__(self.model_class)
            GeneralRecommender.__init__(model, dataset.config, dataset)
        else:
            model = self._build(dataset)
        restore(model, weights)
        return TrainedModel(model, dataset)

    def _training_set(self, split: Split, parts: tuple[str, ...]) -> TrainingSet:
        return TrainingSet(Config(self.model_class, self.settings, self.seed), split, parts)

    def _build(self, dataset: TrainingSet) -> Any:
        init_seed(self.seed, reproducibility=True)
        return self.model_class(dataset.config, dataset).to(dataset.config["device"])
