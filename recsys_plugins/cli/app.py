"""The `recsys` application and the options that its commands share."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand, TyperOption

from recsys_plugins.console import logger
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.errors import UserError
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.store.experiment import Experiment


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of an option that is given twice, the parser would keep the last value without a word."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise UserError(f"{option.opts[0]} takes one value, but was given {times} times. Keep one.")
        return super().parse_args(ctx, args)


class _Application(typer.Typer):
    def command(self, name: str | None = None, **options: Any) -> Any:
        return super().command(name, cls=_Command, **options)


app = _Application(
    help="Train, compare, mix and serve recommenders on one shared split.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Format = Literal["markdown", "csv", "latex", "json"]

_DATASET = "A known name, a table file, a pattern such as 'logs/*.csv', a folder or a dataset YAML."
_PROTOCOL = "loo, ratio, ncf, time, next-basket, ratings, cold-users, cold-items or a YAML file."
_SEED = "The models' seed. The split's is protocol.seed."

DatasetOption = Annotated[str, typer.Option("--dataset", help=_DATASET)]
ProtocolOption = Annotated[str, typer.Option("--protocol", help=_PROTOCOL)]
# Left open, these three may come from a RecBole file in --config.
OpenDatasetOption = Annotated[str | None, typer.Option("--dataset", help=f"{_DATASET} By default ml-100k.")]
OpenProtocolOption = Annotated[
    str | None, typer.Option("--protocol", help=f"{_PROTOCOL} By default {DEFAULT_PROTOCOL}.")
]
OpenSeedOption = Annotated[int | None, typer.Option("--seed", help=f"{_SEED} By default {DEFAULT_SEED}.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Repeatable. KEY is <Model>.<parameter>, dataset.<key> or protocol.<key>."
    ),
]
SeedOption = Annotated[int, typer.Option("--seed", help=_SEED)]
OutOption = Annotated[Path, typer.Option("--out", help="Where experiments live.")]
ExperimentOption = Annotated[
    Path | None, typer.Option("--experiment", help="An experiment's folder. By default, the one last run in --out.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of tables.")]
ModelArgument = Annotated[str, typer.Argument(help="A model's name, or path/to/file.py:Class.")]
ModelConfigOption = Annotated[
    list[Path] | None,
    typer.Option("--config", help="Repeatable. A model's settings, as 'recsys tune' saves them, or RecBole's YAML."),
]
JobsOption = Annotated[int, typer.Option("--jobs", help="Train this many at once, in processes that share the cores.")]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
]
TrackOption = Annotated[
    bool, typer.Option("--track", help="Log to MLflow: at MLFLOW_TRACKING_URI if it is set, or else under --out.")
]
TrackingUriOption = Annotated[str | None, typer.Option("--tracking-uri", help="Log to the MLflow at this URI.")]
FormatOption = Annotated[Format | None, typer.Option("--format", help="In place of tables for the terminal.")]
TableFileOption = Annotated[Path | None, typer.Option("--to", help="Also write to this .md, .csv, .tex or .json file.")]
HybridConfigOption = Annotated[Path, typer.Option("--config", help="The hybrid's settings file.")]


def open_experiment(out: Path, experiment: Path | None, strict: bool = False, sweeps: bool = False) -> Experiment:
    """`strict` is for commands that ship a model, and `sweeps` for one that shows sweeps: see `Experiment.latest`."""
    opened = Experiment(experiment) if experiment else Experiment.latest(out, strict=strict, sweeps=sweeps)
    logger.info(f"Experiment: {opened.path}")
    return opened
