"""Runs a backtest: a study with one column for each period, followed by a hybrid in each and one verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recsys_plugins.backtesting.periods import period_settings
from recsys_plugins.backtesting.results import Backtest, Period, PeriodFailure, PeriodResult
from recsys_plugins.backtesting.verdict import verdict_over_periods
from recsys_plugins.console import logger
from recsys_plugins.data.loading import DatasetSource, load_data
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.tasks import describe_failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.hybrid import tuning
from recsys_plugins.hybrid.running import run_hybrid
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.pipeline.mixers import METHODS
from recsys_plugins.settings import as_list, validate
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.records import HYBRID
from recsys_plugins.store.studies import StudyResults
from recsys_plugins.workflows.jobs import ConfigFiles, ModelReference, resolve_request, scopes
from recsys_plugins.workflows.study_file import StudyFile
from recsys_plugins.workflows.studying import run_study

DEFAULT_PERIODS = 4


@recording_inputs()
def backtest(
    models: ModelReference | Sequence[ModelReference],
    dataset: DatasetSource | None = None,
    periods: int = DEFAULT_PERIODS,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: Path | str = DEFAULT_OUT,
    *,
    hybrid: tuning.Method | None = None,
    trials: int = 0,
    configs: ConfigFiles = (),
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> Backtest:
    """Train and test models in several successive periods and choose one, as `recsys backtest` does.

    Each period is an ordinary experiment in `out`. Work that an earlier call finished there is not repeated.

    Args:
        models: One model or several, as for `run`. The name "MixedHybrid" adds a hybrid of the others.
        dataset: A known name, a DataFrame, or the path of a table, a folder or a dataset YAML. It must have times.
        periods: The number of test periods. Each is validated on the period before it.
        protocol: "time", which is the default, "next-click", or a YAML file with one of those splits.
        settings: The keys of `--set`. `protocol.test_from` and `protocol.test_until` give the last period, and the
            others are as long.
        seed: The seed of the training, by default 2020.
        out: The folder in which experiments are saved.
        hybrid: A method of `tune_hybrid`, such as "boosted". A hybrid of the models is then tuned in each period.
        trials: The number of trials with which each model is tuned in each period. 0 keeps the settings.
        configs: Files of settings, as for `run`.
        jobs: How many local processes train at once.
        scheduler: The address of a Dask scheduler, whose workers then do the training.
        track: True or a tracking URI, to log to MLflow.

    Returns:
        Each model's metrics in each period, and the verdict on which model to ship.
    """
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    named: list[ModelReference] = as_list(models)
    singles = [model for model in named if str(model).lower() != HYBRID.lower()]
    method = hybrid or (tuning.DEFAULT_METHOD if singles != named else None)
    if method and method not in METHODS:
        raise unknown("method", method, METHODS)
    request = resolve_request(singles, dataset, protocol or "time", settings, seed, configs, mark_unfinished_in=out)
    if len(request.jobs) < (2 if method else 1):
        raise UserError("Name the models to test, and two or more for a hybrid: recsys backtest Trending ALS")
    by_scope = scopes(request.settings)
    rules = load_protocol(request.protocol, by_scope.get("protocol", {}))
    data = load_data(request.dataset, by_scope.get("dataset", {}), rules)
    cuts = period_settings(data, rules, periods)
    columns = [{"dataset": request.dataset, "name": str(cut["protocol.test_from"]), "settings": cut} for cut in cuts]
    plan = {"datasets": columns, "protocol": str(request.protocol), "models": singles, "settings": request.settings}
    asked = validate(StudyFile, plan | {"trials": trials, "seeds": [request.seed]}, "backtest")
    study = run_study(asked, out, workers, tracker, configs=configs, data=data)
    del data

    runs = _runs_by_period(study)
    starts = [column.name for column in study.datasets]
    failed = [
        PeriodFailure(model=cell.model, period=starts.index(cell.dataset), error=cell.error) for cell in study.failed
    ]
    for period, start in enumerate(starts if method else []):
        try:
            if len(members := list(runs.get(start, {}).values())) < len(study.models):
                raise UserError("One of its members failed.")
            runs[start][HYBRID] = _tuned_hybrid(members, method, tracker)
        except (UserError, OSError, MemoryError) as error:
            failed.append(PeriodFailure(model=HYBRID, period=period, error=describe_failure(error)))

    names = [*study.models, *([HYBRID] if method else [])]
    if not (complete := [name for name in names if runs and all(name in period for period in runs.values())]):
        first = failed[0]
        raise UserError(
            f"No model has a result in every period. {first.model} from {starts[first.period]}: {first.error}"
        )
    verdict, order, differences = verdict_over_periods(
        {start: {name: period[name] for name in complete} for start, period in runs.items()}
    )
    results = Backtest(
        metric=rules.lead_metric,
        periods=[
            Period(
                valid_from=cut["protocol.valid_from"],
                start=cut["protocol.test_from"],
                until=cut["protocol.test_until"],
                **column.model_dump(include={"experiment", "protocol", "notes"}),
            )
            for cut, column in zip(cuts, study.datasets, strict=True)
        ],
        models=list(dict.fromkeys([*order, *names])),
        results=[
            PeriodResult(
                model=name, period=starts.index(start), test=run.record.test, valid=run.record.valid, path=str(run.path)
            )
            for start, period in runs.items()
            for name, run in period.items()
        ],
        failed=failed,
        differences=differences,
        verdict=verdict,
        settings={job.source: job.settings for job in request.jobs},
        seed=request.seed,
        trials=trials,
        hybrid=method,
    )
    results.save(out)
    if tracker.active:
        tracker.log_tables(
            [*runs.values()][-1][verdict.winner].experiment, "backtest", {"backtest": results.to_frame()}
        )
    return results


def _runs_by_period(study: StudyResults) -> dict[str, dict[str, Run]]:
    """Return each model's run under the start of each period. A period in which no model ran is left out."""
    runs = {}
    for column in study.datasets:
        if column.experiment and (cells := [cell for cell in study.results if cell.dataset == column.name]):
            experiment = Experiment(column.experiment)
            saved = {cell.model: experiment.open_run(Path(cell.path)) for cell in cells}
            runs[column.name] = {model: experiment.make_newest(run) for model, run in saved.items()}
    return runs


def _tuned_hybrid(members: list[Run], method: tuning.Method, tracker: Tracker) -> Run:
    """Tune a hybrid of one period's runs on its validation rows and test it, unless an earlier call has done so."""
    experiment, identities = members[0].experiment, {run.model: run.identity for run in members}
    same = [
        saved
        for saved in tuning.saved_tunings(experiment)
        if (saved.choice.runs, saved.tried[0].mixer.method, saved.trials) == (identities, method, tuning.DEFAULT_TRIALS)
        and not saved.was_forced
    ]
    choice = (same[-1] if same else tuning.tune(experiment, list(identities), method)).choice
    run = experiment.current().get(HYBRID)
    if run is None or run.record.settings != choice.model_dump(mode="json"):
        run = run_hybrid(experiment, choice).runs[-1]
        logger.info(f"{HYBRID}: {run.progress()}")
        tracker.log_run(run)
    return run
