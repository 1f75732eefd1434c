"""Decides which models to train, tune and mix in the time available. Every choice is made on the validation set."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from recsys_plugins.automatic import steps
from recsys_plugins.automatic.budget import Budget, StepRecord
from recsys_plugins.automatic.worker import DIED, Worker
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.hybrid.tuning import Method, saved_tunings, strongest_first
from recsys_plugins.models.candidates import BASELINE, CANDIDATES
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.store.records import HYBRID

_TESTING_MIX = "testing the mix"
_MIXING_METHODS: tuple[Method, ...] = ("logistic", "boosted")

_MAX_TUNED_MODELS = 3
_MAX_MEMBERS = 4
_MIN_TRIALS = 4
_MIN_EPOCHS = 3
# A model is tuned only if its validation metric reaches this share of the best model's.
_MIN_SHARE_OF_BEST = 0.6
# A model without epochs may take at most this share of the time that is left.
_QUICK_SHARE = 0.4
# This share of the budget is reserved for tuning and testing a hybrid.
_MIXING_SHARE = 0.15
# A fit on all rows takes about this many times as long as one on the training rows.
_REFIT_COST = 1.3
# Estimates can be too low, so work is planned to fill only this share of its time limit.
_MARGIN = 0.8


def refit_seconds(runs: Sequence[Run]) -> float:
    """Estimate how long it takes to train these models on all rows, from the time that their runs took."""
    return _REFIT_COST * sum(map(_fit_seconds, runs))


def _fit_seconds(run: Run) -> float:
    """Return the time of one fit. A run that was also refitted with the validation rows has made two."""
    return run.record.seconds / (2 if "valid" in run.record.trained_on else 1)


class Schedule:
    """Runs the steps of `auto`, each with a time limit that leaves enough time to export the winner.

    Args:
        experiment: The experiment into which the runs are saved.
        planned: Each model's job and search space, cheapest model first.
        worker: The process that runs the steps.
        budget: The time that is available. The steps of an earlier command with the same jobs are loaded into it.
    """

    def __init__(
        self, experiment: Experiment, planned: Sequence[tuple[Job, SearchSpace]], worker: Worker, budget: Budget
    ) -> None:
        self.experiment, self.worker, self.budget = experiment, worker, budget
        self._jobs = {job.model: job for job, _ in planned}
        self._spaces = {job.model: space for job, space in planned}
        self._fits_per_run = 2 if experiment.split.protocol.refits(takes_history=True) else 1
        self._mixing_seconds = _MIXING_SHARE * budget.seconds
        plan = fingerprint([(job.model, job.implementation, job.settings, job.seed) for job in self._jobs.values()])
        budget.resume(experiment.path / "auto" / f"{plan}.json")
        current = experiment.current()
        for step, model in [*zip(self._jobs, self._jobs, strict=True), (_TESTING_MIX, HYBRID)]:
            if self._has_result(step) and model not in current:
                del budget.steps[step]  # The user has deleted this step's run.
        if budget.steps:
            logger.info(f"Resuming an earlier command, which has attempted {len(budget.steps)} steps.")

    def run_steps(self) -> None:
        """Train every model, then tune the best ones, and then try to mix them into a hybrid."""
        for model in self._jobs:
            if CANDIDATES[model].scales_epochs:
                self._run_step(model, self._training_limit(self._mixing_seconds), partial(self._train_in_epochs, model))
            else:
                limit = min(self._training_limit(), _QUICK_SHARE * self.budget.left)
                self._run_step(model, limit, partial(self._train, model))
        to_tune = self._runs_to_tune()
        for done, run in enumerate(to_tune):
            spare = self._spare_seconds(self._refittable_members(self._mixing_seconds), self._mixing_seconds)
            self._run_step(f"tuning {run.model}", spare / (len(to_tune) - done), partial(self._tune, run))
        self._mix()

    def models(self) -> list[Run]:
        """Return the current run of each model whose training step succeeded."""
        current = self.experiment.current()
        return [current[model] for model in self._jobs if self._has_result(model)]

    def runs(self) -> list[Run]:
        """Return the models' runs, followed by the hybrid's run if one was tested."""
        return self.models() + ([self.experiment.run(HYBRID)] if self._has_result(_TESTING_MIX) else [])

    def problems(self, for_lack_of_time: bool) -> dict[str, str]:
        """Map each step without a result to the reason: either the steps that ran out of time, or all the others."""
        records = self.budget.steps.items()
        return {name: s.problem for name, s in records if s.problem and (s.allowed is not None) == for_lack_of_time}

    @property
    def finishing_seconds(self) -> float:
        """The estimated time for the final comparison, the report and the export, without the winner's refit.

        That work is mostly making and evaluating lists. Pop has almost nothing to train, so its run shows how long
        those two take on this machine.
        """
        pop_seconds = self.budget.steps.get(BASELINE, StepRecord()).seconds
        return 2 * self.worker.preload_seconds + pop_seconds * (1 + len(self._jobs) / 2)

    def _has_result(self, step: str) -> bool:
        return step in self.budget.steps and self.budget.steps[step].problem is None

    def _spare_seconds(self, exported: Sequence[Run], reserved: float = 0) -> float:
        """Return the time left after setting aside the final work, a refit of `exported`, and `reserved` seconds."""
        return self.budget.left - self.finishing_seconds - refit_seconds(exported) - reserved

    def _training_limit(self, reserved: float = 0) -> float:
        """Return the longest training time that leaves time to export either the new model or the best one so far."""
        if_it_wins = self._spare_seconds([], reserved) / (1 + _REFIT_COST / self._fits_per_run)
        return min(if_it_wins, self._spare_seconds(self._best_runs()[:1], reserved))

    def _best_runs(self) -> list[Run]:
        """Return the runs that a hybrid could mix, with the best on validation first."""
        return strongest_first(self.models())[:_MAX_MEMBERS]

    def _refittable_members(self, reserved: float) -> list[Run]:
        """Return the best runs, dropping the slowest runners-up until refitting the rest leaves `reserved` seconds."""
        members = self._best_runs()
        while len(members) > 2 and self._spare_seconds(members) < reserved:
            members.remove(max(members[1:], key=_fit_seconds))
        return members

    def _runs_to_tune(self) -> list[Run]:
        """Return the best runs that have settings to tune and were not cut short by the time limit.

        The quickest comes first, so that any time it does not use goes to the slower ones.
        """
        runs, lead = strongest_first(self.models()), self.experiment.split.protocol.lead_metric
        good = [run for run in runs if run.record.valid[lead] >= _MIN_SHARE_OF_BEST * runs[0].record.valid[lead]]
        tunable = [run for run in good if self._spaces[run.model] and self.budget.steps[run.model].allowed is None]
        return sorted(tunable[:_MAX_TUNED_MODELS], key=_fit_seconds)

    def _run_step(self, name: str, seconds: float, action: Callable[[Any], StepRecord], inputs: str = "") -> None:
        """Call `action` with its time limit and record the outcome, unless an earlier command has done this step.

        The baseline gets no time limit, because without it there might be no model to export.
        """
        if not self.budget.should_run(name, seconds, inputs):
            return
        started, required = self.budget.elapsed, name == BASELINE
        spent = self.budget.seconds - self.budget.left
        logger.info(f"[{_minutes_text(spent)} of {_minutes_text(self.budget.seconds)}] {name}")
        step = action(None if required else seconds) if required or seconds > 0 else _skipped(seconds)
        if step.problem and required:
            raise UserError(f"{name} failed: {step.problem}")
        if step.problem and step.allowed is not None:
            logger.info(f"Skipped {name}: {step.problem}.")
        self.budget.record(name, step.model_copy(update={"inputs": inputs}), self.budget.elapsed - started)

    def _in_worker(self, seconds: float | None, function: Callable[..., Any], arguments: Sequence[Any]) -> StepRecord:
        """Run a function of `steps` on this experiment in the worker, and return the record of that attempt."""
        outcome = self.worker.attempt(seconds, function, self.experiment.path, *arguments)
        return _failed(outcome, seconds) if isinstance(outcome, Failure) else StepRecord()

    def _train(self, model: str, seconds: float | None) -> StepRecord:
        """Train a model with its given settings, unless even a low estimate of its time exceeds `seconds`."""
        cost = CANDIDATES[model].least_cost(len(self.experiment.split.item_ids))
        if seconds is not None and self._fits_per_run * self.worker.preload_seconds * cost > seconds:
            return _skipped(seconds)
        return self._in_worker(seconds, steps.train, (self._jobs[model], {}))

    def _train_in_epochs(self, model: str, seconds: float) -> StepRecord:
        """Time one epoch, and then train the model for as many of its epochs as fit the time.

        The number is set beforehand, because stopping a learning-rate schedule halfway gives a poor model.
        """
        job = self._jobs[model]
        timed = self.worker.attempt(seconds / (_MIN_EPOCHS + 1), steps.time_one_epoch, self.experiment.path, job)
        if isinstance(timed, Failure):
            return _failed(timed, seconds)
        (epoch_seconds, wanted), limit = timed, self._training_limit(self._mixing_seconds)
        epochs = min(wanted, int(_MARGIN * limit / (epoch_seconds * self._fits_per_run)))
        if epochs < min(wanted, _MIN_EPOCHS):
            return _skipped(seconds)
        if epochs < wanted:
            logger.info(f"{model} gets {epochs} of its {wanted} epochs.")
        step = self._in_worker(limit, steps.train, (job, {"epochs": epochs} if epochs < wanted else {}))
        return step if epochs == wanted and step.allowed is None else step.model_copy(update={"allowed": seconds})

    def _tune(self, run: Run, seconds: float) -> StepRecord:
        """Search for better settings of a run's model within `seconds`, and train the model with the best ones."""
        job, space = self._jobs[run.model], self._spaces[run.model]
        limit = seconds - run.record.seconds / _MARGIN  # The rest of the time is for training the best trial.
        if limit < _MIN_TRIALS * _fit_seconds(run):
            return _skipped(seconds)
        complete = self.worker.attempt(limit, steps.search, self.experiment.path, job, space, _MARGIN * limit)
        # Even a search that was stopped has saved its finished trials, so the best of them can be trained.
        step = self._in_worker(self._training_limit(self._mixing_seconds / 2), steps.train_best_trial, (job, space))
        return step if complete is True or step.problem else StepRecord(allowed=seconds)

    def _mix(self) -> None:
        """Tune a hybrid of the best runs with each mixing method, and evaluate the best hybrid on the test set."""
        if len(members := self._refittable_members(self._mixing_seconds / 2)) < 2:
            return
        inputs = fingerprint([run.identity for run in self._best_runs()])
        names = [run.model for run in members]
        for method in _MIXING_METHODS:
            tuning = partial(self._in_worker, function=steps.tune_mix, arguments=(names, method))
            self._run_step(f"mixing by {method}", _MARGIN * self._spare_seconds(members), tuning, inputs)
        if choice := self._best_mix():
            testing = partial(self._in_worker, function=steps.run_mix, arguments=(choice,))
            chosen_mix = fingerprint(choice.model_dump(mode="json"))
            self._run_step(_TESTING_MIX, self._spare_seconds(members), testing, chosen_mix)

    def _best_mix(self) -> HybridSettings | None:
        """Return the hybrid with the highest cross-fitted metric, or None if none beats its best member."""
        identities, lead = {run.identity for run in self.models()}, self.experiment.split.protocol.lead_metric
        tunings = [t for t in saved_tunings(self.experiment) if t.mix_gains and identities >= {*t.choice.runs.values()}]
        return max(tunings, key=lambda tuning: tuning.cross_fitted[lead]).choice if tunings else None


def _skipped(seconds: float) -> StepRecord:
    return StepRecord(allowed=seconds, problem="there was not enough time for it")


def _failed(failure: Failure, seconds: float | None) -> StepRecord:
    """Return the record of a failed step. Its `allowed` decides whether a later command tries it again.

    A step whose process died is always tried again, one that timed out only with more time, and one that raised an
    error never.
    """
    return StepRecord(allowed=0 if failure == DIED else seconds if failure.transient else None, problem=failure.reason)


def _minutes_text(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))
