"""Experiments and runs on disk. A run's folder is written under a draft name, renamed when complete, and then final."""

import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from statistics import mean, stdev
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from recsys_plugins.console import logger
from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import StageName
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.inputs import current_inputs
from recsys_plugins.storage import atomic_folder, fingerprint, reading, remove_abandoned_drafts
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.migrations import version_1, version_1_formulas, version_2
from recsys_plugins.store.records import RunKind, RunOutput, RunRecord
from recsys_plugins.store.saved_inputs import save_inputs
from recsys_plugins.store.split_files import load_split, repair_split, save_ids, save_split, split_fingerprint
from recsys_plugins.store.unfinished import clear_unfinished, unfinished_dataset

DEFAULT_OUT = Path("saved")
TUNED_SUFFIX = "-tuned"

# A run's folder is named after the time when it was saved, so names sort oldest first. This pattern matches those
# folders, and not the drafts that are still being written.
_DATED = "[0-9]*/"
_TIME = "%Y%m%dT%H%M%S%f"
_RUNS = "runs"
_UNCUT = "uncut-"


def summarise(metrics: Sequence[Mapping[str, float]], statistic: Callable[[list[float]], float]) -> dict[str, float]:
    """Return a statistic, such as the mean, of each metric over the results of several seeds."""
    return {name: statistic([of_seed[name] for of_seed in metrics]) for name in metrics[0]}


