"""Builds the `recsys` command lines that the report and the demo show."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, PRESETS, load_protocol
from recsys_plugins.errors import UserError
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment
from recsys_plugins.store.origin import load_origin

_COLD_START = "cold-start"
# The protocol's settings that say what is graded and how, as opposed to where the data is cut.
_GRADING_SETTINGS = ("repeats", "target_events", "min_rating", "exclude_self", "ties", "topk", "valid_metric")


def command(*words: object) -> str:
    """Return a `recsys` command line with these arguments, quoted for a shell."""
    return shlex.join(["recsys", *map(str, words)])


def set_options(scope: str, values: Mapping[str, Any]) -> Iterator[str]:
    """Yield `--set` and `scope.key=value` for each of the values."""
    for key, value in values.items():
        yield from ("--set", f"{scope}.{key}={value_text(value)}")


def value_text(value: Any) -> str:
    """Return a JSON value as it is typed after `--set KEY=`. This is the reverse of `settings.parse_value`."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def out_option(out: Path) -> list[str]:
    """Return the `--out` option for a folder, or an empty list if it is the default folder."""
    return [] if out.resolve() == DEFAULT_OUT.resolve() else ["--out", short_path(out)]


def cold_start_out(out: Path) -> Path:
    """Return the subfolder of `out` in which the report's commands save cold-start experiments.

    If they were saved in `out` itself, later commands would open them, because the default experiment is the one that
    was last run.
    """
    return out if out.name == _COLD_START else out / _COLD_START


class CommandBuilder:
    """Builds command lines for one experiment.

    Attributes:
        origin: The dataset and its settings as the user gave them, or None if the experiment did not record them.
        dataset: The options that select the experiment's data.
        protocol: The options that select the experiment's protocol.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.out = experiment, experiment.path.parent
        self.origin = load_origin(experiment)
        dataset, settings = self.origin or (experiment.split.info.dataset, {})
        self.dataset = ["--dataset", dataset, *set_options("dataset", settings)]
        protocol = experiment.split.protocol
        preset = protocol.name if protocol.name in PRESETS else DEFAULT_PROTOCOL
        changed = differing(protocol.model_dump(mode="json"), load_protocol(preset, {}).model_dump(mode="json"))
        self.protocol = ["--protocol", preset, *set_options("protocol", changed)]

    def training(self, *words: object) -> str:
        """Return a command, such as `run` or `tune`, with the options that make it train into this experiment."""
        return command(*words, *self.dataset, *self.protocol, *out_option(self.out))

    def cold_start(self, protocol: str, *models: str) -> str:
        """Return the command that runs `models` on the same data under a cold-start `protocol`.

        It keeps this experiment's settings of what is graded, such as `repeats`, as far as that protocol allows them.
        """
        current = self.experiment.split.protocol.model_dump(mode="json")
        kept: dict[str, Any] = {}
        for key in _GRADING_SETTINGS:
            with suppress(UserError):
                load_protocol(protocol, kept | {key: current[key]})
                kept[key] = current[key]
        changed = differing(kept, load_protocol(protocol, {}).model_dump(mode="json"))
        options = [*self.dataset, "--protocol", protocol, *set_options("protocol", changed)]
        return command("run", *models, *options, *out_option(cold_start_out(self.out)))

    def reading(self, *words: object) -> str:
        """Return a command, such as `export` or `report`, with the option that makes it open this experiment."""
        return command(*words, "--experiment", short_path(self.experiment.path))


def differing(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `values` that differ from `defaults` or are missing there."""
    return {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}


def short_path(path: Path) -> str:
    """Return a path relative to the working directory if it lies inside it, and otherwise as an absolute path."""
    path, here = path.resolve(), Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
