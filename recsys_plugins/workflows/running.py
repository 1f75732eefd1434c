"""Train, evaluate and save several models on one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.errors import UserError
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.settings import MAX_SEED, as_list
from recsys_plugins.store.experiment import DEFAULT_OUT, TUNED_SUFFIX, Experiment, Run
from recsys_plugins.workflows.jobs import MAX_JOBS, ConfigFiles, ModelReference, resolve_request
from recsys_plugins.workflows.seeds import MultiSeedRun, train_all


@dataclass(frozen=True, repr=False)
class Results:
    """What `run` returns.

    Attributes:
        experiment: The experiment in which the runs were saved.
        runs: The run of each model that succeeded, in the order asked for.
        failed: The reason for each training that failed, by the model's name.
    """

    experiment: Experiment
    runs: list[Run] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        lead = self.experiment.split.protocol.lead_metric
        figures = [f"{run.model} {run.mean_metrics('test')[lead]:.4f}" for run in self.runs]
        figures += [f"{model} failed" for model in self.failed]
        return f"<Results on {self.experiment.path.name}, test {lead}: {', '.join(figures)}>"

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each run. `Run.row` describes its columns."""
        return pd.DataFrame([run.row() for run in self.runs])

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys run --json` prints."""
        return {
            "experiment": str(self.experiment.path),
            "protocol": self.experiment.split.describe(),
            "results": [run.result() for run in self.runs],
            "failed": [{"model": model, "error": reason} for model, reason in self.failed.items()],
        }


@recording_inputs()
def run(
    models: ModelReference | Sequence[ModelReference],
    dataset: DatasetSource | None = None,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: Path | str = DEFAULT_OUT,
    *,
    seeds: int = 1,
    configs: ConfigFiles = (),
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> Results:
    """Train, evaluate and save models on one split, as `recsys run` does. If one model fails, the others still run.

    Args:
        models: One model or several. Each is a name, `path/to/file.py:Class` or a class. A class that is defined in a
            notebook or in the main script trains in this process, and only this process can open its model again.
        dataset: A known name, a DataFrame, or the path of a table, a folder or a dataset YAML. By default ml-100k.
        protocol: A preset's name or a YAML file. By default loo.
        settings: The keys of `--set`, such as `{"BPR.epochs": 20, "protocol.topk": [10, 20]}`.
        seed: The seed of the training, by default 2020. The split has a separate one, `protocol.seed`.
        out: The folder in which experiments are saved.
        seeds: How many times to train each model, with seeds that count up from `seed`. The first training is the
            model's run, and the others are saved beside it.
        configs: Files of settings, each named after its model, or RecBole's YAML files, which may also give the
            dataset, protocol and seed. The other arguments take precedence over them.
        jobs: How many local processes train at once.
        scheduler: The address of a Dask scheduler, whose workers then do the training.
        track: True or a tracking URI, to log to MLflow.

    Returns:
        The saved runs, and the reason for each model that failed.
    """
    model_list: list[ModelReference] = as_list(models)
    request = resolve_request(model_list, dataset, protocol, settings, seed, configs, mark_unfinished_in=out)
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    if not 1 <= seeds <= MAX_JOBS or request.seed + seeds - 1 > MAX_SEED:
        raise UserError(f"--seeds must be from 1 to {MAX_JOBS:,}, and the last seed at most {MAX_SEED}.")
    trainings = [MultiSeedRun(job, range(request.seed, request.seed + seeds)) for job in request.jobs]
    experiment = request.prepare_experiment(out)
    with workers.able_to_run(request.jobs).start(experiment.split, len(request.jobs) * seeds) as execute:
        train_all(trainings, experiment, execute, tracker)
    runs = [training.first for training in trainings if training.first]
    for kept in sorted({run.model + TUNED_SUFFIX for run in runs} & experiment.current().keys()):
        logger.info(f"The earlier tuned run is kept under the name {kept}.")
    results = Results(experiment, runs, {name: why for model in trainings for name, why in model.failed.items()})
    if tracker.active and runs:
        tracker.log_tables(experiment, "results", {"results": results.to_frame()})
    return results
