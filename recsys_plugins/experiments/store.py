"""Experiments and runs on disk. A folder appears whole, in one rename, and never changes after that."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from recsys_plugins.data.split import Split, StageName
from recsys_plugins.data.split_files import load_split, save_ids, save_split, split_fingerprint
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.lists import Lists
from recsys_plugins.experiments.records import RunOutput, RunRecord
from recsys_plugins.storage import atomic_folder, read_json, write_json

DEFAULT_OUT = Path("saved")
FORMAT_VERSION = 1

# A run's folder starts with the time it ended, so names sort oldest first and drafts do not match.
_RUN_FOLDERS = "runs/[0-9]*"


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    identity: str
    record: RunRecord
    experiment: "Experiment"

    @property
    def model(self) -> str:
        return self.record.model

    def lists(self, stage: StageName) -> Lists:
        split = self.experiment.split
        return Lists.load(self.path / f"{stage}_topk.parquet", split.user_ids, split.item_ids)

    def weights(self) -> dict[str, np.ndarray]:
        return load_file(self.path / "weights.safetensors")

    def result(self) -> dict[str, Any]:
        """This run's entry in the `--json` output."""
        shown = {"valid", "test", "seconds", "seed", "saw_validation_items", "fallback_users", "notes"}
        return {"model": self.model, "path": str(self.path), **self.record.model_dump(include=shown)}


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
        newest = max(Path(out).glob(f"*/{_RUN_FOLDERS}"), key=lambda run: run.name, default=None)
        if newest is None:
            raise UserError(f"There are no results in {out} yet. Run models first: recsys run ItemKNN BPR TwoTower")
        return cls(newest.parents[1])

    @cached_property
    def split(self) -> Split:
        return load_split(self.path / "split")

    def runs(self) -> list[Run]:
        """All runs, oldest first."""
        return [self.open_run(path) for path in sorted(self.path.glob(_RUN_FOLDERS))]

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
        content = read_json(path / "run.json", FORMAT_VERSION)
        return Run(path, content.pop("identity"), RunRecord(**content), self)

    def save(self, output: RunOutput, group: str = "runs") -> Run:
        """Runs of another `group`, such as a sweep, stay out of the results table."""
        split, identity = self.split, output.identity
        ended = datetime.now(UTC).strftime("%Y%m%dT%H%M%S%f")
        path = self.path / group / _folder_name(ended, output.record.model, identity)
        with atomic_folder(path) as draft:
            output.valid.save(draft / "valid_topk.parquet", split.user_ids, split.item_ids)
            output.test.save(draft / "test_topk.parquet", split.user_ids, split.item_ids)
            save_ids(split, draft)
            if output.record.source:
                save_file(output.weights, draft / "weights.safetensors")
            write_json(draft / "run.json", {"identity": identity, **output.record.model_dump()}, FORMAT_VERSION)
        return self.open_run(path)


def _folder_name(*words: str) -> str:
    return "-".join(re.sub(r"[^\w-]+", "_", word)[:40] for word in words)
