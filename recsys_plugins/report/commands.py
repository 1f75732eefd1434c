"""Command lines that work on one experiment."""

import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, PRESETS, load_protocol
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment
from recsys_plugins.store.origin import load_origin

_COLD_START = "cold-start"


def command(*words: object) -> str:
    return shlex.join(["recsys", *map(str, words)])


def set_options(scope: str, values: Mapping[str, Any]) -> Iterator[str]:
    """Yield `--set` and `scope.key=value` for each of the values."""
    for key, value in values.items():
        yield from ("--set", f"{scope}.{key}={value_text(value)}")


def value_text(value: Any) -> str:
    """Return a JSON value as it is typed after `--set KEY=`. This is the reverse of `settings.parse_value`."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def out_option(out: Path) -> list[str]:
    return [] if out.resolve() == DEFAULT_OUT.resolve() else ["--out", from_here(out)]


def shares_option(shares: Shares) -> list[str]:
    return ["--shares", ",".join(f"{model}={share}" for model, share in shares.shares.items())]


def cold_start_out(out: Path) -> Path:
    """Where the report has cold-start tests saved. In `out` itself, they would become the experiment last run."""
    return out if out.name == _COLD_START else out / _COLD_START


class CommandLines:
    """`dataset` and `protocol` are the options that lead to the experiment. `origin` is None if its data is unknown."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.out = experiment, experiment.path.parent
        self.origin = load_origin(experiment)
        dataset, settings = self.origin or (experiment.split.info.dataset, {})
        self.dataset = ["--dataset", dataset, *set_options("dataset", settings)]
        protocol = experiment.split.protocol
        preset = protocol.name if protocol.name in PRESETS else DEFAULT_PROTOCOL
        changed = changes(protocol.model_dump(mode="json"), load_protocol(preset, {}).model_dump(mode="json"))
        self.protocol = ["--protocol", preset, *set_options("protocol", changed)]

    def training(self, *words: object) -> str:
        """A command that trains into this experiment."""
        return command(*words, *self.dataset, *self.protocol, *out_option(self.out))

    def cold_start(self, protocol: str, *models: str) -> str:
        """A command that runs models on the same data under a cold protocol."""
        return command("run", *models, *self.dataset, "--protocol", protocol, *out_option(cold_start_out(self.out)))

    def reading(self, *words: object) -> str:
        """A command that works on this experiment's saved runs."""
        return command(*words, "--experiment", from_here(self.experiment.path))


def changes(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that `defaults` does not have."""
    return {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}


def from_here(path: Path) -> str:
    """Relative, if it lies in the working directory."""
    path, here = path.resolve(), Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
