"""Experiments and runs on disk. A folder appears whole, in one rename, and never changes after that."""

import re
import shutil
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Split, StageName
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.storage import atomic_folder, fingerprint, reading
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.migrations import version_1, version_1_formulas
from recsys_plugins.store.records import RunKind, RunOutput, RunRecord
from recsys_plugins.store.split_files import load_split, save_ids, save_split, split_fingerprint

DEFAULT_OUT = Path("saved")

# A run's folder starts with the time it ended, so names sort oldest first and drafts do not match.
_DATED = "[0-9]*/"
_RUNS = "runs"


@dataclass(frozen=True)
class Spread:
    """Test metrics of one model under several seeds."""

    seeds: list[int | None]
    test: list[dict[str, float]]
    mean: dict[str, float]
    std: dict[str, float]  # of a sample


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    identity: str
    record: RunRecord
    experiment: "Experiment"
    split_identity: str | None = None

    @property
    def model(self) -> str:
        return self.record.model

    @property
    def kind(self) -> RunKind:
        return self.record.kind

    def resolved_settings(self, parts: tuple[str, ...] | None = None) -> dict[str, Any]:
        """The settings with a value for each that follows the data, so that no later default changes the model.

        A version 1 run gets the values of its release for `parts` of the split, by default those it was trained on.
        """
        record = self.record
        if record.resolved is not None:
            return record.resolved
        parts = parts or record.trained_on
        return version_1_formulas.resolve(record.source or "", record.settings, self.experiment.split, parts)

    def lists(self, stage: StageName) -> Lists:
        split = self.experiment.split
        if self.split_identity not in (None, self.experiment.split_identity):
            raise UserError(
                f"{self.path} was made on another split than {self.experiment.path.name}, and figures of different "
                f"splits do not compare. Run {self.model} with that experiment's dataset and protocol."
            )
        return Lists.load(self.path / f"{stage}_topk.parquet", split.user_ids, split.item_ids)

    def weights(self) -> dict[str, np.ndarray]:
        with reading(path := self.path / "weights.safetensors"):
            return load_file(path)

    @property
    def seeds_group(self) -> str:
        """Where this run's repeats under other seeds are kept."""
        return f"seeds/{self.path.name}"

    def spread(self) -> Spread | None:
        """None unless the run was repeated under other seeds."""
        records = sorted((run.record for run in self.experiment.runs(self.seeds_group)), key=lambda r: r.seed or 0)
        if not records:
            return None
        tests = [record.test for record in [self.record, *records]]
        mean, std = ({name: of([test[name] for test in tests]) for name in tests[0]} for of in (fmean, stdev))
        return Spread([record.seed for record in [self.record, *records]], tests, mean, std)

    def progress(self) -> str:
        lead = self.experiment.split.protocol.lead_metric
        return f"validation {lead} {self.record.valid[lead]:.4f} in {self.record.seconds:.1f} s."

    def result(self) -> dict[str, Any]:
        """This run's entry in the `--json` output."""
        shown = {"valid", "test", "seconds", "seed", "saw_validation_items", "fallback_users", "notes"}
        entry = {"model": self.model, "path": str(self.path), **self.record.model_dump(include=shown)}
        return entry | {"spread": asdict(spread)} if (spread := self.spread()) else entry


class Experiment:
    """One dataset under one protocol, with all runs on it."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()
        if not (self.path / "split" / "split.json").is_file():
            raise UserError(f"{path} is not an experiment. 'recsys run' makes one and prints its folder.")

    @classmethod
    def create(cls, split: Split, out: Path | str = DEFAULT_OUT) -> Self:
        """The folder's name holds a digest of the split, so changed data can never meet old runs."""
        path = Path(out) / _folder_name(split.info.dataset, split.protocol.name, split_fingerprint(split))
        if not path.exists():
            try:
                with atomic_folder(path) as draft:
                    save_split(split, draft / "split")
            except OSError:
                # Another command may have stored the same split in the meantime.
                if not path.exists():
                    raise
        experiment = cls(path)
        experiment.split = split
        return experiment

    @classmethod
    def latest(cls, out: Path | str = DEFAULT_OUT) -> Self:
        """The experiment that was last run in `out`."""
        if not (experiments := experiments_in(out)):
            raise UserError(f"There are no results in {out} yet. Run models first: recsys run ItemKNN BPR TwoTower")
        return cls(next(iter(experiments)))

    @cached_property
    def split(self) -> Split:
        return load_split(self.path / "split")

    @cached_property
    def split_identity(self) -> str:
        """Saved with each run, so that a run's folder is recognised as foreign wherever it is moved."""
        split = self.split
        frames = split.parts | {f"{stage} negatives": rows for stage, rows in split.negatives.items()}
        pairs = [frames[name][["user", "item"]].to_numpy(np.int32) for name in sorted(frames)]
        ids = [split.user_ids.index.tolist(), split.item_ids.index.tolist()]
        return fingerprint(ids, split.protocol.split, split.protocol.refit, *pairs)

    def runs(self, group: str = _RUNS) -> list[Run]:
        """All runs, oldest first."""
        return [self.open_run(path) for path in sorted((self.path / group).glob(_DATED))]

    def current(self) -> dict[str, Run]:
        """The newest run of each model."""
        return {run.model: run for run in self.runs()}

    def run(self, model: str) -> Run:
        """The newest run of a model, named in any letter case or as `file.py:Class`."""
        current = self.current()
        name = model.rpartition(".py:")[2]
        if found := current.get(name) or {key.lower(): run for key, run in current.items()}.get(name.lower()):
            return found
        mistake = unknown(f"model in {self.path.name}", name, current)
        raise UserError(f"{mistake} To add it: recsys run {model}")

    def open_run(self, path: Path) -> Run:
        content = read_document(path / "run.json", version_1.upgrade_run)
        identity, split_identity = content.pop("identity"), content.pop("split", None)
        return Run(path, identity, RunRecord(**content), self, split_identity)

    def save(self, output: RunOutput, group: str = _RUNS) -> Run:
        """Runs of another `group`, such as a sweep, stay out of the results table."""
        split, identity = self.split, output.identity
        path = self.path / group / dated_name(output.record.model, identity)
        with atomic_folder(path) as draft:
            output.valid.save(draft / "valid_topk.parquet", split.user_ids, split.item_ids)
            output.test.save(draft / "test_topk.parquet", split.user_ids, split.item_ids)
            save_ids(split, draft)
            if output.record.kind == "model":
                try:
                    save_file(output.weights, draft / "weights.safetensors")
                except SafetensorError as error:
                    raise OSError(str(error)) from error
                # safetensors lets only the owner read, whatever the umask.
                shutil.copymode(draft / "test_topk.parquet", draft / "weights.safetensors")
            content = {"identity": identity, "split": self.split_identity, **output.record.model_dump()}
            write_document(draft / "run.json", content)
        return self.open_run(path)


def experiments_in(out: Path | str) -> dict[Path, str]:
    """The folder of each experiment that has a run, with the name of its newest. The one last run comes first."""
    newest: dict[Path, str] = {}
    for run in sorted(Path(out).glob(f"*/{_RUNS}/{_DATED}"), key=lambda run: run.name, reverse=True):
        newest.setdefault(run.parents[1], run.name)
    return newest


def dated_name(*words: str) -> str:
    return _folder_name(datetime.now(UTC).strftime("%Y%m%dT%H%M%S%f"), *words)


def _folder_name(*words: str) -> str:
    return "-".join(re.sub(r"[^\w-]+", "_", word)[:40] for word in words)
