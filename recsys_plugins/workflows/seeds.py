"""Train, test and save models under one seed or several. `run`, `tune` and `study` all save their runs this way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from recsys_plugins.console import logger
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Execute, Failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.records import RunOutput


@dataclass(eq=False)
class MultiSeedRun:
    """One model's trainings under several seeds. The first gives the model's run, and the others are saved beside it.

    Attributes:
        job: The model and its settings.
        seeds: The seeds to train under.
        tuning_note: If a search chose the settings, a note that says so under the results table.
        runs: The runs that are saved so far, by seed.
        failed: The reason for each training that failed, under a name such as "BPR (seed 2021)".
    """

    job: Job
    seeds: Sequence[int]
    tuning_note: str | None = None
    runs: dict[int, Run] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    _unsaved: dict[int, RunOutput] = field(default_factory=dict)

    @property
    def first(self) -> Run | None:
        """The run of the first seed, or None if it is not saved."""
        return self.runs.get(self.seeds[0])

    def reuse(self, saved: Sequence[Run]) -> None:
        """Adopt the newest of the `saved` runs with this code, settings and first seed, so that it is not repeated."""
        wanted = (self.job.model, self.job.implementation, self.job.settings, self.seeds[0])
        for run in saved:
            if (run.record.model, run.record.implementation, run.record.settings, run.record.seed) == wanted:
                by_seed = {repeat.record.seed: repeat for repeat in run.seed_runs()}
                self.runs = {seed: by_seed[seed] for seed in self.seeds if seed in by_seed}

    def finish(self, seed: int, outcome: RunOutput | Failure, experiment: Experiment, tracker: Tracker) -> None:
        """Save the result of one seed's training, or record why it failed."""
        if isinstance(outcome, Failure):
            self._fail(seed, outcome.reason)
            return
        self._unsaved[seed] = outcome
        # The other seeds are saved under the name of the first seed's folder, so they wait until that one is saved.
        for ready in self.seeds:
            if ready in self._unsaved and (self.first or ready == self.seeds[0]):
                self._save(ready, experiment, tracker)

    def _save(self, seed: int, experiment: Experiment, tracker: Tracker) -> None:
        output, name = self._unsaved.pop(seed), self._name(seed)
        if self.tuning_note:
            tuned = {"tuned": True, "notes": [*output.record.notes, self.tuning_note]}
            output = replace(output, record=output.record.model_copy(update=tuned))
        try:
            run = experiment.save(output, self.first.seeds_group) if self.first else experiment.save(output)
        except OSError as error:
            self._fail(seed, f"It could not be saved. {error}")
            return
        self.runs[seed] = run
        logger.info(f"{name}: {run.progress()}")
        tracker.log_run(run, f"{name} tuned" if self.tuning_note else name)

    def _fail(self, seed: int, reason: str) -> None:
        self.failed[self._name(seed)] = reason
        logger.info(f"{self._name(seed)} failed: {reason}")

    def _name(self, seed: int) -> str:
        return self.job.model if seed == self.seeds[0] else f"{self.job.model} (seed {seed})"


def train_all(models: Sequence[MultiSeedRun], experiment: Experiment, execute: Execute, tracker: Tracker) -> None:
    """Train the seeds that have no run yet, and fill in each model's `runs` and `failed`. First seeds start first."""
    from recsys_plugins.workflows.training import train_and_test  # imports torch

    planned = [(model, seed) for model in models for seed in model.seeds if seed not in model.runs]
    planned.sort(key=lambda pair: pair[1] != pair[0].seeds[0])
    for index, outcome in execute(train_and_test, [replace(model.job, seed=seed) for model, seed in planned]):
        model, seed = planned[index]
        model.finish(seed, outcome, experiment, tracker)
