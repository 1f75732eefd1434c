"""Several models on several datasets, each tuned alike and repeated over seeds: a paper's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import require_metric
from recsys_plugins.evaluation.statistics import differences_from
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Execute, describe_failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.settings import validate
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, summarise
from recsys_plugins.store.studies import Cell, Column, FailedCell, StudyResults
from recsys_plugins.store.unfinished import clear_unfinished, mark_unfinished
from recsys_plugins.workflows.comparing import user_means
from recsys_plugins.workflows.jobs import plan_jobs, prepare_experiment, scopes
from recsys_plugins.workflows.seeds import MultiSeedRun, train_all
from recsys_plugins.workflows.spaces import declared_space, pinned_keys
from recsys_plugins.workflows.study_file import StudyDataset, StudyFile
from recsys_plugins.workflows.trials import DEFAULT_BATCH, ModelSearch, run_searches


@dataclass(frozen=True, eq=False)
class _Column:
    """One dataset's share of a study, checked and ready to run."""

    source: StudyDataset
    protocol: str
    settings: dict[str, Any]
    jobs: list[Job]
    spaces: dict[str, SearchSpace]  # of the models that are tuned


def study(
    plan: Path | str | Mapping[str, Any],
    out: Path | str = DEFAULT_OUT,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> StudyResults:
    """Tune each model on each dataset and test its winner under every seed, as `recsys study` does.

    What an earlier call finished in `out` is not done again, and a cell that fails costs no other.

    Args:
        plan: A study's YAML file, or its keys: `datasets`, `protocol`, `models`, `trials`, `seeds` and `settings`.

    The other arguments are those of `run`.
    """
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    asked = validate(StudyFile, plan, "study") if isinstance(plan, Mapping) else StudyFile.read(Path(plan))
    planned = [_plan_column(asked, dataset) for dataset in asked.datasets]
    workers = workers.able_to_run(planned[0].jobs)
    columns, cells, failed = [], [], []
    for column in planned:
        name = column.source.heading
        mark_unfinished(out, column.source.dataset)
        try:
            experiment = prepare_experiment(column.source.dataset, column.protocol, column.settings, out)
        except (UserError, OSError, MemoryError) as error:
            logger.info(f"{name} failed: {describe_failure(error)}")
            columns.append(Column(name=name))
            failed += [FailedCell(dataset=name, model=job.model, error=describe_failure(error)) for job in column.jobs]
            continue
        at_once = len(column.jobs) * max(len(asked.seeds), min(DEFAULT_BATCH, asked.trials))
        with workers.start(experiment.split, at_once) as execute:
            finished, trials, errors = _run_column(asked, column, experiment, execute, tracker)
        if finished:
            clear_unfinished(out)
            cells += _cells(name, experiment, finished, trials)
        failed += [FailedCell(dataset=name, model=model, error=error) for model, error in errors.items()]
        columns.append(_describe(name, experiment))
    results = StudyResults(
        name="study" if isinstance(plan, Mapping) else Path(plan).stem,
        datasets=columns,
        models=[job.model for job in planned[0].jobs],
        trials=asked.trials,
        seeds=asked.seeds,
        results=cells,
        failed=failed,
    )
    results.save(out)
    return results


def _plan_column(asked: StudyFile, dataset: StudyDataset) -> _Column:
    """A mistake in a name or a setting stops the study here, before hours are spent on the other columns."""
    settings, protocol = asked.settings | dataset.settings, dataset.protocol or asked.protocol
    require_metric(load_protocol(protocol, scopes(settings).get("protocol", {})).lead_metric)
    jobs = plan_jobs(asked.models, settings, asked.seeds[0])
    spaces = {job.model: declared_space(job, pinned_keys(job, settings)) for job in jobs if asked.trials > 1}
    return _Column(dataset, protocol, settings, jobs, {model: space for model, space in spaces.items() if space})


def _run_column(
    asked: StudyFile, column: _Column, experiment: Experiment, execute: Execute, tracker: Tracker
) -> tuple[list[MultiSeedRun], dict[str, int], dict[str, str]]:
    """The models that have a run under every seed, their numbers of trials, and the other models' errors."""
    searches = {
        job.model: ModelSearch(experiment, job, column.spaces[job.model], asked.trials, None, DEFAULT_BATCH)
        for job in column.jobs
        if job.model in column.spaces
    }
    run_searches(list(searches.values()), execute, tracker)
    winners, errors, saved = [], {}, experiment.runs()
    for job in column.jobs:
        try:
            search = searches.get(job.model)
            winner = search.winner(asked.seeds) if search else MultiSeedRun(job, asked.seeds)
        except UserError as error:
            errors[job.model] = str(error)
            continue
        winner.reuse(saved)
        winners.append(winner)
    train_all(winners, experiment, execute, tracker)
    errors |= {winner.job.model: next(iter(winner.failed.values())) for winner in winners if winner.failed}
    trials = {model: search.finished for model, search in searches.items()}
    return [winner for winner in winners if not winner.failed], trials, errors


def _cells(
    dataset: str, experiment: Experiment, models: Sequence[MultiSeedRun], trials: Mapping[str, int]
) -> list[Cell]:
    stage, metric = experiment.split.stage("test"), experiment.split.protocol.lead_metric
    runs = {model.job.model: [model.runs[seed] for seed in model.seeds] for model in models}
    tests = {name: [run.record.test for run in own] for name, own in runs.items()}
    means = {name: summarise(own, mean) for name, own in tests.items()}
    values = {name: user_means([run.lists("test") for run in own], stage, metric) for name, own in runs.items()}
    best = max(means, key=lambda name: means[name][metric])
    gaps = differences_from(values.pop(best), values)
    return [
        Cell(
            dataset=dataset,
            model=name,
            test=means[name],
            sd={**summarise(tests[name], stdev)} if len(own) > 1 else dict.fromkeys(means[name]),
            valid=summarise([run.record.valid for run in own], mean),
            best=means[name][metric] == means[best][metric],
            p_value=gaps[name].p_value if name in gaps else None,
            trials=trials.get(name, 0),
            settings=own[0].record.settings,
            path=str(own[0].path),
        )
        for name, own in runs.items()
    ]


def _describe(name: str, experiment: Experiment) -> Column:
    split = experiment.split
    return Column(
        name=name,
        experiment=str(experiment.path),
        protocol=split.describe(),
        metric=split.protocol.lead_metric,
        notes=split.notes(),
    )
