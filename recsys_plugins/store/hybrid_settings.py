"""The tuned hybrid's settings file."""

import re
from pathlib import Path
from typing import Self

from pydantic import model_validator
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import walk_tree

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.settings import CONFIGS, Settings, read_yaml, validate
from recsys_plugins.storage import atomic_file, without_version
from recsys_plugins.store.documents import FORMAT_VERSION
from recsys_plugins.store.experiment import Experiment, Run

DEFAULT_CONFIG = CONFIGS / "mixed_hybrid_best.yaml"


class HybridSettings(Settings):
    """A mixer, and the exact runs that it was chosen on."""

    experiment: str
    runs: dict[str, str]  # model: the identity of its run
    mixer: Mixer

    @model_validator(mode="after")
    def _knows_its_runs(self) -> Self:
        if set(self.mixer.members) != set(self.runs):
            raise ValueError("'mixer' and 'runs' must name the same models")
        return self

    def save(self, path: Path) -> None:
        require_free(path)
        content = {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        walk_tree(content)  # so that a boosted mix's trees keep their lines
        with atomic_file(path) as draft:
            YAML().dump(content, draft)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise UserError(f"There are no hybrid settings at {path}. Make them with: recsys tune-hybrid")
        return validate(cls, without_version(read_yaml(path), FORMAT_VERSION, path), str(path))

    def current_members(self, experiment: Experiment) -> list[Run]:
        """The members' newest runs, provided that they are the ones it was chosen on."""
        current = {run.identity: run for run in experiment.current().values()}
        if experiment.path.name != self.experiment and not current.keys() >= set(self.runs.values()):
            raise UserError(
                f"The hybrid was tuned on the experiment {self.experiment}, not on {experiment.path.name}. "
                "Tune it again with 'recsys tune-hybrid', or name that one with --experiment."
            )
        members = [(current.get(self.runs[name]) or experiment.run(name)).named(name) for name in self.mixer.members]
        if changed := [run.model for run in members if run.identity != self.runs[run.model]]:
            raise UserError(
                f"The hybrid was tuned on other runs of {', '.join(changed)}. Tune it again: recsys tune-hybrid"
            )
        return members


def require_free(path: Path) -> None:
    """Only a hybrid's settings may be overwritten."""
    content = path.read_bytes().strip() if path.is_file() else b""
    if path.is_dir() or (content and not re.search(rb"(?m)^mixer:", content)):
        raise UserError(f"{path} exists and holds no hybrid's settings. Name another file with --config.")


def saved_members(run: Run) -> tuple[Mixer | None, list[Run]]:
    """A hybrid's mixer and the exact runs that have a say in it, or None and the run itself."""
    if run.kind != "hybrid":
        return None, [run]
    choice = validate(HybridSettings, run.record.settings, run.model)
    mixer, by_identity = choice.mixer.pruned(), {member.identity: member for member in run.experiment.runs()}
    if lost := [model for model in mixer.members if choice.runs[model] not in by_identity]:
        raise UserError(
            f"The runs of {', '.join(lost)} that {run.model} mixes are gone. "
            "Run them again, then 'recsys tune-hybrid' and 'recsys run-hybrid'."
        )
    return mixer, [by_identity[choice.runs[model]].named(model) for model in mixer.members]
