"""Evaluate mixers on the validation lists, either for all users or with one fold of them left out."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from recsys_plugins.evaluation.metrics import DECIMALS, find_hits, user_metrics
from recsys_plugins.evaluation.revenue import relative_values
from recsys_plugins.hybrid.stages import stage_context
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.mixers.base import WeightedMixer
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.pipeline.mixers.pool import Pool, Voting
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.search import Search

FOLDS = 5
DEFAULT_TRIALS = 120
_RANDOM_TRIALS = 20
# This many rows are enough to choose between a fold's trees and a member alone.
_ROWS_TO_CHOOSE_ON = 5000


class MixEvaluator:
    """Measures mixers on the members' validation lists, and reads nothing of the test set.

    It is also the `TuningData` of the mixers' classes, which describes most of its attributes.

    Args:
        members: The runs to mix, the strongest first.
        depth: How many items of each member's list are read.
        trials: The greatest number of mixers that one `search` tries.

    Attributes:
        folds: The fold of each user who has a validation target. All clicks of a session are in one fold.
    """

    def __init__(self, members: list[Run], depth: int, trials: int = DEFAULT_TRIALS) -> None:
        self.split, self.depth, self._trials, self._runs = members[0].experiment.split, depth, trials, members
        self.members, stage = [run.model for run in members], self.split.stage("valid")
        users, places = np.unique(stage.user_numbers(stage.evaluated), return_inverse=True)
        self.folds = np.random.default_rng(DEFAULT_SEED).permutation(len(users))[places] % FOLDS
        targets = stage.targets[stage.evaluated]
        all_lists = {run.model: run.lists("valid").take(stage.evaluated, depth) for run in members}
        # A user for whom no member has a hit scores zero under every mix, so only the other users' rows are kept.
        has_hit = [find_hits(lists.items, targets, depth)[0].any(axis=1) for lists in all_lists.values()]
        self._rows = np.flatnonzero(np.any(has_hit, axis=0))
        self.lists = {model: lists.take(self._rows) for model, lists in all_lists.items()}
        self.targets, self.row_folds = targets[self._rows], self.folds[self._rows]
        self._values = relative_values(stage, stage.evaluated)
        # Both caches have a mixer's JSON as their key.
        self._items_cache: dict[str, np.ndarray] = {}
        self._sums_cache: dict[str, dict[str, np.ndarray]] = {}

    @cached_property
    def context(self) -> Context:
        """The histories and statistics for the rows of `lists`."""
        return stage_context(self._runs, "valid").take(self.split.stage("valid").evaluated[self._rows])

    def for_fold(self, left_out: int | None, mixer_class: type) -> Self:
        """Return an evaluator that can choose a mixer without the fold `left_out`, and measure it on that fold.

        Mixers that read the context are slow. For those, it keeps only a sample of the rows outside the fold, and the
        other rows count as zero.
        """
        outside = self.row_folds != left_out
        if left_out is None or issubclass(mixer_class, WeightedMixer) or outside.sum() <= _ROWS_TO_CHOOSE_ON:
            return self
        # Users are numbered by a hash of their id, so the first rows are a random sample.
        kept, narrowed = np.flatnonzero(~outside | (outside.cumsum() <= _ROWS_TO_CHOOSE_ON)), copy(self)
        narrowed._rows, narrowed.targets, narrowed.row_folds = (
            self._rows[kept],
            self.targets[kept],
            self.row_folds[kept],
        )
        narrowed.lists = {model: lists.take(kept) for model, lists in self.lists.items()}
        narrowed.context = self.context.take(kept)
        narrowed._items_cache, narrowed._sums_cache = {}, {}
        return narrowed

    def per_user(self, mixer: Mixer) -> dict[str, np.ndarray]:
        """Return every metric of the mixer, with one value for each user who has a validation target."""
        cutoffs, target_values = self.split.protocol.topk, None if self._values is None else self._values[self._rows]
        metrics = user_metrics(self._mixed_items(mixer, max(cutoffs)), self.targets, cutoffs, target_values)
        return {name: np.bincount(self._rows, values, len(self.folds)) for name, values in metrics.items()}

    def metrics(self, mixer: Mixer) -> dict[str, float]:
        """Return the mean of every metric of the mixer over all users."""
        return {name: self._mean(sums) for name, sums in self._sums_by_fold(mixer).items()}

    def loss(self, mixer: Mixer, left_out: int | None) -> float:
        """Return what tuning minimises: minus the mean lead metric, in which the fold `left_out` counts as zero."""
        return -self._mean(self._sums_by_fold(mixer)[self.split.protocol.lead_metric][np.arange(FOLDS) != left_out])

    def search(self, left_out: int | None, ranges: Mapping[str, tuple], build: Callable, log: bool) -> Iterator:
        """Yield the mixers that hyperopt tries as it searches for the lowest `loss`.

        Args:
            left_out: The fold of users that must not influence the search, or None.
            ranges: The lowest and the highest value of each setting. Two integers allow only whole numbers.
            build: Makes a mixer from a dictionary with a value for each of `ranges`.
            log: Whether values are drawn on a logarithmic scale.
        """
        space: SearchSpace = {name: Range(low=low, high=high, log=log) for name, (low, high) in ranges.items()}
        search = Search(space, DEFAULT_SEED, _RANDOM_TRIALS)
        for values in islice(iter(search.ask, None), self._trials):
            yield (mixer := build(values))
            search.tell(values, self.loss(mixer, left_out))

    @cached_property
    def _pool(self) -> Pool:
        return Pool.of(self.lists, self.depth)

    def _mixed_items(self, mixer: Mixer, k: int) -> np.ndarray:
        """Return the items of `mixer.mix`, without repeating work that was done for an earlier mixer."""
        if isinstance(mixer, Voting):
            return self._pool.items_at(self._pool.best(mixer.votes(self._pool), k).items)
        if isinstance(mixer, WeightedMixer):
            return mixer.mix(self.lists, k).items
        # Mixers that read the context are slow, and only a few are tried, so their lists are cached.
        if (key := mixer.model_dump_json()) not in self._items_cache:
            self._items_cache[key] = mixer.mix(self.lists, k, self.context).items
        return self._items_cache[key]

    def _sums_by_fold(self, mixer: Mixer) -> dict[str, np.ndarray]:
        """Return each metric's sum over the users of each fold. Shape (folds,)."""
        if (key := mixer.model_dump_json()) not in self._sums_cache:
            metrics = self.per_user(mixer)
            self._sums_cache[key] = {name: np.bincount(self.folds, values, FOLDS) for name, values in metrics.items()}
        return self._sums_cache[key]

    def _mean(self, sums: np.ndarray) -> float:
        return round(float(sums.sum()) / len(self.folds), DECIMALS)
