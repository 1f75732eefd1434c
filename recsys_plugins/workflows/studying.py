"""Makes a paper's results table: several models on several datasets, tuned equally and repeated over seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import require_metric
from recsys_plugins.evaluation.revenue import user_weights
from recsys_plugins.evaluation.statistics import differences_from
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import describe_failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.settings import validate
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, summarise
from recsys_plugins.store.studies import Cell, Column, FailedCell, StudyResults
from recsys_plugins.store.unfinished import clear_unfinished, mark_unfinished
from recsys_plugins.workflows.jobs import ConfigFiles, RunRequest, resolve_request, scopes
from recsys_plugins.workflows.seeds import MultiSeedRun, train_all
from recsys_plugins.workflows.spaces import declared_space, pinned_keys
from recsys_plugins.workflows.study_file import StudyDataset, StudyFile
from recsys_plugins.workflows.trials import DEFAULT_BATCH, ModelSearch, run_searches
from recsys_plugins.workflows.verdicts import user_means


@recording_inputs()
def study(
    plan: Path | str | Mapping[str, Any],
    out: Path | str = DEFAULT_OUT,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> StudyResults:
    """Tune each model on each dataset and test its best settings under every seed, as `recsys study` does.

    Work that an earlier call finished in `out` is not repeated. If a model or a dataset fails, the others still run.

    Args:
        plan: A study's YAML file, or its keys: `datasets`, `protocol`, `models`, `trials`, `seeds` and `settings`.
        out: The folder in which experiments are saved.
        jobs: How many local processes train at once.
        scheduler: The address of a Dask scheduler, whose workers then do the training.
        track: True or a tracking URI, to log to MLflow.

    Returns:
        The result of each model on each dataset, or the reason why it has none.
    """
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    asked = validate(StudyFile, plan, "study") if isinstance(plan, Mapping) else StudyFile.read(Path(plan))
    results = run_study(asked, out, workers, tracker)
    results = results if isinstance(plan, Mapping) else results.model_copy(update={"name": Path(plan).stem})
    results.save(out)
    return results


def run_study(
    asked: StudyFile,
    out: Path | str,
    workers: Workers,
    tracker: Tracker,
    *,
    configs: ConfigFiles = (),
    data: Data | None = None,
) -> StudyResults:
    """Run a study and return its table, which is not saved.

    Args:
        asked: What to run.
        out: The folder in which experiments are saved.
        workers: Where the models are trained.
        tracker: Where the runs are logged.
        configs: Files of settings, as for `run`.
        data: If all columns split the same dataset, and it has been read already, that dataset.
    """
    # A mistake in a name or a setting stops the study here, before hours are spent on the first datasets.
    planned = [_plan_column(asked, dataset, configs) for dataset in asked.datasets]
    models = planned[0][0].jobs
    workers = workers.able_to_run(models)
    at_once = len(models) * max(len(asked.seeds), min(DEFAULT_BATCH, asked.trials))
    columns, cells, failed = [], [], []
    for dataset, (request, tuned) in zip(asked.datasets, planned, strict=True):
        name = dataset.heading
        mark_unfinished(out, request.dataset)
        try:
            experiment = request.prepare_experiment(out, data)
        except (UserError, OSError, MemoryError) as error:
            logger.info(f"{name} failed: {describe_failure(error)}")
            columns.append(Column(name=name))
            failed += [FailedCell(dataset=name, model=job.model, error=describe_failure(error)) for job in models]
            continue
        searches = {
            job.model: ModelSearch(experiment, job, space, asked.trials, None, DEFAULT_BATCH) for job, space in tuned
        }
        with workers.start(experiment.split, at_once) as execute:
            run_searches(list(searches.values()), execute, tracker)
            winners, errors = _winners(experiment, request.jobs, searches, asked.seeds)
            train_all(winners, experiment, execute, tracker)
        errors |= {winner.job.model: next(iter(winner.failed.values())) for winner in winners if winner.failed}
        if finished := [winner for winner in winners if not winner.failed]:
            clear_unfinished(out)
            cells += _cells(name, experiment, finished, searches)
        failed += [FailedCell(dataset=name, model=model, error=error) for model, error in errors.items()]
        columns.append(_describe_column(name, experiment))
    return StudyResults(
        name="study",
        datasets=columns,
        models=[job.model for job in models],
        trials=asked.trials,
        seeds=asked.seeds,
        results=cells,
        failed=failed,
    )


def _plan_column(
    asked: StudyFile, dataset: StudyDataset, configs: ConfigFiles
) -> tuple[RunRequest, list[tuple[Job, SearchSpace]]]:
    """Check one dataset's part of the study. Return its request, and each job to tune with its search space."""
    settings, protocol = asked.settings | dataset.settings, dataset.protocol or asked.protocol
    require_metric(load_protocol(protocol, scopes(settings).get("protocol", {})).lead_metric)
    request = resolve_request(asked.models, dataset.dataset, protocol, settings, asked.seeds[0], configs)
    spaces = [(job, declared_space(job, pinned_keys(job, settings))) for job in request.jobs if asked.trials > 1]
    return request, [(job, space) for job, space in spaces if space]


def _winners(
    experiment: Experiment, jobs: list[Job], searches: Mapping[str, ModelSearch], seeds: list[int]
) -> tuple[list[MultiSeedRun], dict[str, str]]:
    """Return the trainings that test each model's best settings, and the errors of models whose trials all failed."""
    winners, errors, saved = [], {}, experiment.runs()
    for job in jobs:
        try:
            winner = searches[job.model].winner(seeds) if job.model in searches else MultiSeedRun(job, seeds)
        except UserError as error:
            errors[job.model] = str(error)
        else:
            winner.reuse(saved)
            winners.append(winner)
    return winners, errors


def _cells(
    dataset: str, experiment: Experiment, models: Sequence[MultiSeedRun], searches: Mapping[str, ModelSearch]
) -> list[Cell]:
    """Return each model's results on one dataset, with a paired test against the best model."""
    stage, metric = experiment.split.stage("test"), experiment.split.protocol.lead_metric
    runs = {model.job.model: [model.runs[seed] for seed in model.seeds] for model in models}
    tests = {name: [run.record.test for run in repeats] for name, repeats in runs.items()}
    means = {name: summarise(repeats, mean) for name, repeats in tests.items()}
    values = {name: user_means([run.lists("test") for run in runs[name]], stage, metric) for name in runs}
    best = max(means, key=lambda name: means[name][metric])
    differences = differences_from(values.pop(best), values, stage.clusters, user_weights(stage, metric))
    return [
        Cell(
            dataset=dataset,
            model=name,
            test=means[name],
            sd={**summarise(tests[name], stdev)} if len(repeats) > 1 else dict.fromkeys(means[name]),
            valid=summarise([run.record.valid for run in repeats], mean),
            best=means[name][metric] == means[best][metric],
            p_value=differences[name].p_value if name in differences else None,
            trials=searches[name].finished if name in searches else 0,
            settings=repeats[0].record.settings,
            path=str(repeats[0].path),
        )
        for name, repeats in runs.items()
    ]


def _describe_column(name: str, experiment: Experiment) -> Column:
    split = experiment.split
    return Column(
        name=name,
        experiment=str(experiment.path),
        protocol=split.describe(),
        metric=split.protocol.lead_metric,
        notes=split.notes(),
    )
