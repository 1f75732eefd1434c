"""Grade mixers on validation, for all users or with a fold of them left out."""

from functools import cached_property

import numpy as np

from recsys_plugins.evaluation.metrics import DECIMALS, find_hits, user_metrics
from recsys_plugins.hybrid.stages import stage_context
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.mixers.boosted import Boosted
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.pipeline.mixers.pool import Pool, Voting
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.store.experiment import Run

FOLDS = 5


class Judge:
    """Reads the members' validation lists down to `depth`, and nothing of test."""

    def __init__(self, members: list[Run], depth: int) -> None:
        split = members[0].experiment.split
        stage, self.protocol, self.depth = split.stage("valid"), split.protocol, depth
        self.members = [run.model for run in members]
        lists = {run.model: run.lists("valid").take(stage.evaluated, depth) for run in members}
        targets = stage.targets[stage.evaluated]
        self.folds = np.random.default_rng(DEFAULT_SEED).permutation(len(stage.evaluated)) % FOLDS
        # Users for whom no member has a hit score zero under every mix, so only the others are mixed.
        self._hopeful = np.flatnonzero(
            sum(find_hits(own.items, targets, depth)[0].any(axis=1) for own in lists.values())
        )
        self.lists = {model: own.take(self._hopeful) for model, own in lists.items()}
        self.targets, self.task, self._runs = targets[self._hopeful], split.task, members
        self._users = stage.evaluated[self._hopeful]
        self._boosted: dict[str, np.ndarray] = {}
        self._sums: dict[str, dict[str, np.ndarray]] = {}

    @cached_property
    def pool(self) -> Pool:
        return Pool.of(self.lists, self.depth)

    @cached_property
    def context(self) -> Context:
        return stage_context(self._runs, "valid").take(self._users)

    def pool_hits(self) -> np.ndarray:
        return find_hits(self.pool.items, self.targets, self.pool.items.shape[1])[0]

    def pool_rows(self, left_out: int | None) -> np.ndarray:
        return self.folds[self._hopeful] != left_out

    def per_user(self, mixer: Mixer) -> dict[str, np.ndarray]:
        """Every metric, with one value for each user who has a validation target."""
        k = max(self.protocol.topk)
        hits, n_targets = find_hits(self._mixed(mixer, k), self.targets, k)
        return {
            name: np.bincount(self._hopeful, values, len(self.folds))
            for cutoff in self.protocol.topk
            for name, values in user_metrics(hits[:, :cutoff], n_targets).items()
        }

    def metrics(self, mixer: Mixer) -> dict[str, float]:
        return {
            name: round(float(sums.sum()) / len(self.folds), DECIMALS) for name, sums in self._by_fold(mixer).items()
        }

    def merit(self, mixer: Mixer, left_out: int | None) -> float:
        """The lead metric, summed over the users outside the fold `left_out`."""
        sums = self._by_fold(mixer)[self.protocol.lead_metric]
        return round(float(sums[np.arange(FOLDS) != left_out].sum()) / len(self.folds), DECIMALS)

    def _mixed(self, mixer: Mixer, k: int) -> np.ndarray:
        if isinstance(mixer, Voting):
            return self.pool.items_at(self.pool.best(mixer.votes(self.pool), k).items)
        if not isinstance(mixer, Boosted):
            return mixer.mix(self.lists, k).items
        # These are few, and slow enough to keep.
        if (key := mixer.model_dump_json()) not in self._boosted:
            self._boosted[key] = mixer.mix(self.lists, k, self.context).items
        return self._boosted[key]

    def _by_fold(self, mixer: Mixer) -> dict[str, np.ndarray]:
        key = mixer.model_dump_json()
        if key not in self._sums:
            self._sums[key] = {name: np.bincount(self.folds, own, FOLDS) for name, own in self.per_user(mixer).items()}
        return self._sums[key]
