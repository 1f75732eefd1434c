"""Choose a hybrid's shares on validation lists."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np

from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import DECIMALS, find_hits, user_metrics
from recsys_plugins.experiments.store import Experiment, Run
from recsys_plugins.hybrid.choice import HYBRID, Choice, Mixer
from recsys_plugins.hybrid.shares import Shares, all_splits
from recsys_plugins.settings import DEFAULT_SEED

# Five members have 1,001 splits of ten slots, and six have 3,003.
MAX_EXHAUSTIVE = 1001
SEARCH_TRIALS = 300


@dataclass(frozen=True)
class Trial:
    mixer: Mixer
    valid: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        return {**self.mixer.model_dump(mode="json"), "valid": self.valid}


@dataclass(frozen=True)
class Tuning:
    choice: Choice
    tried: list[Trial]  # best first


def choose_members(experiment: Experiment, models: Sequence[str]) -> list[Run]:
    """The named models, or all that are not hybrids, strongest on validation first."""
    names = models or [model for model in experiment.current() if not model.startswith(HYBRID)]
    members = {run.model: run for run in map(experiment.run, names)}
    if any(model.startswith(HYBRID) for model in members):
        raise UserError("A hybrid cannot be a member of a hybrid. Name its members instead.")
    if len(members) < 2:
        raise UserError(f"A hybrid needs two or more models, but has only {', '.join(members)}. Run or name more.")
    lead = experiment.split.protocol.lead_metric
    return sorted(members.values(), key=lambda run: (-run.record.valid[lead], run.model))


def tune(experiment: Experiment, models: Sequence[str] = ()) -> Tuning:
    members = choose_members(experiment, models)
    protocol, names = experiment.split.protocol, [run.model for run in members]
    grade = _grader(experiment, members)
    tried: dict[tuple[int, ...], Trial] = {}

    def attempt(shares: tuple[int, ...]) -> float:
        if shares not in tried:
            mixer = Shares(shares=dict(zip(names, shares, strict=True)))
            tried[shares] = Trial(mixer, grade(mixer))
        return tried[shares].valid[protocol.lead_metric]

    # Each member alone comes first: a mix has to beat them, not just tie.
    slots = protocol.lead_k
    for alone in np.eye(len(names), dtype=int) * slots:
        attempt(tuple(alone.tolist()))
    attempt((1,) * len(names))
    if comb(slots + len(names) - 1, slots) <= MAX_EXHAUSTIVE:
        for shares in sorted(all_splits(slots, len(names)), reverse=True):
            attempt(shares)
    else:
        _search(attempt, slots, len(names))

    ranked = sorted(tried.values(), key=lambda trial: -trial.valid[protocol.lead_metric])
    runs = {run.model: run.identity for run in members}
    return Tuning(Choice(experiment=experiment.path.name, runs=runs, mixer=ranked[0].mixer), ranked)


def _grader(experiment: Experiment, members: list[Run]) -> Callable[[Mixer], dict[str, float]]:
    stage, cutoffs = experiment.split.stage("valid"), experiment.split.protocol.topk
    depth = max(cutoffs)
    lists = {run.model: run.lists("valid").take(stage.evaluated, depth) for run in members}
    targets = stage.targets[stage.evaluated]
    # Users for whom no member has a hit score zero under every mix, so only the others are mixed.
    hopeful = np.flatnonzero(sum(find_hits(own.items, targets, depth)[0].any(axis=1) for own in lists.values()))
    lists, targets = {model: own.take(hopeful) for model, own in lists.items()}, targets[hopeful]

    def grade(mixer: Mixer) -> dict[str, float]:
        hits, n_targets = find_hits(mixer.mix(lists, depth).items, targets, depth)
        return {
            name: round(float(values.sum()) / len(stage.evaluated), DECIMALS)
            for k in cutoffs
            for name, values in user_metrics(hits[:, :k], n_targets).items()
        }

    return grade


def _search(attempt: Callable[[tuple[int, ...]], float], slots: int, n_members: int) -> None:
    from hyperopt import fmin, hp, tpe

    def loss(appetites: tuple[float, ...]) -> float:
        # Each member takes its part of the slots that the stronger ones left.
        shares: list[int] = []
        for appetite in appetites:
            shares.append(round(appetite * (slots - sum(shares))))
        return -attempt((*shares, slots - sum(shares)))

    logging.getLogger("hyperopt").setLevel(logging.WARNING)
    space = [hp.uniform(f"appetite {place}", 0, 1) for place in range(n_members - 1)]
    fmin(loss, space, tpe.suggest, SEARCH_TRIALS, rstate=np.random.default_rng(DEFAULT_SEED), verbose=False)
