"""Choose a hybrid on validation lists, and estimate what that choice is worth to users it did not see."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from recsys_plugins.console import track
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.metrics import DECIMALS, per_user
from recsys_plugins.evaluation.statistics import Difference, paired_difference
from recsys_plugins.hybrid import boosting, candidates
from recsys_plugins.hybrid.judging import FOLDS, Judge
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.settings import Settings
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import Experiment, Run, dated_name
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.workflows.jobs import MAX_JOBS

DEFAULT_TRIALS = 120

Method = Literal["shares", "fusion", "logistic", "boosted"]
DEFAULT_METHOD: Method = "shares"
_METHODS = {
    "shares": candidates.shares,
    "fusion": candidates.fusion,
    "logistic": candidates.logistic,
    "boosted": candidates.boosted,
}


class Trial(Settings):
    mixer: Mixer
    valid: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        return {**self.settings(), "valid": self.valid}

    def settings(self) -> dict[str, Any]:
        """The mixer's, but for a boosted mix's trees, which are too long to show."""
        return self.mixer.model_dump(mode="json", exclude={"ranker": {"trees"}})


class Tuning(Settings):
    """All figures are from validation. Differences are in the lead metric, from `best_member`."""

    choice: HybridSettings  # the best mix if it gains, or else the best member alone
    tried: list[Trial]  # best first
    cross_fitted: dict[str, float]  # each user under the mixer that the users of the other folds chose
    best_member: str
    member_valid: dict[str, float]
    difference: Difference
    cross_fitted_difference: Difference
    trials: int | None = None  # as asked for; version 1 did not save it

    @property
    def mix_gains(self) -> bool:
        return round(min(self.difference.mean, self.cross_fitted_difference.mean), DECIMALS) > 0

    @property
    def chosen(self) -> Trial:
        return next(trial for trial in self.tried if trial.mixer == self.choice.mixer)

    def to_json(self) -> dict[str, Any]:
        figures = self.model_dump(mode="json", exclude={"choice", "tried"}) | {"mix_gains": self.mix_gains}
        return {"best": self.chosen.to_json() | figures, "tried": [trial.to_json() for trial in self.tried]}


def choose_members(experiment: Experiment, models: Sequence[str]) -> list[Run]:
    """The named models, or all that can be mixed, strongest on validation first."""
    usable = [run for run in experiment.current().values() if run.record.valid and run.kind != "hybrid"]
    members = {run.model: run for run in (map(experiment.run, models) if models else usable)}
    require_mixable(members.values())
    if len(members) < 2:
        raise UserError(f"A hybrid needs two or more models, but has {', '.join(members) or 'none'}. Run or name more.")
    return strongest_first(members.values())


def require_mixable(runs: Iterable[Run]) -> None:
    for run in runs:
        if run.kind == "hybrid":
            raise UserError("A hybrid cannot be a member of a hybrid. Name its members instead.")
        if not run.record.valid:
            raise UserError(f"{run.model} has no validation lists. To mix it, import it again with --valid FILE.")


def strongest_first(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (-run.record.valid[run.experiment.split.protocol.lead_metric], run.model))


def tune(
    experiment: Experiment,
    models: Sequence[str] = (),
    method: Method = DEFAULT_METHOD,
    trials: int = DEFAULT_TRIALS,
    *,
    keep_mix: bool = False,
) -> Tuning:
    """Tune, and keep the outcome in the experiment. `trials` bounds hyperopt, where a method uses it.

    Unless the best mix also beats the best member cross-fitted, or `keep_mix` is set, the choice is that member alone.
    """
    if method not in _METHODS:
        raise unknown("method", method, _METHODS)
    if not 1 <= trials <= MAX_JOBS:
        raise UserError(f"--trials must be from 1 to {MAX_JOBS:,}.")
    members, protocol = choose_members(experiment, models), experiment.split.protocol
    depths = {"shares": max(protocol.topk), "boosted": min(max(boosting.DEPTH, *protocol.topk), protocol.list_depth)}
    judge = Judge(members, depths.get(method, protocol.list_depth))
    propose = _METHODS[method](judge, trials)

    def ranked(left_out: int | None) -> list[Mixer]:
        distinct = {mixer.model_dump_json(): mixer for mixer in propose(left_out)}
        return sorted(distinct.values(), key=lambda mixer: -judge.merit(mixer, left_out))

    # The whole search is repeated without each fold, since even the points that it visits depend on the users.
    tried, *without_fold = map(ranked, track([None, *range(FOLDS)], f"Tuning {method}"))
    by_fold = [judge.per_user(mixers[0]) for mixers in without_fold]
    cross_fitted = {name: np.choose(judge.folds, [own[name] for own in by_fold]) for name in by_fold[0]}

    best, lead = members[0], protocol.lead_metric
    baseline = per_user(best.lists("valid"), experiment.split.stage("valid"), [protocol.lead_k])[lead]
    runs = {run.model: run.identity for run in members}
    tuning = Tuning(
        choice=HybridSettings(experiment=experiment.path.name, runs=runs, mixer=tried[0]),
        tried=[Trial(mixer=mixer, valid=judge.metrics(mixer)) for mixer in tried],
        cross_fitted={name: round(float(values.mean()), DECIMALS) for name, values in cross_fitted.items()},
        best_member=best.model,
        member_valid=best.record.valid,
        difference=paired_difference(judge.per_user(tried[0])[lead], baseline),
        cross_fitted_difference=paired_difference(cross_fitted[lead], baseline),
        trials=trials,
    )
    if not (tuning.mix_gains or keep_mix):
        alone = next(propose(None))  # every method proposes the strongest member first
        tuning = tuning.model_copy(
            update={"choice": HybridSettings(experiment=experiment.path.name, runs=runs, mixer=alone)}
        )
    path = experiment.path / "hybrids" / f"{dated_name(method)}.json"
    write_document(path, tuning.model_dump(mode="json"))
    return tuning


tune_hybrid = tune  # The package exports it under this name, because `tune` there tunes one model.


def cross_fitted_metrics(experiment: Experiment, choice: HybridSettings) -> dict[str, float]:
    """Of the newest tuning in which this mix came first, also if it is now given by hand. Empty if there is none."""
    found = (
        own for own in saved_tunings(experiment) if (own.choice.runs, own.tried[0].mixer) == (choice.runs, choice.mixer)
    )
    return next((tuning.cross_fitted for tuning in reversed(list(found))), {})


def saved_tunings(experiment: Experiment) -> list[Tuning]:
    """Oldest first."""
    return [Tuning(**read_document(path)) for path in tuning_files(experiment)]


def tuning_files(experiment: Experiment) -> list[Path]:
    """Their names start with the time, as those of runs do."""
    return sorted(experiment.path.glob("hybrids/*.json"))
