"""Histories as RecBole's sequential models take them: the latest items, padded on the right."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.data.transform import MaskItemSequence, construct_transform

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import draw_negatives, standard_batches
from recsys_plugins.core.histories import Histories
from recsys_plugins.errors import UserError

# The field of a window batch that marks which positions of each sequence have a next item to predict.
TARGET_PLACES = "target_places"


def stock_transform(config: Config, dataset: TrainingSet) -> Callable[[TrainingSet, Interaction], Interaction]:
    """Return RecBole's function for the `transform` setting, which changes each batch, as by masking items.

    Building the function adds the names of the fields that it creates to `config`.
    """
    transform = construct_transform(config)
    if isinstance(transform, MaskItemSequence) and not transform.mask_item_length:
        raise UserError(f"{config['model']} masks no item. mask_ratio times MAX_ITEM_LIST_LENGTH must be 1 or more.")
    if isinstance(transform, MaskItemSequence) and dataset.task.repeats:
        # RecBole redraws a negative until it is not in the sequence. That never ends if the sequence has every item.
        draw = transform._neg_sample
        transform._neg_sample = lambda items, count: draw(items, count) if len({0, *items}) < count else 0
    return transform


def _sequence_fields(config: Config, histories: Histories, starts: np.ndarray, lengths: np.ndarray) -> dict[str, Any]:
    """Return RecBole's sequence and length fields for the slices of `histories.items` with these starts and lengths."""
    steps = np.arange(config["MAX_ITEM_LIST_LENGTH"])
    items = histories.items.take(starts[:, None] + steps, mode="clip") * (steps < lengths[:, None])
    return {
        config["ITEM_ID_FIELD"] + config["LIST_SUFFIX"]: torch.from_numpy(items).long(),
        config["ITEM_LIST_LENGTH_FIELD"]: torch.from_numpy(lengths).long(),
    }


def items_before(config: Config, histories: Histories, rows: np.ndarray, places: np.ndarray) -> Interaction:
    """Return, for each history in `rows`, the sequence of its latest items before the position given in `places`."""
    lengths = np.minimum(places, config["MAX_ITEM_LIST_LENGTH"])
    return Interaction(_sequence_fields(config, histories, histories.offsets[rows] + places - lengths, lengths))


def prefix_batches(config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    """Yield batches as RecBole does: each row but a user's first is a target, with the items before it as input."""
    histories = dataset.histories.shuffled_ties(rng)
    for batch in standard_batches(config, dataset, rng):
        batch = batch[torch.nonzero(batch[dataset.time_field]).flatten()]
        if len(batch):
            users, places = batch[dataset.uid_field].numpy(), batch[dataset.time_field].long().numpy()
            targets = torch.from_numpy(histories.items[histories.offsets[users] + places]).long()
            if dataset.label_field in batch:  # the rows with label 0 hold negatives
                targets = torch.where(batch[dataset.label_field] > 0, targets, batch[dataset.iid_field])
            batch[dataset.iid_field] = targets
            batch.update(items_before(config, histories, users, places))
            yield batch


def window_batches(config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    """Yield batches for a causal model, which predicts the next item at every position of a window in one pass.

    The targets are those of `prefix_batches`. The sequence fields have one row for each window. The targets are a flat
    array, in the order of the true entries of `TARGET_PLACES`. A batch has about `train_batch_size` targets.
    """
    histories = dataset.histories.shuffled_ties(rng)
    users, starts, lengths = _windows(histories, config["MAX_ITEM_LIST_LENGTH"], rng)
    # Windows of similar length share a batch, which keeps the padding small.
    order = np.argsort(lengths + rng.random(len(lengths)))
    batch_of = (np.cumsum(lengths[order]) - 1) // config["train_batch_size"]
    groups = np.split(order, np.flatnonzero(np.diff(batch_of)) + 1) if len(order) else []
    items_field = dataset.iid_field + config["LIST_SUFFIX"]
    for chosen in (groups[place] for place in rng.permutation(len(groups))):
        fields = _sequence_fields(config, histories, starts[chosen], lengths[chosen])
        steps = np.arange(lengths[chosen].max())
        places = steps < lengths[chosen, None]
        fields[items_field] = fields[items_field][:, : len(steps)]
        fields[TARGET_PLACES] = torch.from_numpy(places)
        fields[dataset.iid_field] = torch.from_numpy(histories.items[(starts[chosen, None] + steps + 1)[places]]).long()
        if config["loss_type"] == "BPR":
            row_users = np.repeat(users[chosen], lengths[chosen])
            negatives, possible = (
                np.zeros(len(row_users), np.int64),
                dataset.negative_sampler.unseen_counts[row_users] > 0,
            )
            negatives[possible] = draw_negatives(config, dataset, row_users[possible], rng)
            fields[config["NEG_PREFIX"] + dataset.iid_field] = torch.from_numpy(negatives)
        yield Interaction(fields)


def _windows(histories: Histories, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Cut each history, without its last item, into windows. Return each window's user, start and length.

    A long history is cut at different positions in each epoch, so that no target always follows only a few items.
    """
    inputs = np.maximum(histories.lengths - 1, 0)
    shifts = rng.integers(size, size=len(inputs)) * (inputs > size)
    counts = -(-(inputs + shifts) // size)
    users = np.repeat(np.arange(len(inputs)), counts)
    edges = (np.arange(len(users)) - np.repeat(np.cumsum(counts) - counts, counts)) * size - shifts[users]
    firsts = np.maximum(edges, 0)
    return users, histories.offsets[users] + firsts, np.minimum(edges + size, inputs[users]) - firsts
