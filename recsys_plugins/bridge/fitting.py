"""Build and train a model, or build it and give it saved weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recbole.utils import init_seed

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.scorer import Scorer
from recsys_plugins.bridge.trainer import Trainer
from recsys_plugins.bridge.weights import Weights, restore
from recsys_plugins.data.split import Split
from recsys_plugins.settings import Settings


@dataclass(frozen=True)
class Recipe:
    """All that decides a model, apart from its data."""

    model_class: type[Any]
    settings: Settings
    seed: int

    def fit(
        self,
        split: Split,
        parts: tuple[str, ...],
        validate: Callable[[Scorer], float] | None = None,
        epochs: int | None = None,
    ) -> tuple[Scorer, Trainer]:
        model, dataset = self._build(split, parts)
        trainer = Trainer(dataset.config, model)
        trainer.fit(dataset, validate, epochs)
        return Scorer(model, dataset), trainer

    def reopen(self, split: Split, parts: tuple[str, ...], weights: Weights) -> Scorer:
        model, dataset = self._build(split, parts)
        restore(model, weights)
        return Scorer(model, dataset)

    def _build(self, split: Split, parts: tuple[str, ...]) -> tuple[Any, TrainingSet]:
        config = Config(self.model_class, self.settings, self.seed)
        dataset = TrainingSet(config, split, parts)
        init_seed(self.seed, reproducibility=True)
        return self.model_class(config, dataset).to(config["device"]), dataset
