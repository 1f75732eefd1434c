"""Search a model's settings on validation. Only the winner meets test."""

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
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import DEFAULT_OUT, Run
from recsys_plugins.store.trials import SavedSearch, Trial
from recsys_plugins.store.unfinished import clear_unfinished
from recsys_plugins.workflows.jobs import (
    MAX_JOBS,
    ConfigFiles,
    ModelReference,
    describe_values,
    plan_jobs,
    prepare_experiment,
    resolve_request,
)
from recsys_plugins.workflows.running import Results
from recsys_plugins.workflows.seeds import train_all
from recsys_plugins.workflows.spaces import pinned_keys, search_space
from recsys_plugins.workflows.trials import DEFAULT_BATCH, ModelSearch, run_searches

DEFAULT_TRIALS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """A search's `trials` in order, the `best` of them, its settings file `config`, and its tested `run`."""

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
        return Results(self.run.experiment, [self.run])

    def to_frame(self) -> pd.DataFrame:
        """One row for each trial: its number, its values, its metrics as `valid_ndcg@10`, its time and its error."""
        return pd.DataFrame(
            {"trial": trial.number, **trial.values}
            | {f"valid_{name}": value for name, value in trial.valid.items()}
            | {"seconds": trial.seconds, "error": trial.error}
            for trial in self.trials
        )

    def to_json(self) -> dict[str, Any]:
        return self.results.to_json() | {
            "search": str(self.search.path),
            "metric": self.search.plan.metric,
            "config": str(self.config),
            "best": self.best.model_dump(exclude={"curve"}),
            "trials": [trial.model_dump(exclude={"curve"}) for trial in self.trials],
        }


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
    """Search a model's settings on validation and test the winner, as `recsys tune` does.

    Args:
        model: A name, `path/to/file.py:Class` or a class.
        trials: How many in all, with those that an earlier, like call finished. The first has the defaults.
        space: In place of the model's own: a list of choices, or `{"low": ..., "high": ..., "log": ...}`, for each
            setting; or a YAML file of those.
        metric: What decides, such as "recall" or "rmse". By default NDCG.
        batch: How many trials are proposed together. `jobs` does not change them.

    The other arguments are those of `run`. A setting in `settings` is fixed, and leaves the search.
    """
    request = resolve_request([model], dataset, protocol, settings, seed, configs, mark_unfinished_in=out)
    workers, tracker = Workers(jobs, scheduler), Tracker(track, out)
    if not 1 <= trials <= MAX_JOBS or batch < 1:
        raise UserError(f"--trials must be from 1 to {MAX_JOBS:,}, and --batch 1 or more.")
    (base,) = plan_jobs([model], request.settings, request.seed, request.configs)
    searched = search_space(base, space, pinned_keys(base, request.settings))
    experiment = prepare_experiment(request.dataset, request.protocol, request.settings, out)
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
    """Inside the experiment, where no run reads it unless asked. It is the user's to edit, so it is written once."""
    folder = f"best-of-{len(search.trials)}"
    if search.finished < len(search.trials):  # trying those again may give another winner
        folder += f"-so-far-trial-{search.best().number}"
    if not (path := search.saved.path / folder / f"{winner.model}.yaml").exists():
        with atomic_file(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.write(f"# {winner.model}, tuned on the validation set of {search.experiment.path.name}\n")
            YAML().dump(winner.settings, file)
    return path
