"""Train, evaluate and save several models on one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recsys_plugins.console import say
from recsys_plugins.data.loading import DEFAULT_DATASET, Source
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.errors import UserError
from recsys_plugins.settings import DEFAULT_SEED, MAX_SEED
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.records import RunOutput
from recsys_plugins.workflows.executors import Failure, Workers
from recsys_plugins.workflows.jobs import MAX_JOBS, plan_jobs, prepare_experiment
from recsys_plugins.workflows.tracking import Tracker


@dataclass(frozen=True)
class Results:
    experiment: Experiment
    runs: list[Run] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # model: reason

    def to_json(self) -> dict[str, Any]:
        return {
            "experiment": str(self.experiment.path),
            "protocol": self.experiment.split.describe(),
            "results": [run.result() for run in self.runs],
            "failed": [{"model": model, "error": reason} for model, reason in self.failed.items()],
        }


def run(
    models: str | Sequence[str],
    dataset: Source = DEFAULT_DATASET,
    protocol: str | Path = DEFAULT_PROTOCOL,
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    out: Path | str = DEFAULT_OUT,
    *,
    seeds: int = 1,
    configs: Sequence[Path | str] = (),
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> Results:
    """All that `recsys run` does. `settings` has the keys of `--set`. A model that fails costs only itself.

    With several `seeds`, counted up from `seed`, the first gives each model's run and the others its `spread()`.
    `track` is True or an MLflow tracking URI.
    """
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    firsts = plan_jobs([models] if isinstance(models, str) else models, settings or {}, seed, configs)
    if not 1 <= seeds <= MAX_JOBS or seed + seeds - 1 > MAX_SEED:
        raise UserError(f"--seeds must be from 1 to {MAX_JOBS:,}, and the last seed at most {MAX_SEED}.")
    planned = [replace(job, seed=seed + step) for step in range(seeds) for job in firsts]
    from recsys_plugins.workflows.training import train_and_test  # imports torch

    experiment = prepare_experiment(dataset, protocol, settings or {}, out)
    saved: dict[str, Run] = {}
    failed: dict[str, str] = {}

    def fail(name: str, reason: str) -> None:
        failed[name] = reason
        say(f"{name} failed: {reason}")

    # A repeat is kept beside its first seed's run, so one that finishes sooner has to wait for it.
    waiting: dict[str, list[RunOutput]] = {job.model: [] for job in firsts}
    with workers.start(experiment.split, len(planned)) as execute:
        for place, outcome in execute(train_and_test, planned):
            job = planned[place]
            if isinstance(outcome, Failure):
                fail(_name(job.model, job.seed, seed), outcome.reason)
                continue
            waiting[job.model].insert(0 if job.seed == seed else len(waiting[job.model]), outcome)
            while waiting[job.model] and (job.seed == seed or job.model in saved):
                output, first = waiting[job.model].pop(0), saved.get(job.model)
                name = _name(job.model, output.record.seed, seed)
                try:
                    done = experiment.save(output, first.seeds_group) if first else experiment.save(output)
                except OSError as error:
                    fail(name, f"It could not be saved in {experiment.path}: {error}")
                    break
                saved.setdefault(job.model, done)
                say(f"{name}: {done.progress()}")
                tracker.log_run(done, name)
    results = Results(experiment, [saved[job.model] for job in firsts if job.model in saved], failed)
    tracker.log_results(experiment, results.runs)
    return results


def _name(model: str, seed: int | None, first_seed: int) -> str:
    return model if seed == first_seed else f"{model} (seed {seed})"
