"""Train and test one model under several values of its settings. These runs stay out of the results table."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.evaluation.revenue import user_weights
from recsys_plugins.evaluation.statistics import Interval, bootstrap_interval
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.settings import as_list
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run, dated_name
from recsys_plugins.workflows.jobs import MAX_JOBS, ConfigFiles, ModelReference, describe_values, resolve_request
from recsys_plugins.workflows.spaces import model_setting_key


@dataclass(frozen=True, eq=False)
class SweepPoint:
    """One combination of values, with its run or the reason why it has none."""

    values: dict[str, Any]
    run: Run | None = None
    ci: Interval | None = None  # The confidence interval of the main metric on the test set.
    error: str | None = None

    @property
    def label(self) -> str:
        return describe_values(self.values)

    @property
    def seconds_per_epoch(self) -> float | None:
        """The median time of an epoch, without its validation. It is None for a model that has no epochs."""
        curve = self.run.record.curve if self.run else []
        return median(epoch["seconds"] for epoch in curve) if curve else None


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `sweep` returns: a point for each combination of values, in the order asked for, and their folder `path`."""

    experiment: Experiment
    path: Path
    model: str
    points: list[SweepPoint]

    def __repr__(self) -> str:
        return f"<Sweep of {self.model} over {', '.join(self.keys)}: {len(self.points)} points>"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each point: its values, the columns of `Run.row`, `seconds_per_epoch` and `error`."""
        return pd.DataFrame(
            p.values | (p.run.row() if p.run else {}) | {"seconds_per_epoch": p.seconds_per_epoch, "error": p.error}
            for p in self.points
        )

    @property
    def keys(self) -> list[str]:
        """The names of the settings that were varied."""
        return list(self.points[0].values)

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys sweep --json` prints."""
        return {
            "experiment": str(self.experiment.path),
            "protocol": self.experiment.split.describe(),
            "sweep": str(self.path),
            "results": [
                p.run.result() | {"values": p.values, "ci": p.ci, "seconds_per_epoch": p.seconds_per_epoch}
                for p in self.points
                if p.run
            ],
            "failed": [{"values": p.values, "error": p.error} for p in self.points if p.error],
        }

    def save(self) -> None:
        points = [vars(point) | {"run": point.run and point.run.path.name} for point in self.points]
        write_document(self.path / "sweep.json", {"model": self.model, "points": points})


def saved_sweeps(experiment: Experiment) -> list[Sweep]:
    """Return the experiment's sweeps, oldest first. An interrupted one has only the points that it finished."""
    sweeps = []
    for file in sorted(experiment.path.glob("sweeps/*/sweep.json")):
        content = read_document(file)
        points = [
            SweepPoint(p["values"], p["run"] and experiment.open_run(file.parent / p["run"]), p["ci"], p["error"])
            for p in content["points"]
        ]
        sweeps.append(Sweep(experiment, file.parent, content["model"], points))
    return sweeps


def point_name(run: Run) -> str | None:
    """Return a name such as "BPR (embedding_size=32)" if the run is a point of a sweep, and otherwise None."""
    file = run.path.parent / "sweep.json"
    points = read_document(file)["points"] if file.is_file() else []
    return next(
        (f"{run.record.model} ({describe_values(p['values'])})" for p in points if p["run"] == run.path.name), None
    )


@recording_inputs()
def sweep(
    model: ModelReference,
    over: Mapping[str, Any],
    dataset: DatasetSource | None = None,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: Path | str = DEFAULT_OUT,
    *,
    together: bool = False,
    configs: ConfigFiles = (),
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> Sweep:
    """Train and test one model under several values of its settings, as `recsys sweep` does.

    Args:
        model: A name, `path/to/file.py:Class` or a class.
        over: The values of each setting, such as `{"embedding_size": [32, 64]}`. Every combination is run.
        dataset: A known name, a DataFrame, or the path of a table, a folder or a dataset YAML. By default ml-100k.
        protocol: A preset's name or a YAML file. By default loo.
        settings: The keys of `--set`, which apply to every combination.
        seed: The seed of the training, by default 2020.
        out: The folder in which experiments are saved.
        together: Run all first values, then all second ones, and so on, in place of every combination.
        configs: Files of settings, as for `run`.
        jobs: How many local processes train at once.
        scheduler: The address of a Dask scheduler, whose workers then do the training.
        track: True or a tracking URI, to log to MLflow.

    Returns:
        A point for each combination, with its run or the reason why it failed.
    """
    # A sweep is not marked as unfinished, because no later command builds on its runs.
    request = resolve_request([model], dataset, protocol, settings, seed, configs)
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    (base,) = request.jobs
    keys = [model_setting_key(base.model, key) for key in over]
    if len(set(keys)) < len(keys):
        raise UserError("Name each setting in only one --over.")
    combinations = _combinations([as_list(values) for values in over.values()], together)
    planned = [base.with_settings(dict(zip(keys, row, strict=True))) for row in combinations]
    from recsys_plugins.workflows.training import train_and_test  # imports torch

    experiment = request.prepare_experiment(out)
    group = f"sweeps/{dated_name(base.model)}"
    points: dict[int, SweepPoint] = {}
    with workers.able_to_run(planned).start(experiment.split, len(planned)) as execute:
        for index, outcome in execute(train_and_test, planned):
            # The values are read back from the job, where validation has turned text such as "32" into a number.
            values = {key: planned[index].setting(key) for key in keys}
            if isinstance(outcome, Failure):
                point = SweepPoint(values, error=outcome.reason)
            else:
                run = experiment.save(outcome, group)
                point = SweepPoint(values, run, _test_interval(run))
            points[index] = point
            result = Sweep(experiment, experiment.path / group, base.model, [points[p] for p in sorted(points)])
            result.save()
            if point.run:
                logger.info(f"{base.model} with {point.label}: {point.run.progress()}")
                tracker.log_run(point.run, f"{base.model} {point.label}")
            else:
                logger.info(f"{base.model} with {point.label} failed: {point.error}")
    tracker.log_tables(experiment, f"sweep of {base.model}", {"sweep": result.to_frame()})
    return result


def _combinations(values: list[list[Any]], together: bool) -> list[tuple[Any, ...]]:
    """Return every combination of the settings' values or, with `together`, the first values, the second, and so on."""
    lengths = list(map(len, values))
    if not min(lengths, default=0):
        raise UserError("A sweep needs a setting and its values, as in --over embedding_size=32,64,128.")
    if together and len(set(lengths)) > 1:
        raise UserError("With --together, every --over needs the same number of values.")
    if (count := lengths[0] if together else prod(lengths)) > MAX_JOBS:
        raise UserError(f"That is {count:,} trainings, and the limit is {MAX_JOBS:,}. Use 'recsys tune' instead.")
    return list(zip(*values, strict=True) if together else product(*values))


def _test_interval(run: Run) -> Interval:
    split = run.experiment.split
    stage, metric = split.stage("test"), split.protocol.lead_metric
    values = per_user(run.lists("test"), stage, [split.protocol.lead_k])[metric]
    return bootstrap_interval(values, stage.clusters, user_weights(stage, metric))