@dataclass(frozen=True)
class Spread:
    """The test metrics of one model under each of several seeds, with their means and standard deviations."""

    seeds: list[int | None]
    test: list[dict[str, float]]
    mean: dict[str, float]
    std: dict[str, float]  # The sample standard deviation, which divides by n - 1.


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One saved result: a trained model, a hybrid or imported lists.

    Attributes:
        path: The run's folder.
        identity: A digest of its model, settings, seed and lists, by which a hybrid recognises its members.
        record: Its settings and metrics, such as `record.test["ndcg@10"]`.
        experiment: The experiment in whose folder it lies.
        split_identity: A digest of the split that it was made on, if it saved one.
        alias: A name that replaces the model's in tables, such as `EASE-tuned`.
    """

    path: Path
    identity: str
    record: RunRecord
    experiment: "Experiment"
    split_identity: str | None = None
    alias: str | None = None

    def __repr__(self) -> str:
        figures = (f"test {name} {value:.4f}" for name, value in self.record.test.items() if name.startswith("ndcg"))
        return f"<Run {self.model}: {', '.join(figures)}>"

    @property
    def model(self) -> str:
        """The run's name in tables and hybrids: its alias if it has one, and otherwise its model's name."""
        return self.alias or self.record.model

    def named(self, name: str) -> Self:
        """Return a copy of this run that has another name in tables. Nothing changes on disk."""
        return replace(self, alias=name)

    @property
    def kind(self) -> RunKind:
        return self.record.kind

    @property
    def split(self) -> Split:
        """The experiment's split. Raises a `UserError` if the run was moved here from another experiment."""
        if self.split_identity not in (None, self.experiment.split_identity):
            raise UserError(
                f"{self.path} was made on another split than {self.experiment.path.name}, and figures of different "
                f"splits do not compare. Run {self.model} with that experiment's dataset and protocol."
            )
        return self.experiment.split

    @property
    def cross_fitted(self) -> dict[str, float]:
        """A tuned hybrid's validation metrics, measured on users left out of the tuning. Empty for other runs."""
        if self.kind == "hybrid" and self.record.cross_fitted is None:
            return version_1.cross_fitted(self.record.settings, self.experiment.path)
        return self.record.cross_fitted or {}

    def resolved_settings(self, parts: tuple[str, ...] | None = None) -> dict[str, Any]:
        """Return the settings with the values that the model derived from the data, in place of `null`.

        A model that is built from these is the evaluated one, even if a later release derives other values.

        Args:
            parts: Only for a run of format version 1, which did not save the values: the parts of the split to derive
                them from. By default, those that it was trained on.
        """
        record = self.record
        if record.resolved is not None:
            return record.resolved
        parts = parts or record.trained_on
        return version_1_formulas.resolve(record.source or "", record.settings, self.split, parts)

    def lists(self, stage: StageName) -> Lists:
        """Return the saved top-K lists of "valid" or "test", with a row for each number of `Split.list_ids`."""
        return Lists.load(self.path / f"{stage}_topk.parquet", self.split.list_ids(stage), self.split.item_ids)

    def weights(self) -> dict[str, np.ndarray]:
        """Return the model's saved weights, under the keys that `bridge.weights.capture` gave them."""
        with reading(path := self.path / "weights.safetensors"):
            weights = load_file(path)
        return version_1_formulas.upgrade_weights(weights, self.record, lambda: self.split)

    @property
    def seeds_group(self) -> str:
        """The folder, inside the experiment, that holds this run's repeats under other seeds."""
        return f"seeds/{self.path.name}"

    def seed_runs(self) -> list["Run"]:
        """Return this run, followed by its repeats under other seeds."""
        by_seed = {run.record.seed or 0: run for run in self.experiment.runs(self.seeds_group)}
        return [self, *(by_seed[seed] for seed in sorted(by_seed))]

    def mean_metrics(self, stage: StageName) -> dict[str, float]:
        """Return the saved metrics of "valid" or "test", as means over the seeds."""
        return summarise([getattr(run.record, stage) for run in self.seed_runs()], mean)

    def spread(self) -> Spread | None:
        """Return how the test metrics vary over the seeds, or None if there is only one seed."""
        records = [run.record for run in self.seed_runs()]
        if len(records) == 1:
            return None
        tests = [record.test for record in records]
        return Spread([record.seed for record in records], tests, summarise(tests, mean), summarise(tests, stdev))

    def row(self) -> dict[str, Any]:
        """Return this run as a row of a table.

        Its keys are `model`, the test metrics (such as `ndcg@10`), the validation metrics (`valid_ndcg@10`), the
        standard deviations over seeds (`sd_ndcg@10`), `seeds` and `seconds`.
        """
        spread = self.spread()
        return (
            {"model": self.model, **self.mean_metrics("test")}
            | {f"valid_{name}": value for name, value in self.mean_metrics("valid").items()}
            | {f"sd_{name}": value for name, value in (spread.std if spread else {}).items()}
            | {"seeds": len(spread.seeds) if spread else 1, "seconds": self.record.seconds}
        )

    def progress(self) -> str:
        """Return the text that is logged when the run finishes: its validation result and its time."""
        lead = self.experiment.split.protocol.lead_metric
        return f"validation {lead} {self.record.valid[lead]:.4f} in {self.record.seconds:.1f} s."

    def result(self) -> dict[str, Any]:
        """Return this run's entry in the `--json` output."""
        shown = {"valid", "test", "seconds", "seed", "saw_validation_items", "fallback_users", "notes"}
        entry = {"model": self.model, "path": str(self.path), **self.record.model_dump(include=shown)}
        return entry | {"spread": asdict(spread)} if (spread := self.spread()) else entry


