"""Command lines for one experiment: those that add to it, and those that repeat it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, PRESETS, load_protocol
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.choice import Choice
from recsys_plugins.hybrid.tuning import Tuning
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.origin import dataset_options, set_options, value_text
from recsys_plugins.workflows.sweeping import Sweep


def command(*words: object) -> str:
    return shlex.join(["recsys", *map(str, words)])


def out_option(out: Path) -> list[str]:
    return [] if out.resolve() == DEFAULT_OUT.resolve() else ["--out", _from_here(out)]


def shares_option(shares: Shares) -> list[str]:
    return ["--shares", ",".join(f"{model}={share}" for model, share in shares.shares.items())]


class CommandLines:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.origin = dataset_options(experiment)
        self._dataset = self.origin or ["--dataset", experiment.split.info.dataset]
        protocol = experiment.split.protocol
        preset = protocol.name if protocol.name in PRESETS else DEFAULT_PROTOCOL
        changes = _changes(protocol.model_dump(), load_protocol(preset, {}).model_dump())
        self._protocol = ["--protocol", preset, *set_options("protocol", changes)]

    def training(self, *words: str, protocol: str | None = None) -> str:
        """A command that trains into this experiment, or into its sibling under another `protocol`."""
        rules = ["--protocol", protocol] if protocol else self._protocol
        return command(*words, *self._dataset, *rules, *out_option(self.experiment.path.parent))

    def reading(self, *words: str) -> str:
        """A command that works on this experiment's saved runs."""
        return command(*words, "--experiment", _from_here(self.experiment.path))

    def repeat_run(self, run: Run) -> str:
        seeds = (
            ["--seeds", max(seed or 0 for seed in s.seeds) - (run.record.seed or 0) + 1] if (s := run.spread()) else []
        )
        return command("run", *self._job(run), *seeds)

    def repeat_hybrid(self, run: Run, tunings: Sequence[Tuning]) -> Iterator[str]:
        choice = Choice(**run.record.settings)
        tuning = next((tuning for tuning in reversed(tunings) if tuning.choice == choice), None)
        if tuning or not isinstance(choice.mixer, Shares):
            options = ["--trials", tuning.trials] if tuning and tuning.trials else []
            if tuning and not tuning.mix_gains and tuning.chosen == tuning.tried[0] and tuning.difference.mean > 0:
                options.append("--keep-mix")
            yield command("tune-hybrid", *choice.mixer.members, "--method", choice.mixer.method, *options)
            yield command("run-hybrid")
        else:
            yield command("run-hybrid", *shares_option(choice.mixer))

    def repeat_sweep(self, sweep: Sweep, finished: Run) -> str:
        """`finished` is any one of its runs."""
        rows = [tuple(map(value_text, point.values.values())) for point in sweep.points]
        columns: list[Sequence[str]] = list(zip(*rows, strict=True))
        distinct: list[Sequence[str]] = [list(dict.fromkeys(column)) for column in columns]
        grid = rows == list(product(*distinct))
        over = zip(sweep.keys, distinct if grid else columns, strict=True)
        options = [word for key, values in over for word in ("--over", f"{key}={','.join(values)}")]
        return command("sweep", *self._job(finished, sweep.keys), *options, *["--together"] * (not grid))

    def _job(self, run: Run, swept: Sequence[str] = ()) -> list[object]:
        record = run.record
        changes = _changes(record.settings, _defaults(record.source or run.model))
        settings = set_options(record.model, {key: value for key, value in changes.items() if key not in swept})
        return [record.source, *self._dataset, *self._protocol, "--seed", record.seed, *settings]


def _defaults(source: str) -> dict[str, Any]:
    """Nothing, if the model's file is gone: then every setting is spelt out."""
    from recsys_plugins.models.registry import find_model  # imports torch

    try:
        return find_model(source).settings({}).model_dump(mode="json", by_alias=True)
    except UserError:
        return {}


def _changes(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}


def _from_here(path: Path) -> str:
    path, here = path.resolve(), Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
