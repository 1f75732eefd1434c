"""Choose a hybrid on the validation lists, and estimate how well that choice does for users it was not chosen on."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from recsys_plugins.console import track
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.metrics import DECIMALS, per_user
from recsys_plugins.evaluation.revenue import user_weights
from recsys_plugins.evaluation.statistics import Difference, paired_difference
from recsys_plugins.hybrid.validation import DEFAULT_TRIALS, FOLDS, MixEvaluator
from recsys_plugins.pipeline.mixers import METHODS, Mixer
from recsys_plugins.settings import Settings, as_list
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import Experiment, Run, dated_name
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.workflows.jobs import MAX_JOBS

# Typer offers these as the choices of --method. A type checker cannot follow the computed names.
Method: TypeAlias = Literal[tuple(METHODS)]  # type: ignore[valid-type]
DEFAULT_METHOD = "shares"


class TriedMix(Settings):
    """A mixer that tuning tried, with its metrics on validation."""

    mixer: Mixer
    valid: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        return {**self.settings(), "valid": self.valid}

    def settings(self) -> dict[str, Any]:
        """Return the mixer's settings, without a boosted mix's trees, which are too long to show."""
        return self.mixer.model_dump(mode="json", exclude={"ranker": {"trees"}})


class Tuning(Settings):
    """The outcome of tuning a hybrid. All its figures are from validation.

    The best mix is flattered by being measured on the users that it was chosen on. Cross-fitting corrects that: the
    users are divided into folds, and each fold is measured with the mixer that is best for the other folds.

    Attributes:
        choice: The settings to pass to `run_hybrid`: the best mix if it gains, and otherwise the best member alone.
        tried: Every mixer that was tried, with its metrics, the best first.
        cross_fitted: The metrics under cross-fitting.
        best_member: The name of the member with the highest lead metric.
        member_valid: That member's metrics.
        difference: The best mix's lead metric minus that of the best member.
        cross_fitted_difference: The cross-fitted lead metric minus that of the best member.
        trials: The number of trials that was asked for. It is None in tunings that were saved in format version 1.
    """

    choice: HybridSettings
    tried: list[TriedMix]
    cross_fitted: dict[str, float]
    best_member: str
    member_valid: dict[str, float]
    difference: Difference
    cross_fitted_difference: Difference
    trials: int | None = None

    @property
    def mix_gains(self) -> bool:
        """Whether the best mix beats the best member, both as tuned and cross-fitted."""
        return round(min(self.difference.mean, self.cross_fitted_difference.mean), DECIMALS) > 0

    @property
    def was_forced(self) -> bool:
        """Whether the best mix was chosen only because `keep_mix` asked for it."""
        return not self.mix_gains and self.choice.mixer == self.tried[0].mixer and self.difference.mean > 0

    @property
    def chosen(self) -> TriedMix:
        """The entry of `tried` for the mixer in `choice`."""
        return next(trial for trial in self.tried if trial.mixer == self.choice.mixer)

    def to_json(self) -> dict[str, Any]:
        """Return the keys `best` and `tried` of what `recsys tune-hybrid --json` prints."""
        figures = self.model_dump(mode="json", exclude={"choice", "tried"}) | {"mix_gains": self.mix_gains}
        return {"best": self.chosen.to_json() | figures, "tried": [trial.to_json() for trial in self.tried]}


def choose_members(experiment: Experiment, models: str | Iterable[str] = ()) -> list[Run]:
    """Return the runs of the named models, or of all that can be mixed, with the strongest on validation first."""
    usable = [run for run in experiment.current().values() if run.record.valid and run.kind != "hybrid"]
    names: list[str] = as_list(models or ())
    members = {run.model: run for run in (map(experiment.run, names) if names else usable)}
    require_mixable(members.values())
    if len(members) < 2:
        raise UserError(f"A hybrid needs two or more models, but has {', '.join(members) or 'none'}. Run or name more.")
    return strongest_first(members.values())


def require_mixable(runs: Iterable[Run]) -> None:
    """Raise a `UserError` if one of the runs is a hybrid or has no validation lists."""
    for run in runs:
        if run.kind == "hybrid":
            raise UserError("A hybrid cannot be a member of a hybrid. Name its members instead.")
        if not run.record.valid:
            raise UserError(f"{run.model} has no validation lists. To mix it, import it again with --valid FILE.")


def strongest_first(runs: Iterable[Run]) -> list[Run]:
    """Sort runs by their lead metric on validation, highest first. A tie is decided by the models' names."""
    return sorted(runs, key=lambda run: (-run.record.valid[run.experiment.split.protocol.lead_metric], run.model))


