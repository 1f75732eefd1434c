"""Make TwoTower's training batches.

Each history is cut into stretches, which are short runs of consecutive targets. The targets of a stretch have nearly
the same history, so it is encoded once for all of them.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from recbole.data.interaction import Interaction

from recsys_plugins.core.histories import Histories
from recsys_plugins.models.two_tower.defaults import ResolvedSettings
from recsys_plugins.models.two_tower.targets import Targets

_POOL_STEPS = 16
# The items among this many earlier events of a user are not used as negatives for that user's target.
_MAX_MASKED_HISTORY = 1024
_MIN_BATCHES = 64
_MIN_BATCH_SIZE = 64


def stretch_steps(settings: ResolvedSettings) -> int:
    """Return the most targets in one stretch. For attention, this is the number of items that it reads."""
    return min(settings.attention_length, settings.history_length) if settings.encoder == "attention" else _POOL_STEPS


def stretch_batches(
    histories: Histories, targets: Targets, settings: ResolvedSettings, rng: np.random.Generator
) -> Iterator[Interaction]:
    """Yield the batches of one epoch, in which every training row is a target once.

    In a batch, `user_id`, `anonymous` and `history` have a row for each stretch. `item_id`, `weight` and `slot` have a
    row for each target. A target's `slot` is `stretch * steps + step`, where `step` is its position in its stretch. It
    is predicted from that stretch's row of `history` without the last `steps - 1 - step` entries.
    """
    owners, items, ends, n_steps = histories.owners, targets.items, targets.history_ends, stretch_steps(settings)
    # A random shift for each user cuts the stretches at different positions in each epoch.
    shifts = rng.integers(n_steps, size=len(histories))[owners] - histories.offsets[owners]
    steps, places = (ends + shifts) % n_steps, np.arange(len(items))
    origins = ends - steps
    starts_stretch = ((places + shifts) % n_steps == 0) | (places == histories.offsets[owners])
    starts_stretch[1:] |= origins[1:] != origins[:-1]
    firsts = np.flatnonzero(starts_stretch)
    sizes = np.diff(firsts, append=len(items))

    order = rng.permutation(len(firsts))
    firsts, sizes = firsts[order], sizes[order]
    stretch_of = np.repeat(np.arange(len(firsts)), sizes)
    shuffled = places + (firsts - np.cumsum(sizes) + sizes)[stretch_of]

    # Small data gets smaller batches, or an epoch would be a single step.
    batch_size = min(settings.train_batch_size, max(len(items) // _MIN_BATCHES, _MIN_BATCH_SIZE))
    max_reach = max(_MAX_MASKED_HISTORY, settings.history_length)
    # With this padding, every history is a window of the items, which is faster to copy than single entries.
    padded = np.pad(items, (max_reach + n_steps, n_steps))
    for start in range(0, len(items), batch_size):
        target, stretch = shuffled[start : start + batch_size], stretch_of[start : start + batch_size]
        chosen = slice(stretch[0], stretch[-1] + 1)
        first, users = firsts[chosen], owners[firsts[chosen]]
        origin, end = origins[first], ends[first + sizes[chosen] - 1]

        # Some stretches imitate new users. They have no user id, and their history starts with the stretch or is empty.
        draws = rng.random(len(users))
        oldest = np.where(draws < settings.history_dropout_prob, ends[first], histories.offsets[users])
        oldest = np.where(draws < settings.history_dropout_prob / 3, end + 1, oldest)

        reach = int(np.clip((origin - oldest).max(), 1, max_reach))
        history = sliding_window_view(padded, reach + n_steps - 1)[origin + max_reach + n_steps - reach]
        distances = np.arange(-reach, n_steps - 1, dtype=np.int32)
        history *= distances >= (oldest - origin).astype(np.int32)[:, None]
        history[:, reach:] *= distances[reach:] < (end - origin)[:, None]
        numbers = {
            "user_id": users,
            "anonymous": draws < max(settings.id_dropout_prob, settings.history_dropout_prob),
            "history": history,
            "item_id": items[target],
            "slot": (stretch - stretch[0]) * n_steps + steps[target],
        }
        columns = {name: torch.from_numpy(column).long() for name, column in numbers.items()}
        yield Interaction(columns | {"weight": torch.from_numpy(targets.weights[target]).float()})
