"""Training batches of short stretches of histories. Neighbouring targets share the work of their history."""

from collections.abc import Iterator

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recsys_plugins.core.histories import Histories
from recsys_plugins.models.two_tower.settings import Resolved

STEPS = 16
# How far back a target's earlier items are kept from being its negatives.
_REMEMBERED = 1024
_MIN_BATCHES = 64
_MIN_BATCH_SIZE = 64


def stretch_batches(
    histories: Histories, ordered: bool, settings: Resolved, rng: np.random.Generator
) -> Iterator[Interaction]:
    """One epoch, in which every row is a target once.

    `user_id` and `history` have a row for each stretch. `item_id` lists the targets, and `slot` gives each one's
    stretch and step as `stretch * STEPS + step`. The history of a step ends just before its target.
    """
    owners, items = histories.owners, histories.items
    if not ordered:
        # A new order in each epoch: a target is predicted from a random part of the user's other items.
        items = items[np.argsort(owners + rng.random(len(owners)))]
    places = np.arange(len(items)) - histories.offsets[owners]
    steps = (places + rng.integers(STEPS, size=len(histories))[owners]) % STEPS
    firsts = np.flatnonzero((steps == 0) | (places == 0))
    sizes = np.diff(firsts, append=len(items))

    order = rng.permutation(len(firsts))
    firsts, sizes = firsts[order], sizes[order]
    stretch_of = np.repeat(np.arange(len(firsts)), sizes)
    targets = np.arange(len(items)) + (firsts - np.cumsum(sizes) + sizes)[stretch_of]

    # Small data gets smaller batches, or an epoch would be a single step.
    batch_size = min(settings.train_batch_size, max(len(items) // _MIN_BATCHES, _MIN_BATCH_SIZE))
    for start in range(0, len(items), batch_size):
        target, stretch = targets[start : start + batch_size], stretch_of[start : start + batch_size]
        chosen = slice(stretch[0], stretch[-1] + 1)
        first, users = firsts[chosen], owners[firsts[chosen]]
        origin, end = first - steps[first], first + sizes[chosen]

        # Some stretches stand in for new users: no id, and a history that starts here or is missing.
        luck = rng.random(len(users))
        oldest = np.where(luck < settings.history_dropout_prob, first, histories.offsets[users])
        oldest = np.where(luck < settings.history_dropout_prob / 3, end, oldest)
        anonymous = luck < max(settings.id_dropout_prob, settings.history_dropout_prob)

        reach = int(np.clip((origin - oldest).max(), 1, max(_REMEMBERED, settings.history_length)))
        history_at = origin[:, None] + np.arange(-reach, STEPS - 1)
        visible = (history_at >= oldest[:, None]) & (history_at < end[:, None] - 1)
        columns = {
            "user_id": users,
            "anonymous": anonymous,
            "history": items.take(history_at, mode="clip") * visible,
            "item_id": items[target],
            "slot": (stretch - stretch[0]) * STEPS + steps[target],
        }
        yield Interaction({name: torch.from_numpy(column).long() for name, column in columns.items()})
