"""What training predicts from what, so that it practises the question that the protocol asks."""

from dataclasses import dataclass

import numpy as np

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.histories import Histories
from recsys_plugins.models.two_tower.defaults import Resolved

_OLDEST_WEIGHT = 0.03  # old rows still say which items go together


@dataclass(frozen=True, eq=False)
class Targets:
    """One epoch's targets: every training row, grouped by user as in the training histories.

    Attributes:
        items: Item numbers, in this epoch's order. Shape (rows,).
        history_ends: A target is predicted from its user's entries of `items` before this index. It never exceeds the
            target's own index, and never falls from one target to the next. Shape (rows,).
        weights: What each target counts in the loss. Shape (rows,).
    """

    items: np.ndarray
    history_ends: np.ndarray
    weights: np.ndarray


def recency(histories: Histories, half_life: float) -> np.ndarray:
    """A weight for each event that halves with age, down to a floor. All ones if `half_life` is 0. Shape (events,)."""
    if not half_life or histories.times is None:
        return np.ones(len(histories.items), np.float32)
    return (0.5 ** (histories.ages(histories.times.max()) / half_life) + _OLDEST_WEIGHT).astype(np.float32)


def draw_targets(dataset: TrainingSet, settings: Resolved, rng: np.random.Generator) -> Targets:
    """The targets of one epoch."""
    histories = dataset.histories
    owners, ends = histories.owners, np.arange(len(dataset))
    # Metrics count each user once, so the most active must not drown out the rest.
    weights = recency(histories, settings.half_life) * histories.lengths[owners] ** -settings.activity_power
    if not dataset.ordered:
        # A target is predicted from a random part of the user's other items.
        order = np.argsort(owners + rng.random(len(owners)))
        return Targets(histories.items[order], ends, weights[order])
    if settings.horizon or dataset.task.grades == "basket":
        ends = _ends_ahead(histories, settings.horizon, rng)
    return Targets(histories.shuffled_ties(rng).items, ends, weights)


def _ends_ahead(histories: Histories, horizon: float, rng: np.random.Generator) -> np.ndarray:
    """End each target's history before its instant, and up to `horizon` earlier still. Shape (events,)."""
    owners, ages = histories.owners, histories.ages()
    # One rising clock for all users, with room between them.
    clock = owners * 2 * (ages.max() + horizon + 1) - ages
    ends = np.searchsorted(clock, clock - horizon * rng.random(len(histories))[owners])
    # Many users have just one visit. It would teach nothing about taste, so its events predict each other.
    ends = np.where(ends > histories.offsets[owners], ends, np.arange(len(ends)))
    return np.maximum.accumulate(ends)
