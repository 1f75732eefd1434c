"""Training batches in the forms that RecBole's models expect. Each epoch's arrays are prepared at once."""

from collections.abc import Iterator

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.errors import UserError


def standard_batches(config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    """Yield one epoch of shuffled training rows in batches, with sampled negatives if the config asks for them.

    A pairwise model gets the negatives in an extra column. A pointwise model gets them as extra rows with label 0.
    """
    columns = dict(dataset.inter_feat.interaction)
    size, sampling = config["train_batch_size"], config["train_neg_sample_args"]
    if sampling["distribution"] == "none":
        for rows in torch.from_numpy(rng.permutation(len(dataset))).split(size):
            yield Interaction({name: column[rows] for name, column in columns.items()})
        return

    sampler, users, count = dataset.negative_sampler, columns[dataset.uid_field].numpy(), sampling["sample_num"]
    # Nothing can be a negative for a user who has every item.
    usable = np.flatnonzero(sampler.unseen_counts[users])
    row_users = np.repeat(users[usable], count)
    negatives = draw_negatives(config, dataset, row_users, rng).reshape(-1, count)

    pointwise = config["MODEL_INPUT_TYPE"] == InputType.POINTWISE
    copies = count + pointwise
    order, step = rng.permutation(len(usable)), max(size // copies, 1)
    # Shuffling a whole column at once is several times faster than gathering each batch from it.
    negatives, rows = negatives.take(order, axis=0), usable[order]
    shuffled = {name: column.numpy().take(rows) for name, column in columns.items()}
    for start in range(0, len(order), step):
        span = slice(start, start + step)
        batch = {name: torch.from_numpy(np.tile(column[span], copies)) for name, column in shuffled.items()}
        chosen = negatives[span]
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
    """Draw, for each of `users`, one item with which they have no training row. Such an item must exist."""
    sampling = config["train_neg_sample_args"]
    if sampling["distribution"] == "uniform":
        return dataset.negative_sampler.uniform(users, rng)
    weights = dataset.popularity.astype(np.float64) ** sampling["alpha"] * (dataset.popularity > 0)
    return dataset.negative_sampler.weighted(users, weights, rng)


def require_negatives(config: Config) -> None:
    """Raise a UserError if the config turns negative sampling off."""
    if config["train_neg_sample_args"]["distribution"] == "none":
        raise UserError(f"{config['model']} learns from sampled negatives, so train_neg_sample_args cannot be null.")


def rows_per_epoch(config: Config, dataset: TrainingSet) -> int:
    """Estimate how many rows `standard_batches` yields in an epoch, including those of negatives."""
    sampling = config["train_neg_sample_args"]
    if sampling["distribution"] == "none":
        return len(dataset)
    return len(dataset) * (sampling["sample_num"] + (config["MODEL_INPUT_TYPE"] == InputType.POINTWISE))


def user_batches(config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    """Yield one epoch of shuffled user numbers in batches. Autoencoders look up the users' rows themselves."""
    users = torch.from_numpy(rng.permutation(np.flatnonzero(dataset.trained_users)))
    for batch in users.split(config["train_batch_size"]):
        yield Interaction({dataset.uid_field: batch})
