"""Decides which models to train, tune and mix in the time available. No choice is made on the test set."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from recsys_plugins.automatic import steps
from recsys_plugins.automatic.budget import Budget, StepRecord
from recsys_plugins.automatic.earlier_periods import ExperimentSource, has_periods
from recsys_plugins.automatic.worker import DIED, Worker
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.hybrid.tuning import Method, saved_tunings, strongest_first, tuning_files
from recsys_plugins.models.candidates import BASELINE, CANDIDATES
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.auto_record import AUTO_FOLDER, PeriodCheck
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings

# These are names of steps. The last two are followed by the name of a candidate, such as "the tuned ALS".
_CUTTING = "cutting earlier periods"
_CHECKING, _TESTING = "checking ", "testing "

_MIXING_METHODS: tuple[Method, ...] = ("logistic", "boosted")

_MAX_TUNED_MODELS = 3
_MAX_MEMBERS = 4
_MIN_TRIALS = 4
_MIN_EPOCHS = 3
# A model is tuned only if its validation metric reaches this share of the best model's.
_MIN_SHARE_OF_BEST = 0.6
# A model without epochs, or the cutting of earlier periods, may take at most this share of the time that is left.
_STEP_SHARE = 0.4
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


def tuned_name(model: str) -> str:
    """Return what steps and messages call a model with its tuned settings."""
    return f"the tuned {model}"


def mix_name(method: str) -> str:
    """Return what steps and messages call the mix of a method."""
    return f"the {method} mix"


class Schedule:
    """Runs the steps of `auto`, each with a time limit that leaves enough time to export the winner.

    A tuned model or a mix is a candidate. It is checked in earlier periods before it is tested, and one that does not
    hold up there gets no run. So `compare` chooses the same winner as `auto`.

    Args:
        experiment: The experiment into which the runs are saved.
        source: What that experiment was made from.
        planned: Each model's job and search space, cheapest model first.
        worker: The process that runs the steps.
        budget: The time that is available. The steps of an earlier command with the same jobs are loaded into it.
    """

    def __init__(
        self,
        experiment: Experiment,
        source: ExperimentSource,
        planned: Sequence[tuple[Job, SearchSpace]],
        worker: Worker,
        budget: Budget,
    ) -> None:
        self.experiment, self.worker, self.budget, self._source = experiment, worker, budget, source
        self._jobs = {job.model: job for job, _ in planned}
        self._spaces = {job.model: space for job, space in planned}
        self._fits_per_run = 2 if experiment.split.protocol.refits(takes_history=True) else 1
        self._mixing_seconds = _MIXING_SHARE * budget.seconds
        self._lead = experiment.split.protocol.lead_metric
        self._hybrid: Run | None = None
        plan = fingerprint([(job.model, job.implementation, job.settings, job.seed) for job in self._jobs.values()])
        budget.resume(experiment.path / AUTO_FOLDER / f"{plan}.json")
        files = {run.path.name for run in experiment.runs()} | {file.name for file in tuning_files(experiment)}
        for name, step in list(budget.steps.items()):
            if (
                isinstance(step.result, str)
                and step.result not in files
                and not (experiment.path / step.result).exists()
            ):
                del budget.steps[name]  # The user has deleted what this step saved.
        if budget.steps:
            logger.info(f"Resuming an earlier command, which has attempted {len(budget.steps)} steps.")

    def run_steps(self) -> None:
        """Train every model, then tune the best ones, and then try to mix them into a hybrid."""
        for model in self._jobs:
            if CANDIDATES[model].scales_epochs:
                self._run_step(model, self._training_limit(self._mixing_seconds), partial(self._train_in_epochs, model))
            else:
                limit = min(self._training_limit(), _STEP_SHARE * self.budget.left)
                is_quick = CANDIDATES[model].is_quick(self.experiment.split)
                self._run_step(model, None if is_quick else limit, partial(self._train, model))
        if has_periods(self.experiment.split):
            self._worker_step(_CUTTING, _STEP_SHARE * self._training_limit(), steps.cut_earlier_periods, [self._source])
        to_tune = self._runs_to_tune()
        for done, run in enumerate(to_tune):
            members = self._refittable_members(self._mixing_seconds)
            spare = self._spare_seconds(members, self._mixing_seconds + self._checking_seconds(members))
            self._tune(run, spare / (len(to_tune) - done))
        # Someone may have run the same models since. Hybrids, `export` and `compare` all take a model's newest run.
        for run in self.models():
            self.experiment.make_newest(run)
        self._mix()

    def defaults(self) -> list[Run]:
        """Return the untuned run of each model whose training step succeeded."""
        return list(filter(None, map(self._run_of, self._jobs)))

    def models(self) -> list[Run]:
        """Return each model's tuned run if it has one that holds up, and otherwise its untuned run."""
        return [self._tested(tuned_name(run.model)) or run for run in self.defaults()]

    def runs(self) -> list[Run]:
        """Return the models' runs, followed by the hybrid's run if one was tested."""
        return self.models() + ([self._hybrid] if self._hybrid else [])

    def checks(self) -> dict[str, list[PeriodCheck]]:
        """Return the checks in earlier periods, by the name of the candidate."""
        return {
            name.removeprefix(_CHECKING): [PeriodCheck(**fields) for fields in step.result]
            for name, step in self.budget.steps.items()
            if name.startswith(_CHECKING) and step.result
        }

    def checked_as(self, run: Run) -> str | None:
        """Return the name that a run has, or would have, in `checks`. It is None if no check applies to the run."""
        if not has_periods(self.experiment.split) or run.path in (default.path for default in self.defaults()):
            return None
        return mix_name(run.record.settings["mixer"]["method"]) if run.kind == "hybrid" else tuned_name(run.model)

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

    def _run_of(self, step: str) -> Run | None:
        """Return the run that a step saved, or None if it saved none."""
        folder = self.budget.result(step)
        return self.experiment.open_run(self.experiment.path / "runs" / folder) if folder else None

    def _tested(self, candidate: str) -> Run | None:
        """Return a candidate's run, or None if it has none or has failed its check."""
        return None if self.is_set_aside(candidate) else self._run_of(_TESTING + candidate)

    def is_set_aside(self, candidate: str) -> bool:
        """Return whether a candidate was checked in earlier periods and did not hold up."""
        return not all(check.holds for check in self.checks().get(candidate, []))

    def _job_of(self, run: Run) -> Job:
        return replace(self._jobs[run.model], settings=run.record.settings)

    def _checking_seconds(self, runs: Sequence[Run]) -> float:
        """Estimate how long these models take in the earlier periods, which is nothing if there are none."""
        return sum(run.record.seconds for run in runs) if self.budget.result(_CUTTING) else 0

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
        """Return the best runs, without the slowest runners-up if refits and checks would not leave `reserved`."""
        members = self._best_runs()
        while len(members) > 2 and self._spare_seconds(members, self._checking_seconds(members)) < reserved:
            members.remove(max(members[1:], key=_fit_seconds))
        return members

    def _runs_to_tune(self) -> list[Run]:
        """Return the best runs that have settings to tune and were not cut short by the time limit.

        The quickest comes first, so that any time it does not use goes to the slower ones.
        """
        runs, lead = strongest_first(self.defaults()), self._lead
        good = [run for run in runs if run.record.valid[lead] >= _MIN_SHARE_OF_BEST * runs[0].record.valid[lead]]
        tunable = [run for run in good if self._spaces[run.model] and self.budget.steps[run.model].allowed is None]
        return sorted(tunable[:_MAX_TUNED_MODELS], key=_fit_seconds)

    def _run_step(
        self, name: str, seconds: float | None, action: Callable[[Any], StepRecord], inputs: str = ""
    ) -> None:
        """Call `action` with its time limit and record the outcome, unless an earlier command has done this step."""
        if not self.budget.should_run(name, seconds, inputs):
            return
        started, spent = self.budget.elapsed, self.budget.seconds - self.budget.left
        logger.info(f"[{_minutes_text(spent)} of {_minutes_text(self.budget.seconds)}] {name}")
        step = action(seconds) if seconds is None or seconds > 0 else _skipped(seconds)
        if step.problem and name == BASELINE:
            raise UserError(f"{name} failed: {step.problem}")
        if step.problem and step.allowed is not None:
            logger.info(f"Skipped {name}: {step.problem}.")
        self.budget.record(name, step.model_copy(update={"inputs": inputs}), self.budget.elapsed - started)

    def _in_worker(self, seconds: float | None, function: Callable[..., Any], arguments: Sequence[Any]) -> StepRecord:
        """Run a function of `steps` on this experiment in the worker, and return the record of that attempt."""
        outcome = self.worker.attempt(seconds, function, self.experiment.path, *arguments)
        return _failed(outcome, seconds) if isinstance(outcome, Failure) else StepRecord(result=outcome)

    def _worker_step(
        self, name: str, seconds: float, function: Callable[..., Any], arguments: Sequence[Any], inputs: str = ""
    ) -> None:
        """Run a step that is a single function of `steps`."""
        self._run_step(name, seconds, partial(self._in_worker, function=function, arguments=arguments), inputs)

    def _train(self, model: str, seconds: float | None) -> StepRecord:
        """Train a model with its given settings, unless even a low estimate of its time exceeds `seconds`."""
        cost = CANDIDATES[model].least_cost(len(self.experiment.split.user_ids), len(self.experiment.split.item_ids))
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

    def _tune(self, run: Run, seconds: float) -> None:
        """Search for better settings of a run's model, check them, and test the model with them, within `seconds`."""
        job, space, name = self._jobs[run.model], self._spaces[run.model], tuned_name(run.model)
        best_default = strongest_first(self.defaults())[0]
        after_search = (run.record.seconds + self._checking_seconds([run, *{run, best_default}])) / _MARGIN
        self._run_step(f"tuning {run.model}", seconds, partial(self._search, run, after_search))
        if not (best := self.budget.result(f"tuning {run.model}")):
            return
        # The tuned model has to beat whatever it would replace: its own defaults, and the leader if it overtakes that.
        rivals = [run, best_default] if best["valid"] > best_default.record.valid[self._lead] else [run]
        limit = self._training_limit(self._mixing_seconds / 2) - run.record.seconds / _MARGIN
        if self._may_ship(name, limit, [replace(job, settings=best["settings"])], None, rivals):
            limit = self._training_limit(self._mixing_seconds / 2)
            self._worker_step(_TESTING + name, limit, steps.train_best_trial, (job, space), fingerprint(best))

    def _search(self, run: Run, reserved: float, seconds: float) -> StepRecord:
        """Run trials of a run's model until `reserved` of the `seconds` are left. The result is the best trial."""
        job, space = self._jobs[run.model], self._spaces[run.model]
        if (limit := seconds - reserved) < _MIN_TRIALS * _fit_seconds(run):
            return _skipped(seconds)
        complete = self.worker.attempt(limit, steps.search, self.experiment.path, job, space, _MARGIN * limit)
        # Even a search that was stopped has saved its finished trials, so the best of them can be used.
        step = self._in_worker(None, steps.best_trial, (job, space))
        return step if complete is True or step.problem else step.model_copy(update={"allowed": seconds})

    def _mix(self) -> None:
        """Tune a hybrid of the best runs with each mixing method, and test the best one that holds up."""
        if len(members := self._refittable_members(self._mixing_seconds / 2)) < 2:
            return
        inputs = fingerprint([run.identity for run in self._best_runs()])
        names = [run.model for run in members]
        for method in _MIXING_METHODS:
            limit = _MARGIN * self._spare_seconds(members)
            self._worker_step(f"mixing by {method}", limit, steps.tune_mix, (names, method), inputs)
        rivals = [strongest_first(runs)[0] for runs in (self.models(), self.defaults())]
        for choice in self.gaining_mixes():
            name, mixer = mix_name(choice.mixer.method), choice.mixer.pruned()
            jobs = {run.model: self._job_of(run) for run in self.models()}
            limit = _MARGIN * self._spare_seconds(members)
            if self._may_ship(name, limit, [jobs[model] for model in mixer.members], mixer, rivals):
                chosen = fingerprint(choice.model_dump(mode="json"))
                self._worker_step(_TESTING + name, self._spare_seconds(members), steps.run_mix, [choice], chosen)
                if tested := self._tested(name):
                    self._hybrid = tested
                    self.experiment.make_newest(tested)
                return

    def gaining_mixes(self) -> list[HybridSettings]:
        """Return the mixes of the mixing steps that beat their best member, the highest cross-fitted metric first."""
        files = {self.budget.result(f"mixing by {method}") for method in _MIXING_METHODS}
        saved = zip(tuning_files(self.experiment), saved_tunings(self.experiment), strict=True)
        tunings = [tuning for file, tuning in saved if file.name in files and tuning.mix_gains]
        return [tuning.choice for tuning in sorted(tunings, key=lambda tuning: -tuning.cross_fitted[self._lead])]

    def _may_ship(
        self, name: str, seconds: float, members: Sequence[Job], mixer: Mixer | None, rivals: Sequence[Run]
    ) -> bool:
        """Check a candidate in the earlier periods, if there are any and time allows. Return False if it fails there.

        Args:
            name: The candidate's name, such as "the tuned ALS".
            seconds: The time limit of the check.
            members: The job of a tuned model, or those of a mix's members.
            mixer: The mix's mixer, or None for a tuned model.
            rivals: The runs that it has to beat.
        """
        if earlier := self.budget.result(_CUTTING):
            jobs = {f"the {'tuned' if r.record.tuned else 'default'} {r.model}": self._job_of(r) for r in rivals}
            settings = [(job.model, job.settings) for job in [*members, *jobs.values()]]
            inputs = fingerprint(settings, mixer and mixer.model_dump(mode="json"))
            arguments = (earlier, members, mixer, jobs)
            self._worker_step(_CHECKING + name, seconds, steps.check_earlier_periods, arguments, inputs)
        return not self.is_set_aside(name)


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
