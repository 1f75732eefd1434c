"""RecBole's Trainer, for every model alike. Its `fit` drives the epochs, and we override its hooks."""

import math
from collections.abc import Callable, Generator, Iterator
from logging import getLogger
from time import perf_counter
from typing import Any, Protocol, cast, runtime_checkable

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


@runtime_checkable
class Batching(Protocol):
    """A model that cuts its own batches."""

    def batches(self, rng: np.random.Generator) -> Iterator[Interaction]: ...


@runtime_checkable
class Scheduling(Protocol):
    """A model whose learning rate changes as training goes on."""

    def learning_rate_factor(self, progress: float) -> float: ...


@runtime_checkable
class Fitting(Batching, Protocol):
    """A model of RecBole's `TRADITIONAL` type whose one epoch is a call of `fit`."""

    def fit(self) -> None: ...


class _Unused:
    """Stands in for TensorBoard, Weights & Biases and the metric collector, which `fit` calls unasked."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


class Trainer(StockTrainer):
    """Writes no file and starts no thread, so the stock constructor is skipped."""

    def __init__(self, config: Config, model: Any, epochs: int | None = None) -> None:
        """`epochs` ends training early without changing its schedule, to repeat a run up to its best epoch."""
        self.config, self.model, self.device, self.logger = config, model, config["device"], getLogger()
        self.descends = model.type != ModelType.TRADITIONAL and any(p.requires_grad for p in model.parameters())
        self.start_epoch, self.epochs, self.eval_step, self.stopping_step = 0, 1, 0, 0  # one epoch, not validated
        if self.descends:
            self.epochs = epochs or config["epochs"]
            self.eval_step, self.stopping_step = config["eval_step"], config["stopping_step"]
        self.cur_step, self.best_valid_score, self.best_valid_result = 0, -math.inf, None
        self.valid_metric_bigger = True
        self.train_loss_dict: dict[int, float] = {}
        self.tensorboard = self.wandblogger = self.eval_collector = _Unused()
        self.optimizer: Any = self._build_optimizer() if self.descends else None

        self.rng = np.random.default_rng(config["seed"])
        self.best_epoch = 0
        self.curve: list[dict[str, float]] = []  # epoch, loss, seconds and, if measured, valid
        self._best_weights: Weights | None = None
        # Such a model has `set_gradients(batch)`, which fills each parameter's `grad` and returns the loss.
        self._own_gradients = vars(model).get("sets_gradients", False)
        self._estimate = TimeEstimate(config["model"], self.epochs, may_stop_early=True)

    def fit(self, train_data: TrainingSet, valid_data: Callable[[], float] | None = None) -> None:
        """Train, and leave the model with the weights that validated best, or else with the last.

        Args:
            train_data: The training rows.
            valid_data: Gives the model's validation score as it is now. Higher is better.
        """
        self._validates = valid_data is not None
        self._estimate.may_stop_early = self._validates and self.epochs > self.stopping_step + 2
        self._progress_bar = cast(Generator, track(range(self.epochs), f"Training {self.config['model']}"))
        try:
            # A user's file that imports RecBole's sequential models turns anomaly detection on.
            with torch.autograd.set_detect_anomaly(False):
                super().fit(train_data, valid_data, verbose=False)
        finally:
            self._progress_bar.close()
        if self._best_weights is not None:
            restore(self.model, self._best_weights)
        self.optimizer = self._best_weights = None  # several times the model's own size

    def train_epoch(self, dataset: TrainingSet, epoch_idx: int) -> float:
        """One pass of gradient steps, or all of a model's own `fit`. Returns the mean loss."""
        if not self.descends:
            if isinstance(self.model, Fitting):
                self.model.fit()
            return 0.0
        started = perf_counter()
        loss = self._descend(dataset, epoch_idx)
        self.curve.append({"epoch": epoch_idx + 1, "loss": loss, "seconds": perf_counter() - started})
        return loss

    def _train_epoch(self, train_data: TrainingSet, epoch_idx: int, **_: Any) -> float:
        if self.descends:
            next(self._progress_bar)
        loss = self.train_epoch(train_data, epoch_idx)
        if self.descends and epoch_idx + 1 == self.epochs:
            self.eval_step = 1  # the last epoch is always validated
        return loss

    def _valid_epoch(self, valid_data: Callable[[], float], **_: Any) -> tuple[float, dict[str, float]]:
        score = self.curve[-1]["valid"] = valid_data()
        # RecBole takes an equal score for a gain, so a flat model would never stop.
        return score if score > self.best_valid_score else -math.inf, {"score": score}

    def _save_checkpoint(self, epoch: int, **_: Any) -> None:
        """Called after each best epoch, or after every epoch if there is no validation."""
        if self.descends:
            self.best_epoch = epoch + 1
            self._best_weights = capture(self.model) if self._validates else None

    def _build_optimizer(self, **kwargs: Any) -> Optimizer:
        return OPTIMIZERS[self.config["learner"]](
            kwargs.get("params", self.model.parameters()),
            lr=self.config["learning_rate"],
            weight_decay=self.config["weight_decay"],
        )

    def _descend(self, dataset: TrainingSet, epoch_idx: int) -> float:
        """One pass of gradient steps. Returns the mean loss of its batches."""
        self.model.train()
        batches, epoch_rows = self._batches(dataset)
        scheduled = isinstance(self.model, Scheduling)
        total, steps, rows = torch.zeros((), device=self.device), 0, 0
        for batch in batches:
            rows += len(batch)
            if scheduled:
                progress = (epoch_idx + min(rows / len(dataset), 1)) / self.config["epochs"]
                for group in self.optimizer.param_groups:
                    group["lr"] = self.config["learning_rate"] * self.model.learning_rate_factor(progress)
            total += self._step(batch if self.device.type == "cpu" else batch.to(self.device))
            steps += 1
            self._estimate.after_step(epoch_idx + min(rows / epoch_rows, 1))
        if isinstance(self.optimizer, Adam):
            self.optimizer.settle()
        if not total.isfinite():
            raise UserError(f"The training loss became {total.item()}. Try a lower learning_rate.")
        return total.item() / max(steps, 1)

    def _batches(self, dataset: TrainingSet) -> tuple[Iterator[Interaction], int]:
        """An epoch's batches, and about how many rows they hold."""
        if isinstance(self.model, Batching):
            return self.model.batches(self.rng), rows_per_epoch(self.config, dataset)
        if isinstance(self.model, AutoEncoderMixin) or getattr(self.model, "trains_on_users", False):
            return user_batches(self.config, dataset, self.rng), int(np.count_nonzero(dataset.trained_users))
        return standard_batches(self.config, dataset, self.rng), rows_per_epoch(self.config, dataset)

    def _step(self, batch: Interaction) -> torch.Tensor | float:
        self.optimizer.zero_grad()
        loss = self.model.set_gradients(batch) if self._own_gradients else self._backward(batch)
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
