"""Histories as RecBole's sequential models take them: the latest items, padded on the right."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.data.transform import MaskItemSequence, construct_transform

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.bridge.loaders import draw_negatives, standard_batches
from recsys_plugins.core.histories import Histories
from recsys_plugins.errors import UserError

# In a batch of windows: which places of the sequences have a target.
TARGET_PLACES = "target_places"


def stock_transform(config: Config, dataset: TrainingSet) -> Callable[[TrainingSet, Interaction], Interaction]:
    """What the `transform` setting does to each batch. It writes the names of its fields into the config."""
    transform = construct_transform(config)
    if isinstance(transform, MaskItemSequence) and not transform.mask_item_length:
        raise UserError(f"{config['model']} masks no item. mask_ratio times MAX_ITEM_LIST_LENGTH must be 1 or more.")
    if isinstance(transform, MaskItemSequence) and dataset.task.repeats:
        # It draws negatives until one is outside the sequence, which never ends if that holds every item.
        draw = transform._neg_sample
        transform._neg_sample = lambda items, count: draw(items, count) if len({0, *items}) < count else 0
    return transform


def sequence_fields(config: Config, histories: Histories, starts: np.ndarray, lengths: np.ndarray) -> Interaction:
    """The stretches of `histories.items` that have these starts and lengths."""
    steps = np.arange(config["MAX_ITEM_LIST_LENGTH"])
    items = histories.items.take(starts[:, None] + steps, mode="clip") * (steps < lengths[:, None])
    return Interaction(
        {
            config["ITEM_ID_FIELD"] + config["LIST_SUFFIX"]: torch.from_numpy(items).long(),
            config["ITEM_LIST_LENGTH_FIELD"]: torch.from_numpy(lengths).long(),
        }
    )


def items_before(config: Config, histories: Histories, rows: np.ndarray, places: np.ndarray) -> Interaction:
    """For each of the `rows`, its latest items before that place in it."""
    lengths = np.minimum(places, config["MAX_ITEM_LIST_LENGTH"])
    return sequence_fields(config, histories, histories.offsets[rows] + places - lengths, lengths)


def prefix_batches(config: Config, dataset: TrainingSet, rng: np.random.Generator) -> Iterator[Interaction]:
    """RecBole's way: every row but a user's first is a target, with a sequence of its own."""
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
    """The same targets for a causal model, which predicts the next item at every place of a window in one pass.

    The sequences have one row for each window. The targets are flat, in the order of `TARGET_PLACES`, and a batch has
    about `train_batch_size` of them.
    """
    histories = dataset.histories.shuffled_ties(rng)
    users, starts, lengths = _windows(histories, config["MAX_ITEM_LIST_LENGTH"], rng)
    # Windows of like length go together, so that little of a batch is padding.
    order = np.argsort(lengths + rng.random(len(lengths)))
    batch_of = (np.cumsum(lengths[order]) - 1) // config["train_batch_size"]
    groups = np.split(order, np.flatnonzero(np.diff(batch_of)) + 1) if len(order) else []
    items_field = dataset.iid_field + config["LIST_SUFFIX"]
    for chosen in (groups[place] for place in rng.permutation(len(groups))):
        batch = sequence_fields(config, histories, starts[chosen], lengths[chosen])
        steps = np.arange(lengths[chosen].max())
        places = steps < lengths[chosen, None]
        fields = {
            **batch.interaction,
            items_field: batch[items_field][:, : len(steps)],
            TARGET_PLACES: torch.from_numpy(places),
            dataset.iid_field: torch.from_numpy(histories.items[(starts[chosen, None] + steps + 1)[places]]).long(),
        }
        if config["loss_type"] == "BPR":
            owners = np.repeat(users[chosen], lengths[chosen])
            negatives, possible = np.zeros(len(owners), np.int64), dataset.negative_sampler.free[owners] > 0
            negatives[possible] = draw_negatives(config, dataset, owners[possible], rng)
            fields[config["NEG_PREFIX"] + dataset.iid_field] = torch.from_numpy(negatives)
        yield Interaction(fields)


def _windows(histories: Histories, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Cut all but the last item of each history into windows: each one's user, start and length.

    A long history is cut at other places in each epoch, so that no target is always left with a short past.
    """
    inputs = np.maximum(histories.lengths - 1, 0)
    shifts = rng.integers(size, size=len(inputs)) * (inputs > size)
    counts = -(-(inputs + shifts) // size)
    users = np.repeat(np.arange(len(inputs)), counts)
    edges = (np.arange(len(users)) - np.repeat(np.cumsum(counts) - counts, counts)) * size - shifts[users]
    firsts = np.maximum(edges, 0)
    return users, histories.offsets[users] + firsts, np.minimum(edges + size, inputs[users]) - firsts