def tune(
    experiment: Experiment,
    models: str | Iterable[str] = (),
    method: Method = DEFAULT_METHOD,
    trials: int = DEFAULT_TRIALS,
    *,
    keep_mix: bool = False,
) -> Tuning:
    """Choose how to mix the lists of several models, using validation alone, and save the outcome in the experiment.

    Args:
        experiment: The experiment in which the models were run.
        models: The names of two or more models. The default is all of the experiment's models that can be mixed.
        method: How lists are mixed: "shares", "fusion", "logistic" or "boosted".
        trials: The greatest number of mixers that hyperopt tries. It is used for fusion, and for shares when there
            are too many ways to divide the slots to try them all.
        keep_mix: Whether to choose the best mix even if it does not beat the best member under cross-fitting.
            By default, the choice is then that member alone.

    Returns:
        The mixers that were tried, and their figures. Pass its `choice` to `run_hybrid`.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if not 1 <= trials <= MAX_JOBS:
        raise UserError(f"--trials must be from 1 to {MAX_JOBS:,}.")
    members, split, mixer_class = choose_members(experiment, models), experiment.split, METHODS[method]
    evaluator = MixEvaluator(members, mixer_class.tuning_depth(split), trials)

    # The whole search is repeated without each fold, because even the mixers that it tries depend on the users.
    folds, rankings, by_fold = [None, *range(FOLDS)], [], []
    proposals: Iterable[Sequence[Mixer]] = mixer_class.proposals(evaluator, track(folds, f"Tuning {method}"))
    for mixers, left_out in zip(proposals, folds, strict=True):
        distinct = {mixer.model_dump_json(): mixer for mixer in mixers}
        fold_evaluator = evaluator.for_fold(left_out, mixer_class)
        rankings.append(sorted(distinct.values(), key=partial(fold_evaluator.loss, left_out=left_out)))
        if left_out is not None:
            by_fold.append(fold_evaluator.per_user(rankings[-1][0]))
    tried = rankings[0]
    cross_fitted = {name: np.choose(evaluator.folds, [metrics[name] for metrics in by_fold]) for name in by_fold[0]}

    best, lead, stage = members[0], split.protocol.lead_metric, split.stage("valid")
    baseline = per_user(best.lists("valid"), stage, [split.protocol.lead_k])[lead]
    weights = user_weights(stage, lead)
    tuning = Tuning(
        choice=HybridSettings.of(tried[0], members),
        tried=[TriedMix(mixer=mixer, valid=evaluator.metrics(mixer)) for mixer in tried],
        cross_fitted={name: round(float(values.mean()), DECIMALS) for name, values in cross_fitted.items()},
        best_member=best.model,
        member_valid=best.record.valid,
        difference=paired_difference(evaluator.per_user(tried[0])[lead], baseline, stage.clusters, weights),
        cross_fitted_difference=paired_difference(cross_fitted[lead], baseline, stage.clusters, weights),
        trials=trials,
    )
    if not (tuning.mix_gains or keep_mix):
        # Every list of proposals starts with the strongest member alone.
        tuning = tuning.model_copy(update={"choice": HybridSettings.of(mixers[0], members)})
    write_document(experiment.path / "hybrids" / f"{dated_name(method)}.json", tuning.model_dump(mode="json"))
    return tuning


tune_hybrid = tune  # This is its name in the top package, where `tune` tunes a single model.


def cross_fitted_metrics(experiment: Experiment, choice: HybridSettings) -> dict[str, float]:
    """Return the cross-fitted metrics of the newest tuning that found this mix best, or {} if none did.

    The mix is recognised by its settings and its runs, so it may also have been given by hand.
    """
    for tuning in reversed(saved_tunings(experiment)):
        if tuning.choice.runs == choice.runs and tuning.tried[0].mixer == choice.mixer:
            return tuning.cross_fitted
    return {}


def saved_tunings(experiment: Experiment) -> list[Tuning]:
    """Return the experiment's saved tunings, the oldest first."""
    return [Tuning(**read_document(path)) for path in tuning_files(experiment)]


def tuning_files(experiment: Experiment) -> list[Path]:
    """Return the files of the saved tunings. Their names start with the time, so the oldest comes first."""
    return sorted(experiment.path.glob("hybrids/*.json"))
