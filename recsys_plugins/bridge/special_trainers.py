"""Trainers for the RecBole models whose training differs from the usual loop."""

import torch
from recbole.data.interaction import Interaction

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.optimizers import Optimizer
from recsys_plugins.bridge.trainer import Trainer


class _RecVAETrainer(Trainer):
    """Trains the encoder and the decoder in turn, each with a separate optimiser."""

    def _build_optimizer(self, **kwargs: object) -> Optimizer:
        self.encoder_optimizer = super()._build_optimizer(params=self.model.encoder.parameters())
        self.decoder_optimizer = super()._build_optimizer(params=self.model.decoder.parameters())
        return self.encoder_optimizer

    def _gradient_epoch(self, dataset: TrainingSet, epoch_idx: int) -> float:
        self.optimizer, loss = self.encoder_optimizer, 0.0
        for _ in range(self.config["n_enc_epochs"]):
            super()._gradient_epoch(dataset, epoch_idx)
        self.model.update_prior()
        self.optimizer = self.decoder_optimizer
        for _ in range(self.config["n_dec_epochs"]):
            loss = super()._gradient_epoch(dataset, epoch_idx)
        return loss

    def _losses(self, batch: Interaction) -> torch.Tensor:
        return self.model.calculate_loss(batch, encoder_flag=self.optimizer is self.encoder_optimizer)


class _NCLTrainer(Trainer):
    """Clusters the embeddings between epochs, and adds the prototype loss after the warm-up epochs."""

    def _gradient_epoch(self, dataset: TrainingSet, epoch_idx: int) -> float:
        if epoch_idx % self.config["m_step"] == 0:
            self.model.e_step()
        self.warming_up = epoch_idx < self.config["warm_up_step"]
        return super()._gradient_epoch(dataset, epoch_idx)

    def _losses(self, batch: Interaction) -> tuple[torch.Tensor, ...]:
        losses = self.model.calculate_loss(batch)
        return losses[:-1] if self.warming_up else losses


SPECIAL_TRAINERS: dict[str, type[Trainer]] = {"RecVAE": _RecVAETrainer, "NCL": _NCLTrainer}
