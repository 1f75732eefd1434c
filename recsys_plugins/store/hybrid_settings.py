"""The settings of a hybrid, and the YAML file that holds them."""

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
    """A mixer, and the exact runs that it was chosen on.

    Attributes:
        experiment: The name of the experiment that holds the runs.
        runs: Maps each member's name to the `identity` of its run.
        mixer: The method that mixes the members' lists, with its settings.
    """

    experiment: str
    runs: dict[str, str]
    mixer: Mixer

    @model_validator(mode="after")
    def _require_a_run_for_each_member(self) -> Self:
        if set(self.mixer.members) != set(self.runs):
            raise ValueError("'mixer' and 'runs' must name the same models")
        return self

    @classmethod
    def of(cls, mixer: Mixer, members: list[Run]) -> Self:
        """Return the settings that apply the mixer to these runs."""
        runs = {run.model: run.identity for run in members}
        return cls(experiment=members[0].experiment.path.name, runs=runs, mixer=mixer)

    def save(self, path: Path) -> None:
        """Write the settings to a YAML file. An existing file is replaced only if it holds a hybrid's settings."""
        require_overwritable(path)
        content = {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        walk_tree(content)  # This writes text of several lines, such as a boosted mix's trees, as a readable block.
        with atomic_file(path) as draft:
            YAML().dump(content, draft)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the settings from a YAML file that `save` wrote."""
        if not path.is_file():
            raise UserError(f"There are no hybrid settings at {path}. Make them with: recsys tune-hybrid")
        return validate(cls, without_version(read_yaml(path), FORMAT_VERSION, path), str(path))

    def current_members(self, experiment: Experiment) -> list[Run]:
        """Return each member's newest run. Raise a `UserError` if the mixer was chosen on other runs."""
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


def require_overwritable(path: Path) -> None:
    """Raise a `UserError` if the path is a folder, or a file that holds anything but a hybrid's settings."""
    content = path.read_bytes().strip() if path.is_file() else b""
    if path.is_dir() or (content and not re.search(rb"(?m)^mixer:", content)):
        raise UserError(f"{path} exists and holds no hybrid's settings. Name another file with --config.")


def saved_members(run: Run) -> tuple[Mixer | None, list[Run]]:
    """Return a saved hybrid's mixer and the runs that it mixes, without those that have no effect on its lists.

    For the run of a single model, return None and a list of that run.
    """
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
