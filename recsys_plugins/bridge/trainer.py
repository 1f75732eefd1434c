"""The trainer of all models. RecBole's `Trainer.fit` loops over the epochs and calls the methods overridden here."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from logging import getLogger
from time import perf_counter
from typing import Any, cast

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AutoEncoderMixin
from recbole.trainer import Trainer as StockTrainer
from recbole.utils import ModelType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import rows_per_epoch, standard_batches, user_batches
from recsys_plugins.bridge.optimizers import OPTIMIZERS, Adam, Optimizer
from recsys_plugins.bridge.progress import TimeEstimate
from recsys_plugins.bridge.weights import Weights, capture, restore
from recsys_plugins.console import track
from recsys_plugins.errors import UserError


class _NoOp:
    """Ignores every call. It replaces TensorBoard, Weights & Biases and the metric collector, which RecBole calls."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


class Trainer(StockTrainer):
    """Trains one model. RecBole's constructor is not called, because it writes files and starts threads.

    A model can take over parts of the training. `batches(rng)` yields its batches for an epoch.
    `learning_rate_factor(progress)` scales the learning rate, as progress goes from 0 to 1. If `sets_gradients` is
    true, `set_gradients(batch)` fills each parameter's `grad` and returns the loss. A plugin that takes no gradient
    steps is trained by one call of its `fit()`.
    """

    def __init__(self, config: Config, model: Any, epochs: int | None = None) -> None:
        """Prepare to train `model`.

        `epochs` stops the training early but keeps the learning rate schedule of `config["epochs"]`. This repeats an
        earlier run up to its best epoch.
        """
        self.config, self.model, self.device, self.logger = config, model, config["device"], getLogger()
        self.uses_gradients = model.type != ModelType.TRADITIONAL and any(p.requires_grad for p in model.parameters())
        # A model that takes no gradient steps has a single epoch, which is not validated.
        self.start_epoch, self.epochs, self.eval_step, self.stopping_step = 0, 1, 0, 0
        if self.uses_gradients:
            self.epochs = epochs or config["epochs"]
            self.eval_step, self.stopping_step = config["eval_step"], config["stopping_step"]
        self.cur_step, self.best_valid_score, self.best_valid_result = 0, -math.inf, None
        self.valid_metric_bigger = True
        self.train_loss_dict: dict[int, float] = {}
        self.tensorboard = self.wandblogger = self.eval_collector = _NoOp()
        self.optimizer: Any = self._build_optimizer() if self.uses_gradients else None

        self.rng = np.random.default_rng(config["seed"])
        self.best_epoch = 0
        self.curve: list[dict[str, float]] = []  # Each epoch's number, loss, seconds and any validation score.
        self._best_weights: Weights | None = None
        self._model_sets_gradients = vars(model).get("sets_gradients", False)
        self._estimate = TimeEstimate(config["model"], self.epochs, may_stop_early=True)

    def fit(self, train_data: TrainingSet, valid_data: Callable[[], float] | None = None) -> None:
        """Train the model. It keeps the weights of its best epoch, or of its last if there is no validation.

        Args:
            train_data: The training rows.
            valid_data: A function that returns the model's current validation score. Higher is better.
        """
        self._validates = valid_data is not None
        self._estimate.may_stop_early = self._validates and self.epochs > self.stopping_step + 2
        self._progress_bar = cast(Generator, track(range(self.epochs), f"Training {self.config['model']}"))
        # A user's file that imports RecBole's sequential models turns anomaly detection on.
        with closing(self._progress_bar), torch.autograd.set_detect_anomaly(False):
            super().fit(train_data, valid_data, verbose=False)
        if self._best_weights is not None:
            restore(self.model, self._best_weights)
        self.optimizer = self._best_weights = None  # They take several times the model's memory.

    def train_epoch(self, dataset: TrainingSet, epoch_idx: int) -> float:
        """Train for one epoch and return the mean loss, which is 0 for a model that takes no gradient steps."""
        if not self.uses_gradients:
            if getattr(self.model, "fit", None) and getattr(self.model, "batches", None):
                self.model.fit()
            return 0.0
        started = perf_counter()
        loss = self._gradient_epoch(dataset, epoch_idx)
        self.curve.append({"epoch": epoch_idx + 1, "loss": loss, "seconds": perf_counter() - started})
        return loss

    def _train_epoch(self, train_data: TrainingSet, epoch_idx: int, **_: Any) -> float:
        if self.uses_gradients:
            next(self._progress_bar)
        loss = self.train_epoch(train_data, epoch_idx)
        if self.uses_gradients and epoch_idx + 1 == self.epochs:
            self.eval_step = 1  # This makes RecBole validate the last epoch.
        return loss

    def _valid_epoch(self, valid_data: Callable[[], float], **_: Any) -> tuple[float, dict[str, float]]:
        score = self.curve[-1]["valid"] = valid_data()
        # RecBole counts an equal score as an improvement, so a model that no longer learns would never stop.
        return score if score > self.best_valid_score else -math.inf, {"score": score}

    def _save_checkpoint(self, epoch: int, **_: Any) -> None:
        """Keep the weights in memory. RecBole calls this after each best epoch, or each epoch without validation."""
        if self.uses_gradients:
            self.best_epoch = epoch + 1
            self._best_weights = capture(self.model) if self._validates else None

    def _build_optimizer(self, **kwargs: Any) -> Optimizer:
        return OPTIMIZERS[self.config["learner"]](
            kwargs.get("params", self.model.parameters()),
            lr=self.config["learning_rate"],
            weight_decay=self.config["weight_decay"],
        )

    def _gradient_epoch(self, dataset: TrainingSet, epoch_idx: int) -> float:
        """Take a gradient step on each batch of an epoch, and return the mean loss."""
        self.model.train()
        batches, epoch_rows = self._batches(dataset)
        schedule = getattr(self.model, "learning_rate_factor", None)
        total, steps, rows = torch.zeros((), device=self.device), 0, 0
        for batch in batches:
            rows += len(batch)
            if schedule:
                progress = (epoch_idx + min(rows / len(dataset), 1)) / self.config["epochs"]
                for group in self.optimizer.param_groups:
                    group["lr"] = self.config["learning_rate"] * schedule(progress)
            total += self._step(batch if self.device.type == "cpu" else batch.to(self.device))
            steps += 1
            self._estimate.after_step(epoch_idx + min(rows / epoch_rows, 1))
        if isinstance(self.optimizer, Adam):
            self.optimizer.catch_up()
        if not total.isfinite():
            raise UserError(f"The training loss became {total.item()}. Try a lower learning_rate.")
        return total.item() / max(steps, 1)

    def _batches(self, dataset: TrainingSet) -> tuple[Iterator[Interaction], int]:
        """Return an epoch's batches, and an estimate of how many rows they hold in all."""
        if getattr(self.model, "batches", None):
            return self.model.batches(self.rng), rows_per_epoch(self.config, dataset)
        if isinstance(self.model, AutoEncoderMixin) or getattr(self.model, "trains_on_users", False):
            return user_batches(self.config, dataset, self.rng), int(np.count_nonzero(dataset.trained_users))
        return standard_batches(self.config, dataset, self.rng), rows_per_epoch(self.config, dataset)

    def _step(self, batch: Interaction) -> torch.Tensor | float:
        """Train on one batch, and return its loss."""
        self.optimizer.zero_grad()
        loss = self.model.set_gradients(batch) if self._model_sets_gradients else self._backward(batch)
        if self.config["clip_grad_norm"] or not isinstance(self.optimizer, Adam):
            for parameter in self.model.parameters():
                if parameter.grad is not None:  # clipping and torch's optimisers need dense gradients
                    parameter.grad = parameter.grad.to_dense()
        if self.config["clip_grad_norm"]:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), **self.config["clip_grad_norm"])
        self.optimizer.step()
        return loss

    def _backward(self, batch: Interaction) -> torch.Tensor:
        losses = self._losses(batch)
        loss = torch.stack([part.sum() for part in losses]).sum() if isinstance(losses, tuple) else losses.sum()
        loss.backward()
        return loss.detach()

    def _losses(self, batch: Interaction) -> torch.Tensor | tuple[torch.Tensor, ...]:
        return self.model.calculate_loss(batch)
