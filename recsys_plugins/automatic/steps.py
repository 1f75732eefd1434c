"""The functions that `auto` runs in its worker process.

Most take the `path` of an experiment's folder, and save their results there as the matching `recsys` command does.
They return plain values, which the journal of steps can hold.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any

from recsys_plugins.automatic.earlier_periods import ExperimentSource, check_periods, earlier_experiment
from recsys_plugins.console import logger, silenced
from recsys_plugins.errors import UserError
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import JobFunction
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.hybrid.running import run_hybrid
from recsys_plugins.hybrid.tuning import Method, tune, tuning_files
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.retrieval.export import export
from recsys_plugins.retrieval.manifest import Manifest
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.seeds import MultiSeedRun, train_all
from recsys_plugins.workflows.spaces import declared_space, pinned_keys
from recsys_plugins.workflows.trials import ModelSearch, run_searches

PRELOADED = ("recsys_plugins.workflows.training", __name__)
MAX_TRIALS = 24


class _OutOfTime(Exception):
    """Ends a search when another trial would not finish in time."""


def plan(models: Sequence[str], settings: Mapping[str, Any], seed: int) -> list[tuple[Job, SearchSpace]]:
    """Return each model's job and its search space. Settings that the user gave are left out of the space."""
    return [(job, declared_space(job, pinned_keys(job, settings))) for job in plan_jobs(models, settings, seed)]


def train(path: Path, job: Job, changes: Mapping[str, Any]) -> str:
    """Train and test a model, with `changes` to its settings, and return the name of the run's folder."""
    return _train(_open_experiment(path), MultiSeedRun(job.with_settings(changes), [job.seed])).path.name


def time_one_epoch(path: Path, job: Job) -> tuple[float, int]:
    """Return the seconds of one epoch with its validation, and the number of epochs that the model would train."""
    from recsys_plugins.workflows.training import train_and_validate  # imports torch

    split, started = _open_experiment(path).split, monotonic()
    trained = train_and_validate(split, job.with_settings({"epochs": 1})).trained
    return monotonic() - started, trained.model.planned_epochs(trained.model.Settings(**job.settings))


def search(path: Path, job: Job, space: SearchSpace, seconds: float) -> bool:
    """Run trials for as long as one more would finish within `seconds`. Return whether the search is complete."""
    experiment, deadline = _open_experiment(path), monotonic() + seconds
    model_search = _open_search(experiment, job, space)

    with Workers().start(experiment.split, 1) as execute, suppress(_OutOfTime):

        def execute_if_time_allows(task: JobFunction, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
            if jobs and monotonic() + max((trial.seconds for trial in model_search.trials), default=0) > deadline:
                raise _OutOfTime
            return execute(task, jobs)

        run_searches([model_search], execute_if_time_allows, Tracker(False, path.parent))
        return True
    return False


def best_trial(path: Path, job: Job, space: SearchSpace) -> dict[str, Any]:
    """Return the best trial's `settings` and its lead metric as `valid`, or nothing if the defaults are best."""
    model_search = _open_search(_open_experiment(path), job, space)
    if not model_search.trials or (best := model_search.best()).number == 1:
        return {}
    return {"settings": job.with_settings(best.values).settings, "valid": best.valid[model_search.plan.metric]}


def train_best_trial(path: Path, job: Job, space: SearchSpace) -> str:
    """Train and test the search's best settings, and return the name of the run's folder."""
    model_search = _open_search(experiment := _open_experiment(path), job, space)
    return _train(experiment, model_search.winner([job.seed])).path.name


def tune_mix(path: Path, members: Sequence[str], method: Method) -> str:
    """Tune a hybrid of the members' newest runs, and return the name of the file that holds the tuning."""
    tune(experiment := _open_experiment(path), members, method)
    return tuning_files(experiment)[-1].name


def run_mix(path: Path, choice: HybridSettings) -> str:
    """Test a hybrid, and return the name of its run's folder."""
    return run_hybrid(_open_experiment(path), choice).runs[-1].path.name


def cut_earlier_periods(path: Path, source: ExperimentSource) -> str | None:
    """Make the experiment of the earlier periods. Return its folder inside `path`, or None if there is no room."""
    try:
        with silenced():
            return str(earlier_experiment(_open_experiment(path), source).path.relative_to(path))
    except UserError:
        logger.info("The rows before the validation set are too few for two more periods.")
        return None


def check_earlier_periods(
    path: Path, earlier: str, members: Sequence[Job], mixer: Mixer | None, rivals: Mapping[str, Job]
) -> list[dict[str, Any]]:
    """Run a candidate and its rivals in the earlier periods, and return the fields of a `PeriodCheck` for each rival.

    Args:
        path: The main experiment's folder.
        earlier: What `cut_earlier_periods` returned.
        members: The job of a tuned model, or those of a mix's members.
        mixer: The mix's mixer, or None for a tuned model.
        rivals: The jobs of the models that the candidate has to beat, by the names that messages give them.
    """
    experiment = _open_experiment(path / earlier)
    with silenced():
        rival_runs = {name: _train(experiment, MultiSeedRun(job, [job.seed])) for name, job in rivals.items()}
        runs = [_train(experiment, MultiSeedRun(job, [job.seed])) for job in members]
    candidate = run_hybrid(experiment, HybridSettings.of(mixer, runs)).runs[-1] if mixer else runs[0]
    return [check_periods(candidate, run, name).model_dump(mode="json") for name, run in rival_runs.items()]


def export_run(path: Path, model: str, target: Path, refit: bool, force: bool) -> Manifest:
    return export(_open_experiment(path).run(model), target, refit, force=force)


def commands(path: Path) -> list[str]:
    """Return the shell commands that repeat the experiment."""
    from recsys_plugins.report.reproduction import repeating_commands

    return repeating_commands(_open_experiment(path))


def report(path: Path, target: Path) -> None:
    from recsys_plugins.report.document import write_report

    # The item map is left out, because UMAP takes a minute to compile.
    write_report(_open_experiment(path), target, item_map=False)


@lru_cache(maxsize=2)
def _open_experiment(path: Path) -> Experiment:
    """Open an experiment once for all steps, so that its split is not read again."""
    return Experiment(path)


def _open_search(experiment: Experiment, job: Job, space: SearchSpace) -> ModelSearch:
    """Return the model's search, with any trials that it has already saved."""
    return ModelSearch(experiment, job, space, MAX_TRIALS, None, batch=1)


def _train(experiment: Experiment, training: MultiSeedRun) -> Run:
    """Return a model's run, which is trained unless an identical one exists. Raise `UserError` if that fails."""
    training.reuse(experiment.runs())
    with Workers().start(experiment.split, 1) as execute:
        train_all([training], experiment, execute, Tracker(False, experiment.path.parent))
    if training.first is None:
        raise UserError(training.failed[training.job.model])
    return experiment.make_newest(training.first)
