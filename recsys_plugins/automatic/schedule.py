"""Which models are run, tuned and mixed in the time that there is. Every choice is made on validation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from recsys_plugins.automatic import steps
from recsys_plugins.automatic.budget import Budget, Step
from recsys_plugins.automatic.worker import DIED, Worker
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.hybrid.tuning import Method, saved_tunings, strongest_first
from recsys_plugins.models.candidates import BASELINE, CANDIDATES
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.store.records import HYBRID

_TESTING_MIX = "testing the mix"
_MIXING: tuple[Method, ...] = ("logistic", "boosted")

_MOST_TUNED = 3
_MOST_MEMBERS = 4
_FEWEST_TRIALS = 4
_FEWEST_EPOCHS = 3
# A model is tuned only if its validation figure is this share of the best one's.
_PROMISING = 0.6
# No one of the quick models may take more of the time that is left.
_QUICK_SHARE = 0.4
_MIXING_SHARE = 0.15
# A fit on all rows takes about this many times as long as one on the training rows.
_REFIT_COST = 1.3
# An estimate is trusted to fill only this share of the time that it must fit into.
_MARGIN = 0.8
_NO_TIME = "it would not fit the time"


def refit_seconds(runs: Sequence[Run]) -> float:
    """An estimate for training these models on all rows, from the time that their runs took."""
    return _REFIT_COST * sum(map(_one_fit, runs))


def _one_fit(run: Run) -> float:
    return run.record.seconds / (2 if "valid" in run.record.trained_on else 1)


class Schedule:
    """Each step gets only the time that leaves enough to export whatever may win."""

    def __init__(
        self,
        experiment: Experiment,
        models: list[str],
        settings: Mapping[str, Any],
        seed: int,
        worker: Worker,
        budget: Budget,
    ) -> None:
        self.experiment, self.worker, self.budget = experiment, worker, budget
        if isinstance(planned := worker.call(None, steps.plan, models, settings, seed), Failure):
            raise UserError(planned.reason)
        self._jobs = {job.model: job for job, _ in planned}
        self._spaces = {job.model: space for job, space in planned}
        self._fits = 2 if experiment.split.protocol.refits(takes_history=True) else 1
        plan = fingerprint([(job.model, job.implementation, job.settings, seed) for job in self._jobs.values()])
        budget.resume(experiment.path / "auto" / f"{plan}.json")
        current = experiment.current()
        for step, model in [*zip(self._jobs, self._jobs, strict=True), (_TESTING_MIX, HYBRID)]:
            if self._has_result(step) and model not in current:
                del budget.steps[step]  # its run was deleted
        if budget.steps:
            logger.info(f"Going on after {len(budget.steps)} steps of an earlier command.")

    def work(self) -> None:
        for model in self._jobs:
            if CANDIDATES[model].scales_epochs:
                self._step(model, self._training_limit(kept=self._for_mixing), partial(self._train_neural, model))
            else:
                limit = min(self._training_limit(), _QUICK_SHARE * self.budget.left)
                self._step(model, limit, partial(self._train, model))
        promising = self._promising()
        for place, run in enumerate(promising):
            share = self._spare(self._affordable(self._for_mixing), kept=self._for_mixing) / (len(promising) - place)
            self._step(f"tuning {run.model}", share, partial(self._tune, run))
        self._mix()

    def models(self) -> list[Run]:
        """The current run of each model that has one from these steps."""
        current = self.experiment.current()
        return [current[model] for model in self._jobs if self._has_result(model)]

    def runs(self) -> list[Run]:
        """The models' runs, and after them a mix of them, if there is one."""
        return self.models() + ([self.experiment.run(HYBRID)] if self._has_result(_TESTING_MIX) else [])

    def problems(self, for_lack_of_time: bool) -> dict[str, str]:
        """By step, why it has no result."""
        lacking = {name: step for name, step in self.budget.steps.items() if step.problem}
        return {name: str(s.problem) for name, s in lacking.items() if (s.allowed is not None) == for_lack_of_time}

    @property
    def closing_seconds(self) -> float:
        """An estimate for the comparison, the export but for its refit, and the report.

        Pop learns nothing, so its time is that of making and grading every user's list on this machine.
        """
        listing = self.budget.steps.get(BASELINE, Step()).seconds
        return 2 * self.worker.start_seconds + listing * (1 + len(self._jobs) / 2)

    @property
    def _for_mixing(self) -> float:
        return _MIXING_SHARE * self.budget.seconds

    def _has_result(self, step: str) -> bool:
        return step in self.budget.steps and self.budget.steps[step].problem is None

    def _spare(self, exported: Sequence[Run], kept: float = 0) -> float:
        return self.budget.left - self.closing_seconds - refit_seconds(exported) - kept

    def _training_limit(self, kept: float = 0) -> float:
        """Short enough to export the new model, should it win, and otherwise the best so far."""
        return min(self._spare([], kept) / (1 + _REFIT_COST / self._fits), self._spare(self._members()[:1], kept))

    def _members(self) -> list[Run]:
        return strongest_first(self.models())[:_MOST_MEMBERS]

    def _affordable(self, kept: float) -> list[Run]:
        """The members without the slowest runners-up, where refitting those would not leave `kept` seconds."""
        members = self._members()
        while len(members) > 2 and self._spare(members) < kept:
            members.remove(max(members[1:], key=_one_fit))
        return members

    def _promising(self) -> list[Run]:
        """Quickest first, so that the time which those leave goes to the slow ones."""
        runs, lead = strongest_first(self.models()), self.experiment.split.protocol.lead_metric
        good = [run for run in runs if run.record.valid[lead] >= _PROMISING * runs[0].record.valid[lead]]
        whole = [run for run in good if self._spaces[run.model] and self.budget.steps[run.model].allowed is None]
        return sorted(whole[:_MOST_TUNED], key=_one_fit)

    def _step(self, name: str, seconds: float, action: Callable[[Any], Step], inputs: str = "") -> None:
        """Without the baseline there would be nothing to ship, so it alone is never stopped."""
        if not self.budget.is_due(name, seconds, inputs):
            return
        started, required = self.budget.elapsed, name == BASELINE
        logger.info(f"[{_clock(self.budget.seconds - self.budget.left)} of {_clock(self.budget.seconds)}] {name}")
        step = action(None if required else seconds) if required or seconds > 0 else _skipped(seconds)
        if step.problem and required:
            raise UserError(f"{name} failed: {step.problem}")
        if step.problem and step.allowed is not None:
            logger.info(f"Skipped {name}: {step.problem}.")
        self.budget.record(name, step.model_copy(update={"inputs": inputs}), self.budget.elapsed - started)

    def _call(self, seconds: float | None, function: Callable[..., Any], arguments: Sequence[Any]) -> Step:
        outcome = self.worker.call(seconds, function, self.experiment.path, *arguments)
        return _failed(outcome, seconds) if isinstance(outcome, Failure) else Step()

    def _train(self, model: str, seconds: float | None) -> Step:
        cost = CANDIDATES[model].least_cost(len(self.experiment.split.item_ids))
        if seconds is not None and self._fits * self.worker.start_seconds * cost > seconds:
            return _skipped(seconds)
        return self._call(seconds, steps.train, (self._jobs[model], {}))

    def _train_neural(self, model: str, seconds: float) -> Step:
        """With as many of its epochs as fit, since a schedule that is cut off half way gives a poor model."""
        job = self._jobs[model]
        timed = self.worker.call(seconds / (_FEWEST_EPOCHS + 1), steps.time_an_epoch, self.experiment.path, job)
        if isinstance(timed, Failure):
            return _failed(timed, seconds)
        (each, wanted), limit = timed, self._training_limit(kept=self._for_mixing)
        epochs = min(wanted, int(_MARGIN * limit / (each * self._fits)))
        if epochs == wanted:
            step = self._call(limit, steps.train, (job, {}))
        elif epochs >= _FEWEST_EPOCHS:
            logger.info(f"{model} gets {epochs} of its {wanted} epochs.")
            step = self._call(limit, steps.train, (job, {"epochs": epochs}))
        else:
            return _skipped(seconds)
        return step if epochs == wanted and step.allowed is None else step.model_copy(update={"allowed": seconds})

    def _tune(self, run: Run, seconds: float) -> Step:
        job, space, searching = self._jobs[run.model], self._spaces[run.model], seconds - run.record.seconds / _MARGIN
        if searching < _FEWEST_TRIALS * _one_fit(run):
            return _skipped(seconds)
        complete = self.worker.call(searching, steps.search, self.experiment.path, job, space, _MARGIN * searching)
        # A search that was stopped has saved its finished trials.
        step = self._call(self._training_limit(kept=self._for_mixing / 2), steps.train_best_trial, (job, space))
        return step if complete is True or step.problem else Step(allowed=seconds)

    def _mix(self) -> None:
        if len(members := self._affordable(self._for_mixing / 2)) < 2:
            return
        inputs = fingerprint([run.identity for run in self._members()])
        names = [run.model for run in members]
        for method in _MIXING:
            tuning = partial(self._call, function=steps.tune_mix, arguments=(names, method))
            self._step(f"mixing by {method}", _MARGIN * self._spare(members), tuning, inputs)
        if choice := self._best_mix():
            testing = partial(self._call, function=steps.run_mix, arguments=(choice,))
            self._step(_TESTING_MIX, self._spare(members), testing, fingerprint(choice.model_dump(mode="json")))

    def _best_mix(self) -> HybridSettings | None:
        """By its cross-fitted figure, of the tuned mixes of these models that gain."""
        identities, lead = {run.identity for run in self.models()}, self.experiment.split.protocol.lead_metric
        tunings = [t for t in saved_tunings(self.experiment) if t.mix_gains and identities >= {*t.choice.runs.values()}]
        return max(tunings, key=lambda tuning: tuning.cross_fitted[lead]).choice if tunings else None


def _skipped(seconds: float) -> Step:
    return Step(allowed=seconds, problem=_NO_TIME)


def _failed(failure: Failure, seconds: float | None) -> Step:
    """A step whose process died is tried again by any later command."""
    return Step(allowed=0 if failure == DIED else seconds if failure.transient else None, problem=failure.reason)


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))
