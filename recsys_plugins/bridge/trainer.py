"""RecBole's Trainer, for every model alike."""

import math
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AutoEncoderMixin
from recbole.trainer import Trainer as StockTrainer
from recbole.utils import ModelType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import standard_batches, user_batches
from recsys_plugins.bridge.optimizers import OPTIMIZERS, Optimizer
from recsys_plugins.bridge.weights import Weights, capture, restore
from recsys_plugins.console import track
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import FittedPlugin, Plugin
from recsys_plugins.models.stock import catalogue as stock
from recsys_plugins.models.stock.sequential import Sequential
from recsys_plugins.models.trained import TrainedModel


class Trainer(StockTrainer):
    """Writes no file and starts no thread, so the stock constructor is skipped."""

    def __init__(self, config: Config, model: Any) -> None:
        self.config, self.model, self.device = config, model, config["device"]
        self.rng = np.random.default_rng(config["seed"])
        self.best_epoch = 0
        self.curve: list[dict[str, float]] = []  # epoch, loss, seconds and, if measured, valid

    def fit(
        self, dataset: TrainingSet, validate: Callable[[TrainedModel], float] | None, epochs: int | None = None
    ) -> None:
        """Train, and leave the model with the weights that validated best, or else with the last.

        `epochs` ends training early without changing its schedule, to repeat a run up to its best epoch.
        """
        if isinstance(self.model, FittedPlugin):
            self.model.fit()
        elif self.model.type != ModelType.TRADITIONAL and any(p.requires_grad for p in self.model.parameters()):
            self._descend(dataset, validate, epochs or self.config["epochs"])

    def _descend(self, dataset: TrainingSet, validate: Callable[[TrainedModel], float] | None, epochs: int) -> None:
        self.optimizer = self._build_optimizer()
        best: Weights | None = None
        best_score, stalled = -math.inf, 0
        for epoch in track(range(1, epochs + 1), f"Training {self.config['model']}"):
            started = perf_counter()
            loss = self._train_epoch(dataset, epoch - 1)
            self.curve.append({"epoch": epoch, "loss": loss, "seconds": perf_counter() - started})
            if validate is None:
                self.best_epoch = epoch
            elif epoch % self.config["eval_step"] == 0 or epoch == epochs:
                score = self.curve[-1]["valid"] = validate(TrainedModel(self.model, dataset))
                # An equal score is no gain, or a flat model would never stop.
                stalled = 0 if score > best_score else stalled + 1
                if not stalled:
                    best, best_score, self.best_epoch = capture(self.model), score, epoch
                elif stalled > self.config["stopping_step"]:
                    break
        if best is not None:
            restore(self.model, best)

    def _build_optimizer(self, **kwargs: Any) -> Optimizer:
        return OPTIMIZERS[self.config["learner"]](
            kwargs.get("params", self.model.parameters()),
            lr=self.config["learning_rate"],
            weight_decay=self.config["weight_decay"],
        )

    def _train_epoch(self, dataset: TrainingSet, epoch_idx: int) -> float:
        """The mean loss of the epoch's batches."""
        self.model.train()
        total, steps, rows = torch.zeros((), device=self.device), 0, 0
        for batch in self._batches(dataset):
            if isinstance(self.model, Plugin):
                rows += len(batch)
                progress = (epoch_idx + min(rows / len(dataset), 1)) / self.config["epochs"]
                for group in self.optimizer.param_groups:
                    group["lr"] = self.config["learning_rate"] * self.model.learning_rate_factor(progress)
            total += self._step(batch if self.device.type == "cpu" else batch.to(self.device))
            steps += 1
        if not total.isfinite():
            raise UserError(f"The training loss became {total.item()}. Try a lower learning_rate.")
        return total.item() / max(steps, 1)

    def _batches(self, dataset: TrainingSet) -> Iterator[Interaction]:
        if isinstance(self.model, Plugin | Sequential):
            return self.model.batches(self.rng)
        by_user = isinstance(self.model, AutoEncoderMixin) or stock.stock_name(type(self.model)) == "ENMF"
        return (user_batches if by_user else standard_batches)(self.config, dataset, self.rng)

    def _step(self, batch: Interaction) -> torch.Tensor:
        self.optimizer.zero_grad()
        losses = self._losses(batch)
        loss = torch.stack([part.sum() for part in losses]).sum() if isinstance(losses, tuple) else losses.sum()
        loss.backward()
        if self.config["clip_grad_norm"]:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), **self.config["clip_grad_norm"])
        self.optimizer.step()
        return loss.detach()

    def _losses(self, batch: Interaction) -> torch.Tensor | tuple[torch.Tensor, ...]:
        return self.model.calculate_loss(batch)
