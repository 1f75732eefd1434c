"""Search a model's settings on validation. Only the winner meets test."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

from ruamel.yaml import YAML

from recsys_plugins.console import say
from recsys_plugins.data.loading import DEFAULT_DATASET, Source
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.storage import atomic_file, fingerprint
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.records import library_versions
from recsys_plugins.store.trials import History, Plan, Trial
from recsys_plugins.workflows.executors import Execute, Failure, Workers
from recsys_plugins.workflows.jobs import MAX_JOBS, Job, describe_values, own_key, plan_jobs, prepare_experiment
from recsys_plugins.workflows.running import Results
from recsys_plugins.workflows.search import Point, Search
from recsys_plugins.workflows.spaces import search_space
from recsys_plugins.workflows.tracking import Tracker

DEFAULT_TRIALS = 20
DEFAULT_BATCH = 4
_RANDOM_TRIALS = 8


@dataclass(frozen=True, eq=False)
class Tuned:
    history: History
    trials: list[Trial]  # in order
    best: Trial
    config: Path
    run: Run

    @property
    def results(self) -> Results:
        return Results(self.run.experiment, [self.run])

    def to_json(self) -> dict[str, Any]:
        return self.results.to_json() | {
            "search": str(self.history.path),
            "metric": self.history.plan.metric,
            "config": str(self.config),
            "best": self.best.model_dump(exclude={"curve"}),
            "trials": [trial.model_dump(exclude={"curve"}) for trial in self.trials],
        }


def tune(
    model: str,
    trials: int = DEFAULT_TRIALS,
    dataset: Source = DEFAULT_DATASET,
    protocol: str | Path = DEFAULT_PROTOCOL,
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    out: Path | str = DEFAULT_OUT,
    *,
    space: Mapping[str, Any] | Path | str | None = None,
    metric: str | None = None,
    batch: int = DEFAULT_BATCH,
    configs: Sequence[Path | str] = (),
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> Tuned:
    """All that `recsys tune` does. `trials` includes those that an earlier, like call finished.

    Trials are proposed `batch` at a time, whatever `jobs` is, so where they run does not change them.
    """
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    if not 1 <= trials <= MAX_JOBS or batch < 1:
        raise UserError(f"--trials must be from 1 to {MAX_JOBS:,}, and --batch 1 or more.")
    settings = settings or {}
    (base,) = plan_jobs([model], settings, seed, configs)
    pinned = [own_key(base.model, key) for key in settings if key.lower().startswith(f"{base.model.lower()}.")]
    searched = search_space(base, space, pinned)
    experiment = prepare_experiment(dataset, protocol, settings, out)
    plan = Plan(
        model=base.model,
        code=_code_digest(base),
        settings=base.settings,
        seed=seed,
        space=searched,
        metric=_checked_metric(base, experiment.split, metric),
        batch=batch,
    )
    history = History.open(experiment, plan)
    with workers.start(experiment.split, min(batch, trials)) as execute:
        for trial in _search(history, base, trials, execute):
            outcome = f"failed: {trial.error}" if trial.error else f"{plan.metric} {trial.valid[plan.metric]:.4f}"
            say(f"Trial {trial.number} of {trials}, {describe_values(trial.values)}: {outcome}")
            tracker.log_trial(experiment, plan, trial)
        finished = [trial for trial in history.trials() if trial.number <= trials]
        best = min(finished, key=plan.loss)
        if best.error is not None:
            raise UserError(f"Every trial failed, the first with: {best.error}")
        winner = base.with_settings(best.values)
        config = _save_config(history.path / f"best-of-{len(finished)}" / f"{base.model}.yaml", winner, experiment)
        run = _tested(experiment, history, winner, len(finished), execute)
    tracker.log_run(run, f"{base.model} tuned")
    return Tuned(history, finished, best, config, run)


def _search(history: History, base: Job, trials: int, execute: Execute) -> Iterator[Trial]:
    """Save and yield each new trial. Resuming replays the suggestions and skips the trainings."""
    plan = history.plan
    saved = {trial.number: trial for trial in history.trials()}
    if saved:
        say(f"Resuming after {len(saved)} finished trials in {history.path}.")
    # If none has succeeded, the cause may have been the machine, and there is nothing to lose by trying again.
    done = saved if any(trial.error is None for trial in saved.values()) else {}
    search = Search(plan.space, plan.seed, _RANDOM_TRIALS)
    defaults = {key: base.setting(key) for key in plan.space}
    search.exclude(defaults)
    for start in range(1, trials + 1, plan.batch):
        numbers = range(start, min(start + plan.batch, trials + 1))
        asked = {number: defaults if number == 1 else search.ask() for number in numbers}
        points = {number: point for number, point in asked.items() if point is not None}
        for trial in _run_trials(base, {n: point for n, point in points.items() if n not in done}, execute):
            history.add(trial)
            done[trial.number] = trial
            yield trial
        for number in points:
            search.tell(done[number].values, plan.loss(done[number]))
        if len(points) < len(asked):
            say("The search ends early: it finds no settings left to try.")
            return


def _run_trials(base: Job, points: dict[int, Point], execute: Execute) -> Iterator[Trial]:
    planned: dict[int, Job] = {}
    for number, point in points.items():
        try:
            planned[number] = base.with_settings(point)
        except UserError as mistake:
            yield Trial(number=number, values=point, error=str(mistake))
    numbers = list(planned)
    for place, outcome in execute(_validate, list(planned.values())):
        measured = {"error": outcome.reason} if isinstance(outcome, Failure) else outcome
        yield Trial(number=numbers[place], values=points[numbers[place]], **measured)


def _validate(split: Split, job: Job) -> dict[str, Any]:
    from recsys_plugins.workflows.training import train_and_validate  # imports torch

    started = perf_counter()
    validated = train_and_validate(split, job)
    return {"valid": validated.metrics, "curve": validated.trainer.curve, "seconds": perf_counter() - started}


def _tested(experiment: Experiment, history: History, winner: Job, trials: int, execute: Execute) -> Run:
    """The winner's run, which becomes the model's current one. A resumed search with the same winner reuses it."""
    from recsys_plugins.workflows.training import train_and_test  # imports torch

    marker, current = history.path / "winner.json", experiment.current().get(winner.model)
    tested = read_document(marker)["run"] if marker.exists() else None
    if current and current.path.name == tested and current.record.settings == winner.settings:
        return current
    ((_, outcome),) = execute(train_and_test, [winner])
    if isinstance(outcome, Failure):
        raise UserError(f"The best settings are saved in {history.path}, but their run failed: {outcome.reason}")
    notes = [*outcome.record.notes, f"tuned on validation, the best of {trials} trials."]
    run = experiment.save(replace(outcome, record=outcome.record.model_copy(update={"notes": notes})))
    write_document(marker, {"run": run.path.name})
    return run


def _save_config(path: Path, winner: Job, experiment: Experiment) -> Path:
    """Inside the experiment, where no run reads it unless asked. It is the user's to edit, so it is written once."""
    if not path.exists():
        with atomic_file(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.write(f"# {winner.model}, tuned on the validation set of {experiment.path.name}\n")
            YAML().dump(winner.settings, file)
    return path


def _code_digest(job: Job) -> str:
    from recsys_plugins.models.registry import find_model  # imports torch

    code = Path(inspect.getfile(find_model(job.source).model_class)).read_bytes()
    return fingerprint(code.hex(), library_versions())


def _checked_metric(job: Job, split: Split, metric: str | None) -> str:
    from recsys_plugins.models.registry import find_model  # imports torch

    protocol = split.protocol
    choices = [f"{name}@{k}" for name in METRICS for k in protocol.topk]
    if find_model(job.source).capabilities.ratings and "rating" in split.parts["valid"]:
        choices.append("rmse")
    name = (metric or protocol.lead_metric).lower()
    name = f"{name}@{protocol.lead_k}" if name in METRICS else name
    if name not in choices:
        raise unknown("metric", name, choices)
    return name
