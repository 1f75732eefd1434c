"""Runs the trials of searches. They are proposed in batches and saved one by one, so that a search can resume."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from time import perf_counter
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.evaluation.revenue import require_prices
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Execute, Failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.trials import Plan, SavedSearch, Trial
from recsys_plugins.workflows.jobs import describe_values
from recsys_plugins.workflows.search import Search, Values
from recsys_plugins.workflows.seeds import MultiSeedRun

DEFAULT_BATCH = 4
_RANDOM_TRIALS = 8


class ModelSearch:
    """The search for one model's settings, with the trials that earlier commands have saved for it.

    Args:
        experiment: The experiment whose validation set judges the trials.
        base: The job of the first trial. The other trials change some of its settings.
        space: The settings to vary, and their ranges or choices.
        wanted: The total number of trials.
        metric: The metric that chooses the winner, or None for the protocol's main metric.
        batch: How many trials are proposed together.
    """

    def __init__(
        self, experiment: Experiment, base: Job, space: SearchSpace, wanted: int, metric: str | None, batch: int
    ) -> None:
        self.experiment, self.base, self.wanted = experiment, base, wanted
        self.plan = Plan(
            model=base.model,
            code=base.implementation,
            settings=base.settings,
            seed=base.seed,
            space=space,
            metric=_checked_metric(base, experiment.split, metric),
            batch=batch,
        )
        self.saved = SavedSearch.open(experiment, self.plan)
        self._trials = {trial.number: trial for trial in self.saved.trials() if trial.number <= wanted}

    @property
    def trials(self) -> list[Trial]:
        return [self._trials[number] for number in sorted(self._trials)]

    @property
    def finished(self) -> int:
        """The number of trials that have a final outcome, which excludes those that the machine made fail."""
        return sum(not trial.transient for trial in self.trials)

    def best(self) -> Trial:
        """Return the trial that did best on the validation set. Raises a `UserError` if all have failed."""
        best = min(self.trials, key=self.plan.loss)
        if best.error is not None:
            raise UserError(f"Every trial failed, the first with: {best.error}")
        return best

    def winner(self, seeds: Sequence[int]) -> MultiSeedRun:
        """Return the trainings that will test the best trial's settings under these seeds."""
        note = f"tuned on validation, the best of {self.finished} trial{'' if self.finished == 1 else 's'}."
        if interrupted := len(self.trials) - self.finished:
            note += f" {interrupted} more were cut off; repeat the command to try them again."
        return MultiSeedRun(self.base.with_settings(self.best().values), seeds, note)

    def batches(self) -> Iterator[dict[int, Values]]:
        """Yield each batch of trials that have yet to run, as their values by trial number.

        The caller must `add` all trials of a batch before it asks for the next. A resumed search goes through its saved
        trials again without training them, so that it then proposes what an uninterrupted search would.
        """
        plan, trials = self.plan, self._trials
        # If every saved trial failed, the machine may have been the cause, so all of them are tried again.
        all_failed = all(trial.error for trial in trials.values())
        done = {number for number, trial in trials.items() if not (trial.transient or all_failed)}
        if done:
            logger.info(f"Resuming {plan.model} after {len(done)} finished trials in {self.saved.path}.")
        search = Search(plan.space, plan.seed, _RANDOM_TRIALS)
        defaults = {key: self.base.setting(key) for key in plan.space}
        search.exclude(defaults)
        for start in range(1, self.wanted + 1, plan.batch):
            numbers = range(start, min(start + plan.batch, self.wanted + 1))
            asked = {number: defaults if number == 1 else search.ask() for number in numbers}
            asked |= {number: trials[number].values for number in numbers if number in trials}
            batch = {number: values for number, values in asked.items() if values is not None}
            yield {number: values for number, values in batch.items() if number not in done}
            for number, values in batch.items():
                search.exclude(values)
                search.tell(values, plan.loss(trials[number]))
            if len(batch) < len(asked):
                logger.info(f"The search for {plan.model} ends early: it finds no settings left to try.")
                return

    def add(self, trial: Trial, tracker: Tracker) -> None:
        """Save and log a trial that has finished or failed."""
        self.saved.add(trial)
        self._trials[trial.number], metric = trial, self.plan.metric
        outcome = f"failed: {trial.error}" if trial.error else f"{metric} {trial.valid[metric]:.4f}"
        logger.info(
            f"{self.plan.model}, trial {trial.number} of {self.wanted}, {describe_values(trial.values)}: {outcome}"
        )
        tracker.log_trial(self.experiment, self.plan, trial)


def run_searches(searches: Sequence[ModelSearch], execute: Execute, tracker: Tracker) -> None:
    """Run all searches to their end. Each round takes a batch from every search, so that they run in parallel."""
    for batches in zip_longest(*(search.batches() for search in searches)):
        planned: list[tuple[ModelSearch, Trial, Job]] = []
        for search, batch in zip(searches, batches, strict=True):
            for number, values in (batch or {}).items():
                try:
                    planned.append((search, Trial(number=number, values=values), search.base.with_settings(values)))
                except UserError as mistake:
                    search.add(Trial(number=number, values=values, error=str(mistake)), tracker)
        for index, outcome in execute(_run_trial, [job for _, _, job in planned]):
            search, trial, _ = planned[index]
            if isinstance(outcome, Failure):
                outcome = {"error": outcome.reason, "transient": outcome.transient}
            search.add(Trial(**trial.model_dump() | outcome), tracker)


def _run_trial(split: Split, job: Job) -> dict[str, Any]:
    """Train a job and evaluate it on the validation set only. Return the fields of its `Trial`."""
    from recsys_plugins.workflows.training import train_and_validate  # imports torch

    started = perf_counter()
    validated = train_and_validate(split, job)
    return {"valid": validated.metrics, "curve": validated.trainer.curve, "seconds": perf_counter() - started}


def _checked_metric(job: Job, split: Split, metric: str | None) -> str:
    """Return the full name of the metric to search by, such as "recall@10" for "Recall", or raise a `UserError`."""
    protocol = split.protocol
    choices = [f"{name}@{k}" for name in METRICS for k in protocol.topk]
    if job.spec().capabilities.ratings and "rating" in split.parts["valid"] and not split.grades_clicks:
        choices.append("rmse")
    name = (metric or protocol.lead_metric).lower()
    name = f"{name}@{protocol.lead_k}" if name in METRICS else name
    if name not in choices:
        raise unknown("metric", name, choices)
    require_prices(split, name)
    return name
