"""Train, evaluate and save several models on one split."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recsys_plugins.console import say
from recsys_plugins.data.loading import DEFAULT_DATASET, Source
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.errors import UserError
from recsys_plugins.experiments.jobs import plan_jobs, prepare_experiment
from recsys_plugins.experiments.store import DEFAULT_OUT, Experiment, Run
from recsys_plugins.settings import DEFAULT_SEED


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
) -> Results:
    """All that `recsys run` does. `settings` has the keys of `--set`. A model that fails costs only itself."""
    jobs = plan_jobs([models] if isinstance(models, str) else models, settings or {}, seed)
    from recsys_plugins.experiments.training import train_and_test  # imports torch

    experiment = prepare_experiment(dataset, protocol, settings or {}, out)
    results, lead = Results(experiment), experiment.split.protocol.lead_metric
    for job in jobs:
        try:
            saved = experiment.save(train_and_test(experiment.split, job))
        except Exception as error:
            results.failed[job.model] = describe_failure(error)
            say(f"{job.model} failed.")
        else:
            results.runs.append(saved)
            say(f"{job.model}: validation {lead} {saved.record.valid[lead]:.4f} in {saved.record.seconds:.1f} s.")
    return results


def describe_failure(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"
