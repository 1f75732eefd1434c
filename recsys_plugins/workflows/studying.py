"""Makes a paper's results table: several models on several datasets, tuned equally and repeated over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import mean_metrics, require_metric
from recsys_plugins.evaluation.revenue import require_prices
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import describe_failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.settings import validate
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, summarise
from recsys_plugins.store.studies import Cell, Column, FailedCell, MetricTest, StudyResults
from recsys_plugins.store.unfinished import clear_unfinished, mark_unfinished
from recsys_plugins.workflows.comparing import choose_metric
from recsys_plugins.workflows.jobs import ConfigFiles, RunRequest, resolve_request, scopes
from recsys_plugins.workflows.seeds import MultiSeedRun, train_all
from recsys_plugins.workflows.spaces import model_setting_key, pinned_keys, remaining_space
from recsys_plugins.workflows.study_file import StudyDataset, StudyFile, StudyModel
from recsys_plugins.workflows.trials import DEFAULT_BATCH, ModelSearch, run_searches
from recsys_plugins.workflows.verdicts import Outcomes, user_means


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
        plan: A study's YAML file, or its keys: `datasets`, `protocol`, `models`, `metrics`, `trials`, `seeds` and
            `settings`. An entry of `models` may be a dictionary of `model`, `name`, `settings` and `space`.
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
    _warn_of_unequal_tuning(asked, planned[0])
    models = planned[0].request.jobs
    workers = workers.able_to_run(models)
    at_once = len(models) * max(len(asked.seeds), min(DEFAULT_BATCH, asked.trials))
    columns, cells, failed = [], [], []
    for dataset, plan in zip(asked.datasets, planned, strict=True):
        name, request = dataset.heading, plan.request
        mark_unfinished(out, request.dataset)
        try:
            experiment = request.prepare_experiment(out, data)
            for metric in plan.metrics:
                require_prices(experiment.split, metric)
        except (UserError, OSError, MemoryError) as error:
            logger.info(f"{name} failed: {describe_failure(error)}")
            columns.append(Column(name=name))
            failed += [FailedCell(dataset=name, model=job.model, error=describe_failure(error)) for job in models]
            continue
        searches = {
            job.model: ModelSearch(experiment, job, plan.spaces[job.model], asked.trials, None, DEFAULT_BATCH)
            for job in request.jobs
            if job.model in plan.spaces
        }
        with workers.start(experiment.split, at_once) as execute:
            run_searches(list(searches.values()), execute, tracker)
            winners, errors = _winners(experiment, request.jobs, searches, asked.seeds)
            train_all(winners, experiment, execute, tracker)
        errors |= {winner.job.model: next(iter(winner.failed.values())) for winner in winners if winner.failed}
        if finished := [winner for winner in winners if not winner.failed]:
            clear_unfinished(out)
            cells += _cells(name, finished, searches, plan.metrics)
        failed += [FailedCell(dataset=name, model=model, error=error) for model, error in errors.items()]
        columns.append(_describe_column(name, experiment, plan.metrics))
    return StudyResults(
        name="study",
        datasets=columns,
        models=[job.model for job in models],
        trials=asked.trials,
        seeds=asked.seeds,
        results=cells,
        failed=failed,
    )


@dataclass(frozen=True, eq=False)
class _ColumnPlan:
    """One dataset's part of a study, after it has been checked.

    Attributes:
        request: The dataset, the protocol, and a job for each row of the table.
        spaces: The search space of each row that is to be tuned, by its name.
        metrics: The full names of the metrics to show.
    """

    request: RunRequest
    spaces: dict[str, SearchSpace]
    metrics: list[str]


def _plan_column(asked: StudyFile, dataset: StudyDataset, configs: ConfigFiles) -> _ColumnPlan:
    from recsys_plugins.models.registry import find_model  # imports torch

    settings, protocol = asked.settings | dataset.settings, dataset.protocol or asked.protocol
    rules = load_protocol(protocol, scopes(settings).get("protocol", {}))
    require_metric(rules.lead_metric)
    metrics = [choose_metric(rules, metric, None)[0] for metric in asked.metrics] or [rules.lead_metric]
    references = [row.model for row in asked.models]
    request = resolve_request(references, dataset.dataset, protocol, settings, asked.seeds[0], configs)
    by_name = {job.model: job for job in request.jobs}
    rows: dict[str, tuple[Job, SearchSpace]] = {}
    for row in asked.models:
        job, space = _plan_row(row, by_name[find_model(row.model).name], settings, asked.trials)
        if rows.setdefault(job.model.lower(), (job, space)) != (job, space):
            raise UserError(
                f"Two models of the study are called '{job.model}'. Write one as {{model: ..., name: ...}}."
            )
    spaces = {job.model: space for job, space in rows.values() if space}
    return _ColumnPlan(replace(request, jobs=[job for job, _ in rows.values()]), spaces, list(dict.fromkeys(metrics)))


def _plan_row(row: StudyModel, base: Job, settings: Mapping[str, Any], trials: int) -> tuple[Job, SearchSpace]:
    """Return a row's job and its search space, given the job of its model under the column's `settings`."""
    changes = {model_setting_key(base.model, key): value for key, value in row.settings.items()}
    job, pinned = base.with_settings(changes) if changes else base, [*pinned_keys(base, settings), *changes]
    return replace(job, model=row.name or job.model), remaining_space(job, row.space, pinned) if trials > 1 else {}


def _warn_of_unequal_tuning(asked: StudyFile, plan: _ColumnPlan) -> None:
    """Warn if the user's own model would stay untuned beside tuned ones, or if a given space would not be searched."""
    if asked.trials <= 1 and any(row.space for row in asked.models):
        logger.warning(f"No space is searched, since the study has 'trials: {asked.trials}'.")
    for job in plan.request.jobs if plan.spaces else []:
        if job.code is not None and job.model not in plan.spaces:
            logger.warning(
                f"{job.model} has nothing to search, so it stays untuned beside tuned models. To tune it, write it as "
                "{model: ..., space: {learning_rate: {low: 0.0001, high: 0.01, log: true}}}."
            )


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
    dataset: str, models: Sequence[MultiSeedRun], searches: Mapping[str, ModelSearch], metrics: list[str]
) -> list[Cell]:
    """Return each model's results on one dataset, with a paired test against the best model in each of `metrics`."""
    runs = {model.job.model: [model.runs[seed] for seed in model.seeds] for model in models}
    stage = next(iter(runs.values()))[0].split.stage("test")
    cutoffs = sorted({int(metric.partition("@")[2]) for metric in metrics})
    tests: dict[str, list[dict[str, float]]] = {}
    values: dict[str, dict[str, np.ndarray]] = {metric: {} for metric in metrics}
    for name, repeats in runs.items():
        lists = [run.lists("test") for run in repeats]
        # A run saves its metrics only at the protocol's cut-offs, so those at other ones come from its lists.
        tests[name] = [
            run.record.test | mean_metrics(seed, stage, cutoffs) for run, seed in zip(repeats, lists, strict=True)
        ]
        for metric in metrics:
            values[metric][name] = user_means(lists, stage, metric)
    means = {name: summarise(repeats, mean) for name, repeats in tests.items()}
    first, *further = [_against_best(Outcomes(stage, metric, values[metric]), means) for metric in metrics]
    return [
        Cell(
            dataset=dataset,
            model=name,
            test=means[name],
            sd={**summarise(tests[name], stdev)} if len(repeats) > 1 else dict.fromkeys(means[name]),
            valid=summarise([run.record.valid for run in repeats], mean),
            best=first[name].best,
            p_value=first[name].p_value,
            further_metrics={metric: by_model[name] for metric, by_model in zip(metrics[1:], further, strict=True)},
            trials=searches[name].finished if name in searches else 0,
            settings=repeats[0].record.settings,
            path=str(repeats[0].path),
        )
        for name, repeats in runs.items()
    ]


def _against_best(outcomes: Outcomes, means: Mapping[str, Mapping[str, float]]) -> dict[str, MetricTest]:
    """Test each model against the one with the highest mean of the outcomes' metric."""
    figures = {name: metrics[outcomes.metric] for name, metrics in means.items()}
    best = max(figures, key=figures.__getitem__)
    p_values = {name: difference.p_value for name, difference in outcomes.differences(best).items()}
    return {name: MetricTest(best=figures[name] == figures[best], p_value=p_values.get(name)) for name in figures}


def _describe_column(name: str, experiment: Experiment, metrics: list[str]) -> Column:
    split = experiment.split
    return Column(
        name=name,
        experiment=str(experiment.path),
        protocol=split.describe(),
        metric=metrics[0],
        further_metrics=metrics[1:],
        notes=split.notes(),
    )
