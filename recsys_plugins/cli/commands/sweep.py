"""recsys sweep"""

import re
from typing import Annotated, Any

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import print_tables
from recsys_plugins.cli.output import print_json, print_line
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.report.tables import sweep_table
from recsys_plugins.settings import parse_assignments, parse_value
from recsys_plugins.store.experiment import DEFAULT_OUT
from recsys_plugins.workflows import sweeping

# A comma inside brackets or braces belongs to one value.
_VALUE = re.compile(r"(?:\[[^\[\]]*\]|\{[^{}]*\}|[^,])+")


@options.app.command()
def sweep(
    model: options.ModelArgument,
    over: Annotated[list[str], typer.Option(metavar="KEY=A,B,C", help="Repeatable; every combination is run.")],
    together: Annotated[
        bool, typer.Option("--together", help="Run all first values, then all second ones, not every combination.")
    ] = False,
    dataset: options.OpenDatasetOption = None,
    protocol: options.OpenProtocolOption = None,
    assignments: options.SetOption = None,
    configs: options.ModelConfigOption = None,
    seed: options.OpenSeedOption = None,
    jobs: options.JobsOption = 1,
    scheduler: options.SchedulerOption = None,
    track: options.TrackOption = False,
    tracking_uri: options.TrackingUriOption = None,
    out: options.OutOption = DEFAULT_OUT,
    as_json: options.JsonOption = False,
) -> None:
    """Run one model with several values of a setting, and show accuracy and time per epoch."""
    done = sweeping.sweep(
        model,
        _parse_over(over),
        dataset,
        protocol,
        parse_assignments(assignments or []),
        seed,
        out,
        together=together,
        configs=configs or [],
        jobs=jobs,
        scheduler=scheduler,
        track=tracking_uri or track,
    )
    if as_json:
        print_json(done.to_json())
    else:
        print_line(done.experiment.split.describe())
        print_tables([sweep_table(done)])
    logger.info(f"Saved in {done.path}.")
    if failed := [point.label for point in done.points if point.error]:
        raise UserError(f"No result for {'; '.join(failed)}. The cause is above.")


def _parse_over(assignments: list[str]) -> dict[str, list[Any]]:
    over: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, values = assignment.partition("=")
        over.setdefault(key.strip(), []).extend(parse_value(value.strip()) for value in _VALUE.findall(values))
    return over
