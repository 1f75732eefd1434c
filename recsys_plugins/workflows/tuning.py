"""Search for a model's best settings on the validation set. Only the winner is evaluated on the test set."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.errors import UserError
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import DEFAULT_OUT, Run
from recsys_plugins.store.trials import SavedSearch, Trial
from recsys_plugins.store.unfinished import clear_unfinished
from recsys_plugins.workflows.jobs import MAX_JOBS, ConfigFiles, ModelReference, describe_values, resolve_request
from recsys_plugins.workflows.running import Results
from recsys_plugins.workflows.seeds import train_all
from recsys_plugins.workflows.spaces import pinned_keys, search_space
from recsys_plugins.workflows.trials import DEFAULT_BATCH, ModelSearch, run_searches

DEFAULT_TRIALS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """What `tune` returns.

    Attributes:
        search: The saved search, with its folder and its plan.
        trials: All trials, in order.
        best: The trial that did best on the validation set.
        config: A YAML file of the best settings, which `run` takes in `configs`.
        run: The saved run of the best settings, with its test metrics.
    """

    search: SavedSearch
    trials: list[Trial]
    best: Trial
    config: Path
    run: Run

    def __repr__(self) -> str:
        metric = self.search.plan.metric
        winner = f"{describe_values(self.best.values)}; validation {metric} {self.best.valid[metric]:.4f}"
        return f"<Tuned {self.run.model}, best of {len(self.trials)} trials: {winner}>"

    @property
    def results(self) -> Results:
        """The winner's run, in the form that `run` returns."""
        return Results(self.run.experiment, [self.run])

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each trial: its number, values, metrics such as `valid_ndcg@10`, seconds and error."""
        return pd.DataFrame(
            {"trial": trial.number, **trial.values}
            | {f"valid_{name}": value for name, value in trial.valid.items()}
            | {"seconds": trial.seconds, "error": trial.error}
            for trial in self.trials
        )

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys tune --json` prints."""
        return self.results.to_json() | {
            "search": str(self.search.path),
            "metric": self.search.plan.metric,
            "config": str(self.config),
            "best": self.best.model_dump(exclude={"curve"}),
            "trials": [trial.model_dump(exclude={"curve"}) for trial in self.trials],
        }


@recording_inputs()
def tune(
    model: ModelReference,
    trials: int = DEFAULT_TRIALS,
    dataset: DatasetSource | None = None,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: Path | str = DEFAULT_OUT,
    *,
    space: Mapping[str, Any] | Path | str | None = None,
    metric: str | None = None,
    batch: int = DEFAULT_BATCH,
    configs: ConfigFiles = (),
    jobs: int = 1,
    scheduler: str | None = None,
    track: bool | str = False,
) -> Tuned:
    """Search for a model's best settings on the validation set and test the winner, as `recsys tune` does.

    Args:
        model: A name, `path/to/file.py:Class` or a class.
        trials: How many combinations of settings to try. The first has the defaults. Trials that an earlier call of the
            same search finished count too, and are not repeated.
        dataset: A known name, a DataFrame, or the path of a table, a folder or a dataset YAML. By default ml-100k.
        protocol: A preset's name or a YAML file. By default loo.
        settings: The keys of `--set`. A setting of the model that is given here is fixed, and is not searched.
        seed: The seed of the training, by default 2020.
        out: The folder in which experiments are saved.
        space: What to search in place of the space that the model declares. It maps each setting to a list of choices
            or to `{"low": ..., "high": ..., "log": ...}`. It may also be the path of a YAML file with that content.
        metric: The validation metric that chooses the winner, such as "recall" or "rmse". By default, the protocol's
            main metric, which is usually NDCG.
        batch: How many trials are proposed together, and so can run at once. The trials do not depend on `jobs`.
        configs: Files of settings, as for `run`.
        jobs: How many local processes train at once.
        scheduler: The address of a Dask scheduler, whose workers then do the training.
        track: True or a tracking URI, to log to MLflow.

    Returns:
        The trials, a file of the best settings, and the run that tested them.
    """
    request = resolve_request([model], dataset, protocol, settings, seed, configs, mark_unfinished_in=out)
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    if not 1 <= trials <= MAX_JOBS or batch < 1:
        raise UserError(f"--trials must be from 1 to {MAX_JOBS:,}, and --batch 1 or more.")
    (base,) = request.jobs
    searched = search_space(base, space, pinned_keys(base, request.settings))
    experiment = request.prepare_experiment(out)
    search = ModelSearch(experiment, base, searched, trials, metric, batch)
    with workers.able_to_run([base]).start(experiment.split, min(batch, trials)) as execute:
        run_searches([search], execute, tracker)
        winner = search.winner([request.seed])
        config = _save_config(search, winner.job)
        winner.reuse([run for name, run in experiment.current().items() if name == base.model and run.record.tuned])
        train_all([winner], experiment, execute, tracker)
    if winner.first is None:
        raise UserError(f"The best settings are saved in {config}, but their run failed: {winner.failed[base.model]}")
    clear_unfinished(out)
    return Tuned(search.saved, search.trials, search.best(), config, winner.first)


def _save_config(search: ModelSearch, winner: Job) -> Path:
    """Write the winner's settings into the search's folder, and return the file's path.

    No run reads the file unless it is asked to. An existing file is left alone, because the user may have edited it.
    """
    folder = f"best-of-{len(search.trials)}"
    if search.finished < len(search.trials):  # Some trials will be tried again, which may give another winner.
        folder += f"-so-far-trial-{search.best().number}"
    if not (path := search.saved.path / folder / f"{winner.model}.yaml").exists():
        with atomic_file(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.write(f"# {winner.model}, tuned on the validation set of {search.experiment.path.name}\n")
            YAML().dump(winner.settings, file)
    return path
