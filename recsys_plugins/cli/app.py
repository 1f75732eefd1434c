"""The `recsys` application and the options that its commands share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from recsys_plugins.console import logger
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.errors import UserError
from recsys_plugins.settings import DEFAULT_SEED, parse_assignments
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment
from recsys_plugins.urls import hide_passwords, is_url


class _StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that takes one value but is given twice. The parser would silently keep the last."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise UserError(f"{option.opts[0]} takes one value, but was given {times} times. Keep one.")
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            error.message = hide_passwords(error.message)  # The parser repeats an argument that it cannot use.
            raise


class OptionGroup:
    """Options that several commands share. A command takes them as one parameter, `Annotated[Any, group]`.

    Args:
        combine: Makes the value that the command receives from the values of the options.
        options: The options, declared as typer's parameters. By default, they are the parameters of `combine`.
    """

    def __init__(self, combine: Callable[..., Any], options: Iterable[Parameter] = ()) -> None:
        self.combine, self.options = combine, list(options or signature(combine).parameters.values())


def _expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that typer sees each option of its groups as a separate parameter."""
    groups: dict[str, OptionGroup] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        if isinstance(group := getattr(parameter.annotation, "__metadata__", [None])[0], OptionGroup):
            groups[name] = group
        parameters += group.options if name in groups else [parameter]

    @wraps(command)
    def expanded(**values: Any) -> None:
        for name, value in values.items():
            # As a path, a database's URL would become a folder that is named after its password.
            if isinstance(value, Path) and is_url(str(value).replace(":/", "://", 1)):
                raise UserError(f"This command takes a path for '{name}', not a URL.")
        for name, group in groups.items():
            values[name] = group.combine(**{option.name: values.pop(option.name) for option in group.options})
        command(**values)

    expanded.__signature__ = Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    return expanded


class _TyperWithGroups(typer.Typer):
    """A typer application whose commands may take an `OptionGroup`, and refuse a repeated option."""

    def command(self, name: str | None = None, **options: Any) -> Any:
        register = super().command(name, cls=_StrictCommand, **options)
        return lambda command: register(_expand_groups(command))


app = _TyperWithGroups(
    help="Train, compare, mix and serve recommenders on one shared split.",
    callback=lambda: None,  # Without a callback, typer would treat a single loaded command as the whole program.
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_DATASET = "A known dataset, a table file, a pattern such as 'logs/*.csv', a folder, a dataset YAML or a database URL."
_PROTOCOL = "One of loo, ratio, ncf, time, next-basket, next-click, ratings, cold-users and cold-items, or a YAML file."
_SEED = "The seed for training. The seed for splitting is the setting protocol.seed."

DatasetOption = Annotated[str, typer.Option("--dataset", help=_DATASET)]
ProtocolOption = Annotated[str, typer.Option("--protocol", help=_PROTOCOL)]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Repeatable. KEY is <Model>.<parameter>, dataset.<key> or protocol.<key>."
    ),
]
SeedOption = Annotated[int, typer.Option("--seed", help=_SEED)]
OutOption = Annotated[Path, typer.Option("--out", help="The folder that holds the experiments.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of tables.")]
ModelArgument = Annotated[str, typer.Argument(help="A model's name, or path/to/file.py:Class.")]
JobsOption = Annotated[int, typer.Option("--jobs", help="Train this many models at once, in separate processes.")]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
]
TrackOption = Annotated[
    bool, typer.Option("--track", help="Log to MLflow: at MLFLOW_TRACKING_URI if it is set, or else under --out.")
]
TrackingUriOption = Annotated[str | None, typer.Option("--tracking-uri", help="Log to the MLflow at this URI.")]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Export even if the data or the protocol does not match the bundle's.")
]
HybridConfigOption = Annotated[Path, typer.Option("--config", help="The hybrid's settings file.")]

# These flags let `serve` and `demo` listen on an address other than loopback without an API key.
_FORWARDED = "For a container whose port is published only on 127.0.0.1. The host name is still checked."
OpenOption = Annotated[bool, typer.Option("--open", help="Answer anyone who reaches --host, without a key.")]
ForwardedOption = Annotated[bool, typer.Option("--forwarded", help=_FORWARDED)]


def _training_arguments(
    # The dataset, the protocol and the seed default to None, because a RecBole file in --config may set them.
    dataset: Annotated[str | None, typer.Option(help=f"{_DATASET} By default ml-100k.")] = None,
    protocol: Annotated[str | None, typer.Option(help=f"{_PROTOCOL} By default {DEFAULT_PROTOCOL}.")] = None,
    assignments: SetOption = None,
    config: Annotated[
        list[Path] | None,
        typer.Option(help="Repeatable. A model's settings, as 'recsys tune' saves them, or RecBole's YAML."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help=f"{_SEED} By default {DEFAULT_SEED}.")] = None,
) -> dict[str, Any]:
    settings = parse_assignments(assignments or [])
    return {"dataset": dataset, "protocol": protocol, "settings": settings, "configs": config or [], "seed": seed}


def _execution_arguments(
    jobs: JobsOption = 1,
    scheduler: SchedulerOption = None,
    track: TrackOption = False,
    tracking_uri: TrackingUriOption = None,
    out: OutOption = DEFAULT_OUT,
) -> dict[str, Any]:
    return {"jobs": jobs, "scheduler": scheduler, "track": tracking_uri or track, "out": out}


# A command receives each of these groups as a dictionary of keyword arguments for its workflow. The first says what
# the models are trained on, and the second where they are trained and saved.
TrainingOptions = Annotated[dict[str, Any], OptionGroup(_training_arguments)]
ExecutionOptions = Annotated[dict[str, Any], OptionGroup(_execution_arguments)]


@dataclass(frozen=True)
class ExperimentChoice:
    """The options `--out` and `--experiment`, by which a command is told which saved experiment to use."""

    out: OutOption = DEFAULT_OUT
    experiment: Annotated[
        Path | None, typer.Option(help="An experiment's folder. By default, the one last run in --out.")
    ] = None

    def open(self, strict: bool = False, sweeps: bool = False) -> Experiment:
        """Open the named experiment, or else the latest one, and log its path.

        `strict` and `sweeps` affect which experiment counts as the latest. See `Experiment.latest`.
        """
        opened = (
            Experiment(self.experiment)
            if self.experiment
            else Experiment.latest(self.out, strict=strict, sweeps=sweeps)
        )
        logger.info(f"Experiment: {opened.path}")
        return opened


ExperimentOptions = Annotated[ExperimentChoice, OptionGroup(ExperimentChoice)]
# The default of a parameter of that type, which lets it follow other optional parameters.
LATEST = ExperimentChoice()
