"""Choose the history from which each training row is predicted, so that training resembles the evaluation."""

from dataclasses import dataclass

import numpy as np

from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.core.histories import Histories
from recsys_plugins.models.two_tower.defaults import ResolvedSettings

# Every row keeps at least this weight, because old rows still show which items go together.
_OLDEST_WEIGHT = 0.03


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
    """Return a weight for each event, which halves every `half_life` down to a floor. All are 1 if that is 0."""
    if not half_life or histories.times is None:
        return np.ones(len(histories.items), np.float32)
    return (0.5 ** (histories.ages(histories.times.max()) / half_life) + _OLDEST_WEIGHT).astype(np.float32)


def draw_targets(dataset: TrainingSet, settings: ResolvedSettings, rng: np.random.Generator) -> Targets:
    """Draw the order, the histories and the weights of one epoch's targets."""
    histories = dataset.histories
    owners, ends = histories.owners, np.arange(len(dataset))
    # Metrics count each user once, so the rows of very active users are given less weight.
    weights = recency(histories, settings.half_life) * histories.lengths[owners] ** -settings.activity_power
    if not dataset.ordered:
        # A target is predicted from a random part of the user's other items.
        order = np.argsort(owners + rng.random(len(owners)))
        return Targets(histories.items[order], ends, weights[order])
    if settings.horizon or dataset.task.grades == "basket":
        ends = _earlier_history_ends(histories, settings.horizon, rng)
    return Targets(histories.shuffled_ties(rng).items, ends, weights)


def _earlier_history_ends(histories: Histories, horizon: float, rng: np.random.Generator) -> np.ndarray:
    """Return the index at which each target's history ends, when a basket or a period is to be predicted.

    The history excludes the events at the target's time, and those in a random span of up to `horizon` before it.
    """
    owners, ages = histories.owners, histories.ages()
    # All users' times are laid on one rising axis, with gaps between users, so that one binary search serves them all.
    clock = owners * 2 * (ages.max() + horizon + 1) - ages
    ends = np.searchsorted(clock, clock - horizon * rng.random(len(histories))[owners])
    # Many users have only one visit, which would leave their targets with no history. Such a target is predicted from
    # all the events before it, including those of the same visit.
    ends = np.where(ends > histories.offsets[owners], ends, np.arange(len(ends)))
    return np.maximum.accumulate(ends)
