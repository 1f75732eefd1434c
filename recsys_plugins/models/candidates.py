"""The models that `recsys auto` tries, and when. This module imports no torch, so that `auto` can plan quickly."""

from collections.abc import Callable
from dataclasses import dataclass

from recsys_plugins.data.split import Split

# Up to this size, models without epochs take only seconds.
SMALL_INTERACTIONS, SMALL_ITEMS = 200_000, 3_000
# With this many items, EASE needs about 13 GB.
_MAX_EASE_ITEMS = 20_000


def _always(split: Split) -> bool:
    return True


@dataclass(frozen=True)
class Candidate:
    """When `recsys auto` tries a model, and how it fits that model into the time budget.

    Attributes:
        suits: Says whether the model suits a split.
        needs_comparable_times: Whether one user's times must be comparable with another's.
        is_baseline: Whether `auto` stops if the model fails, since there might be nothing to export.
        is_quick: Says whether the model is quick on a split. A quick model runs to its end, whatever the budget.
        scales_epochs: Whether the model is given as many epochs as fit the time, and is not stopped midway.
        least_cost: From the numbers of users and items, a lower estimate of the time of one fit. Its unit is the time
            that a worker process takes to start, which reflects the speed of the machine.
    """

    suits: Callable[[Split], bool] = _always
    needs_comparable_times: bool = False
    is_baseline: bool = False
    is_quick: Callable[[Split], bool] = lambda split: False
    scales_epochs: bool = False
    least_cost: Callable[[int, int], float] = lambda n_users, n_items: 0


def _is_small(split: Split) -> bool:
    return split.info.summary.interactions <= SMALL_INTERACTIONS and len(split.item_ids) <= SMALL_ITEMS


def _is_ordered(split: Split) -> bool:
    return split.task.grades != "sample"


# The cheapest model comes first.
CANDIDATES = {
    "Pop": Candidate(is_baseline=True, is_quick=_always),
    "Trending": Candidate(_is_ordered, needs_comparable_times=True, is_quick=_always),
    "BuyAgain": Candidate(lambda split: split.task.repeats, is_quick=_always),
    "CoVisitation": Candidate(lambda split: split.task.sessions, is_quick=_always),
    "CosineCF": Candidate(is_quick=_always),
    "Transitions": Candidate(_is_ordered, is_quick=_is_small),
    "ALS": Candidate(is_quick=_is_small),
    # GraphFilter scores every item for every user. It ignores the order of clicks, which matters most in a session.
    "GraphFilter": Candidate(
        lambda split: not split.task.sessions,
        is_quick=_is_small,
        least_cost=lambda n_users, n_items: n_users * n_items / 1e9,
    ),
    # EASE inverts a matrix of items by items. At 5,000 items, that takes about as long as a worker's start.
    "EASE": Candidate(
        lambda split: len(split.item_ids) <= _MAX_EASE_ITEMS,
        is_quick=_is_small,
        least_cost=lambda n_users, n_items: (n_items / 5000) ** 3,
    ),
    "ContentBased": Candidate(lambda split: split.protocol.splitter.tests_new_items and any(split.items.texts)),
    "TwoTower": Candidate(scales_epochs=True),
}
BASELINE = next(model for model, candidate in CANDIDATES.items() if candidate.is_baseline)


def suitable_models(split: Split, comparable_times: bool) -> list[str]:
    """Return the names of the models that suit a split, cheapest first."""
    return [
        model
        for model, candidate in CANDIDATES.items()
        if candidate.suits(split) and (comparable_times or not candidate.needs_comparable_times)
    ]
