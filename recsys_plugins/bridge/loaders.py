"""Training batches in RecBole's forms, cut from arrays that are prepared once an epoch."""

from collections.abc import Iterator

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.errors import UserError


def standard_batches(config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    """Shuffled rows with negatives beside them (pairwise), after them (pointwise), or without any."""
    columns = dict(dataset.inter_feat.interaction)
    size, sampling = config["train_batch_size"], config["train_neg_sample_args"]
    if sampling["distribution"] == "none":
        for rows in torch.from_numpy(rng.permutation(len(dataset))).split(size):
            yield Interaction({name: column[rows] for name, column in columns.items()})
        return

    sampler, users, count = dataset.negative_sampler, columns[dataset.uid_field].numpy(), sampling["sample_num"]
    # Nothing can be a negative for a user who has every item.
    usable = np.flatnonzero(sampler.free[users])
    owners = np.repeat(users[usable], count)
    negatives = draw_negatives(config, dataset, owners, rng).reshape(-1, count)

    pointwise = config["MODEL_INPUT_TYPE"] == InputType.POINTWISE
    copies = count + pointwise
    order, step = rng.permutation(len(usable)), max(size // copies, 1)
    # Shuffling a whole column at once is several times faster than gathering each batch from it.
    negatives, rows = negatives.take(order, axis=0), usable[order]
    shuffled = {name: column.numpy().take(rows) for name, column in columns.items()}
    for start in range(0, len(order), step):
        chosen = negatives[start : start + step]
        batch = {name: torch.from_numpy(np.tile(own[start : start + step], copies)) for name, own in shuffled.items()}
        sampled = torch.from_numpy(chosen.T.ravel())
        if pointwise:
            batch[dataset.iid_field][len(chosen) :] = sampled
            batch[dataset.label_field] = (torch.arange(len(chosen) * copies) < len(chosen)).float()
            if config["RATING_FIELD"] in batch:
                batch[config["RATING_FIELD"]][len(chosen) :] = torch.nan
        else:
            batch[config["NEG_PREFIX"] + dataset.iid_field] = sampled
        yield Interaction(batch)


def draw_negatives(config: Config, dataset: TrainingSet, users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One item for each of `users` that they have no training row with. Each must have such an item."""
    sampling = config["train_neg_sample_args"]
    if sampling["distribution"] == "uniform":
        return dataset.negative_sampler.uniform(users, rng)
    weights = dataset.popularity.astype(np.float64) ** sampling["alpha"] * (dataset.popularity > 0)
    return dataset.negative_sampler.weighted(users, weights, rng)


def require_negatives(config: Config) -> None:
    if config["train_neg_sample_args"]["distribution"] == "none":
        raise UserError(f"{config['model']} learns from sampled negatives, so train_neg_sample_args cannot be null.")


def rows_per_epoch(config: Config, dataset: TrainingSet) -> int:
    """About how many rows an epoch of standard batches holds, with their negatives."""
    sampling = config["train_neg_sample_args"]
    if sampling["distribution"] == "none":
        return len(dataset)
    return len(dataset) * (sampling["sample_num"] + (config["MODEL_INPUT_TYPE"] == InputType.POINTWISE))


def user_batches(config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    """Shuffled users, for autoencoders, which hold the users' rows themselves."""
    users = torch.from_numpy(rng.permutation(np.flatnonzero(dataset.trained_users)))
    for batch in users.split(config["train_batch_size"]):
        yield Interaction({dataset.uid_field: batch})
