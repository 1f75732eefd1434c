"""One model under several values of its settings. A sweep's runs stay out of the results table."""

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
from recsys_plugins.evaluation.statistics import Interval, bootstrap_interval
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.settings import as_list
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run, dated_name
from recsys_plugins.workflows.jobs import (
    MAX_JOBS,
    ConfigFiles,
    ModelReference,
    describe_values,
    model_setting_key,
    plan_jobs,
    prepare_experiment,
    resolve_request,
)


@dataclass(frozen=True, eq=False)
class SweepPoint:
    """One combination of values, with its run or the reason why it has none."""

    values: dict[str, Any]
    run: Run | None = None
    ci: Interval | None = None  # of the lead metric on test
    error: str | None = None

    @property
    def label(self) -> str:
        return describe_values(self.values)

    @property
    def seconds_per_epoch(self) -> float | None:
        """The median, without validation. None for a model that has no epochs."""
        curve = self.run.record.curve if self.run else []
        return median(epoch["seconds"] for epoch in curve) if curve else None


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The `points` of one sweep, in the order asked for."""

    experiment: Experiment
    path: Path
    model: str
    points: list[SweepPoint]

    def __repr__(self) -> str:
        return f"<Sweep of {self.model} over {', '.join(self.keys)}: {len(self.points)} points>"

    def to_frame(self) -> pd.DataFrame:
        """One row for each point: its values, the columns of `Run.row`, `seconds_per_epoch` and `error`."""
        return pd.DataFrame(
            p.values | (p.run.row() if p.run else {}) | {"seconds_per_epoch": p.seconds_per_epoch, "error": p.error}
            for p in self.points
        )

    @property
    def keys(self) -> list[str]:
        return list(self.points[0].values)

    def to_json(self) -> dict[str, Any]:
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
    """Oldest first. One that was cut short has the points that it finished."""
    sweeps = []
    for file in sorted(experiment.path.glob("sweeps/*/sweep.json")):
        content = read_document(file)
        points = [
            SweepPoint(p["values"], p["run"] and experiment.open_run(file.parent / p["run"]), p["ci"], p["error"])
            for p in content["points"]
        ]
        sweeps.append(Sweep(experiment, file.parent, content["model"], points))
    return sweeps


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
        together: Run all first values, then all second ones, and so on, in place of every combination.

    The other arguments are those of `run`.
    """
    # A sweep is not marked as unfinished, because no later command builds on its runs.
    request = resolve_request([model], dataset, protocol, settings, seed, configs)
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    (base,) = plan_jobs([model], request.settings, request.seed, request.configs)
    keys = [model_setting_key(base.model, key) for key in over]
    if len(set(keys)) < len(keys):
        raise UserError("Name each setting in only one --over.")
    rows = _rows([as_list(values) for values in over.values()], together)
    planned = [base.with_settings(dict(zip(keys, row, strict=True))) for row in rows]
    from recsys_plugins.workflows.training import train_and_test  # imports torch

    experiment = prepare_experiment(request.dataset, request.protocol, request.settings, out)
    group = f"sweeps/{dated_name(base.model)}"
    points: dict[int, SweepPoint] = {}
    with workers.able_to_run(planned).start(experiment.split, len(planned)) as execute:
        for place, outcome in execute(train_and_test, planned):
            values = _values(planned[place], keys)
            if isinstance(outcome, Failure):
                point = SweepPoint(values, error=outcome.reason)
            else:
                run = experiment.save(outcome, group)
                point = SweepPoint(values, run, _interval(run))
            points[place] = point
            done = Sweep(experiment, experiment.path / group, base.model, [points[p] for p in sorted(points)])
            done.save()
            if point.run:
                logger.info(f"{base.model} with {point.label}: {point.run.progress()}")
                tracker.log_run(point.run, f"{base.model} {point.label}")
            else:
                logger.info(f"{base.model} with {point.label} failed: {point.error}")
    tracker.log_tables(experiment, f"sweep of {base.model}", {"sweep": done.to_frame()})
    return done


def _rows(values: list[list[Any]], together: bool) -> list[tuple[Any, ...]]:
    lengths = list(map(len, values))
    if not min(lengths, default=0):
        raise UserError("A sweep needs a setting and its values, as in --over embedding_size=32,64,128.")
    if together and len(set(lengths)) > 1:
        raise UserError("With --together, every --over needs the same number of values.")
    if (count := lengths[0] if together else prod(lengths)) > MAX_JOBS:
        raise UserError(f"That is {count:,} trainings, and the limit is {MAX_JOBS:,}. 'recsys tune' searches widely.")
    return list(zip(*values, strict=True) if together else product(*values))


def _values(job: Job, keys: list[str]) -> dict[str, Any]:
    """As their settings typed them, so that "32" is drawn as a number."""
    return {key: job.setting(key) for key in keys}


def _interval(run: Run) -> Interval:
    split = run.experiment.split
    values = per_user(run.lists("test"), split.stage("test"), [split.protocol.lead_k])
    return bootstrap_interval(values[split.protocol.lead_metric])
