"""Copies results to MLflow. They are saved on disk first, and an error in MLflow never stops a command."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import cached_property
from itertools import count
from pathlib import Path
from time import time
from typing import Any

import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.errors import require_extra
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.trials import Plan, Trial

# By default MLflow sends usage statistics to its developers, and waits minutes for a server that is down.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


class Tracker:
    """Logs runs, trials and tables to MLflow, or does nothing if tracking is off.

    Args:
        track: False for no tracking, or a tracking URI. True uses MLFLOW_TRACKING_URI or, without it, a database in
            `out`.
        out: The folder in which experiments are saved.
    """

    def __init__(self, track: bool | str, out: Path | str) -> None:
        self.active, self._out = bool(track), Path(out).resolve()
        self._uri = track if isinstance(track, str) else os.environ.get("MLFLOW_TRACKING_URI")
        if self.active:
            require_extra("tracking", "mlflow")

    def log_run(self, run: Run, name: str | None = None) -> None:
        """Log a saved run's settings, metrics and learning curve."""
        record = run.record
        settings = {"model": run.model, "seed": record.seed, **(record.resolved or record.settings)}
        metrics = {"valid": record.valid, "test": record.test, "run": {"seconds": record.seconds}}
        tags = {"path": str(run.path), **record.versions}
        self.log(run.experiment, name or run.model, settings, metrics, record.curve, tags=tags)

    def log_trial(self, experiment: Experiment, plan: Plan, trial: Trial) -> None:
        """Log one trial of a search, whether it succeeded or failed."""
        settings = {"model": plan.model, "seed": plan.seed, **plan.settings, **trial.values}
        metrics = {"valid": trial.valid, "run": {"seconds": trial.seconds}}
        self.log(experiment, f"{plan.model} trial {trial.number}", settings, metrics, trial.curve, error=trial.error)

    def log_tables(self, experiment: Experiment, name: str, tables: Mapping[str, pd.DataFrame]) -> None:
        self.log(experiment, name, {}, {}, tables=tables)

    def log(
        self,
        experiment: Experiment,
        name: str,
        settings: Mapping[str, Any],
        metrics: Mapping[str, Mapping[str, float]],
        curve: Sequence[Mapping[str, float]] = (),
        tables: Mapping[str, pd.DataFrame] | None = None,
        tags: Mapping[str, str] | None = None,
        error: str | None = None,
    ) -> None:
        """Create one MLflow run. `{"test": {"ndcg@10": x}}` is logged as `test/ndcg_at_10`: MLflow refuses an @."""
        if not self.active:
            return
        points = [(f"{kind}/{key}", value, 0) for kind, group in metrics.items() for key, value in group.items()]
        points += [(f"epoch/{k}", v, int(row["epoch"])) for row in curve for k, v in row.items() if k != "epoch"]
        try:
            # MLflow prints links, which would spoil `--json`.
            with redirect_stdout(sys.stderr):
                client, now = self._client, int(time() * 1000)
                from mlflow.entities import Metric, Param

                tags = {"protocol": experiment.split.describe(), **(tags or {}), **({"error": error} if error else {})}
                run_id = client.create_run(self._experiment_id(experiment), tags=tags, run_name=name).info.run_id
                client.log_batch(
                    run_id,
                    [Metric(key.replace("@", "_at_"), value, now, step) for key, value, step in points],
                    [Param(key, str(value)) for key, value in settings.items()],
                )
                for title, table in (tables or {}).items():
                    client.log_table(run_id, table, f"{title}.json")
                client.set_terminated(run_id, "FAILED" if error else "FINISHED")
        except Exception as cause:
            self.active = False
            # The error's message is left out, because it may hold the URI, which may hold a password.
            logger.info(
                f"MLflow could not be written to ({type(cause).__name__}), so tracking is off for this command. "
                "Results are saved as usual. Check that the tracking URI is right and its server is up."
            )

    @cached_property
    def _client(self) -> Any:
        for name, value in _MLFLOW_DEFAULTS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        return MlflowClient(self._uri or f"sqlite:///{self._out / 'mlflow.db'}")

    def _experiment_id(self, experiment: Experiment) -> str:
        """Return the id of the MLflow experiment that has our experiment's name, and create it if there is none."""
        # A deleted MLflow experiment accepts no runs, and its name cannot be used again, so the new one gets a number.
        name, numbers = experiment.path.name, count(2)
        while found := self._client.get_experiment_by_name(name):
            if found.lifecycle_stage == "active":
                return found.experiment_id
            name = f"{experiment.path.name} ({next(numbers)})"
        if name != experiment.path.name:
            logger.info(f"The experiment was deleted in MLflow, so this logs to a new one: {name}")
        # A server decides where artifacts go. With a database alone, they would go into the working directory.
        is_server = self._uri and self._uri.startswith(("http", "databricks"))
        artifacts = None if is_server else (self._out / "mlflow-artifacts").as_uri()
        return self._client.create_experiment(name, artifacts)