class Experiment:
    """One dataset under one protocol: a stored split, and all the runs that were made on it.

    Args:
        path: The experiment's folder, which `recsys run` prints.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()
        if not (self.path / "split" / "split.json").is_file() and not (self.path / _RUNS).is_dir():
            raise UserError(f"{path} is not an experiment. 'recsys run' makes one and prints its folder.")
        current_inputs().experiments.add(self.path)

    def __repr__(self) -> str:
        return f"<Experiment {self.path.name}: {', '.join(self.current()) or 'no runs'}>"

    @classmethod
    def create(cls, split: Split, out: Path | str = DEFAULT_OUT) -> Self:
        """Store a split, unless the same split is stored already.

        The folder's name includes a digest of the split, so runs on changed data go into another experiment.

        Args:
            split: The split to store.
            out: The folder in which experiments are saved.

        Returns:
            The split's experiment, with any runs that it has.
        """
        path = Path(out) / folder_name(split.info.dataset, split.protocol.name, split_fingerprint(split))
        if path.exists():
            repair_split(split, path / "split")
        else:
            try:
                with atomic_folder(path) as draft:
                    save_split(split, draft / "split")
            except OSError:
                # Another command may have stored the same split in the meantime.
                if not path.exists():
                    raise
        experiment = cls(path)
        remove_abandoned_drafts(Path(out))
        remove_abandoned_drafts(Path(out), f"*/{_RUNS}/.draft-*")
        remove_abandoned_drafts(path, "**/.draft-*")
        save_inputs(experiment.path)
        experiment.split = split
        return experiment

    @classmethod
    def latest(cls, out: Path | str = DEFAULT_OUT, *, strict: bool = False, sweeps: bool = False) -> Self:
        """Open the experiment that has the newest run.

        If a later command on other data has failed or is still running, this logs a warning that the results are older.

        Args:
            out: The folder in which experiments are saved.
            strict: Raise a `UserError` in place of that warning.
            sweeps: Count the runs of sweeps too.

        Returns:
            The experiment. If `out` has no runs, a `UserError` is raised.
        """
        if not (experiments := experiments_in(out, sweeps)):
            raise UserError(f"There are no results in {out} yet. Run models first: recsys run ItemKNN BPR TwoTower")
        path = next(iter(experiments))
        if dataset := unfinished_dataset(out):
            cause = f"The last run, on {dataset}, has no results: it failed or is still running."
            if strict:
                older = f"--experiment {shlex.quote(str(path))}"
                raise UserError(f"{cause} Run it again, or take the older results with {older}")
            logger.info(f"Warning: {cause} What follows is from the older experiment {path.name}.")
        return cls(path)

    @cached_property
    def split(self) -> Split:
        """The rows, ids and features that all runs share. Raises a `UserError` if its files are damaged."""
        return load_split(self.path / "split")

    @cached_property
    def split_identity(self) -> str:
        """A digest of the split. Each run saves it, so that a run that is moved to another experiment is noticed."""
        split = self.split
        frames = split.parts | {f"{stage} negatives": rows for stage, rows in split.negatives.items()}
        pairs = [np.stack([frames[name]["user"], frames[name]["item"]], 1, dtype=np.int32) for name in sorted(frames)]
        ids = [split.user_ids.index.tolist(), split.item_ids.index.tolist()]
        return fingerprint(ids, split.protocol.split, split.protocol.refit, *pairs)

    def save_uncut_split(self, split: Split) -> None:
        """Store the data with the rows that `protocol.test_until` leaves out, so that an export can train on them."""
        path = self.path / f"{_UNCUT}{split_fingerprint(split)}"
        if not path.exists():
            with atomic_folder(path) as draft:
                save_split(split, draft / "split")
        repair_split(split, path / "split")
        for outdated in set(self.path.glob(f"{_UNCUT}*")) - {path}:
            shutil.rmtree(outdated)

    def uncut_split(self) -> Split | None:
        """Return what `save_uncut_split` stored, or None if it has stored nothing."""
        return next(map(load_split, self.path.glob(f"{_UNCUT}*/split")), None)

    def runs(self, group: str = _RUNS) -> list[Run]:
        """Return all saved runs, oldest first.

        Args:
            group: The folder inside the experiment to read, such as a run's `seeds_group`. By default, the runs of the
                results table.
        """
        return [self.open_run(path) for path in sorted((self.path / group).glob(_DATED))]

    def current(self) -> dict[str, Run]:
        """Return the newest run of each model, by name.

        If a model was tuned and later run with other settings, its tuned run is included too, under a name such as
        `EASE-tuned`.
        """
        runs = self.runs()
        current = {run.model: run for run in runs}
        for model, tuned in {run.model: run for run in runs if run.record.tuned}.items():
            if current[model].record.settings != tuned.record.settings:
                current.setdefault(model + TUNED_SUFFIX, tuned.named(model + TUNED_SUFFIX))
        return current

    def run(self, model: str) -> Run:
        """Find a model's newest run.

        Args:
            model: Its name in any letter case, or `path/to/file.py:Class`.

        Returns:
            The run. If the model has none, a `UserError` is raised.
        """
        current = self.current()
        name = model.rpartition(".py:")[2]
        tuned = {key + TUNED_SUFFIX: run for key, run in current.items() if run.record.tuned}
        if found := current.get(name) or {key.lower(): run for key, run in (tuned | current).items()}.get(name.lower()):
            return found
        mistake = unknown(f"model in {self.path.name}", name, current)
        raise UserError(f"{mistake} To add it: recsys run {shlex.quote(model)}")

    def make_newest(self, run: Run) -> Run:
        """Save a run again if its model was run with other settings since, because hybrids and exports take the newest.

        Returns:
            The new copy, or `run` itself if none was needed.
        """
        if self.run(run.model).identity == run.identity:
            return run
        with atomic_folder(path := run.path.with_name(dated_name(run.record.model, run.identity))) as draft:
            shutil.copytree(run.path, draft, dirs_exist_ok=True)
        return self.open_run(path)

    def open_run(self, path: Path) -> Run:
        """Return the run that is saved in the folder `path`, converted to the current format."""
        content = read_document(path / "run.json", version_1.upgrade_run, version_2.upgrade_run)
        identity, split_identity = content.pop("identity"), content.pop("split", None)
        return Run(path, identity, RunRecord(**content), self, split_identity)

    def save(self, output: RunOutput, group: str = _RUNS) -> Run:
        """Save a finished run. If writing fails, nothing is left behind.

        Args:
            output: The run's record, lists and weights.
            group: The folder inside the experiment to save it in. Only the default one appears in the results table.

        Returns:
            The saved run.
        """
        split, identity = self.split, output.identity
        path = self.path / group / dated_name(output.record.model, identity)
        save_inputs(self.path)
        with atomic_folder(path) as draft:
            output.valid.save(draft / "valid_topk.parquet", split.list_ids("valid"), split.item_ids)
            output.test.save(draft / "test_topk.parquet", split.list_ids("test"), split.item_ids)
            save_ids(split, draft)
            if output.record.kind == "model":
                save_file(output.weights, draft / "weights.safetensors")
                # safetensors makes its file readable by the owner alone, so give it the other files' permissions.
                shutil.copymode(draft / "test_topk.parquet", draft / "weights.safetensors")
            content = {"identity": identity, "split": self.split_identity, **output.record.model_dump()}
            write_document(draft / "run.json", content)
        if group == _RUNS:
            clear_unfinished(self.path.parent)
        return self.open_run(path)


def experiments_in(out: Path | str, sweeps: bool = False) -> dict[Path, str]:
    """Map the folder of each experiment that has runs to the name of its newest run. The newest comes first."""
    newest: dict[Path, str] = {}
    groups = [_RUNS, "sweeps/*"] if sweeps else [_RUNS]
    runs = [run for group in groups for run in Path(out).glob(f"*/{group}/{_DATED}")]
    for run in sorted(runs, key=lambda run: run.name, reverse=True):
        newest.setdefault(Path(out) / run.relative_to(out).parts[0], run.name)
    return newest


def dated_name(*words: str) -> str:
    """Return a name for a file or folder that starts with the current time, so that such names sort by age."""
    return folder_name(datetime.now(UTC).strftime(_TIME), *words)


def time_of(name: str) -> datetime:
    """Return the time at the start of a name that `dated_name` made."""
    return datetime.strptime(name.partition("-")[0], _TIME).replace(tzinfo=UTC)


def folder_name(*words: str) -> str:
    """Join words, which may be the user's, into a name that is safe for a file or folder."""
    return "-".join(re.sub(r"[^\w-]+", "_", word)[:40] for word in words)
