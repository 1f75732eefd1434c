"""The command `recsys sweep`."""

import re
from typing import Annotated, Any

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import print_tables
from recsys_plugins.cli.output import print_json, print_line
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.report.tables import sweep_table
from recsys_plugins.settings import parse_value
from recsys_plugins.workflows import sweeping

# A comma inside brackets or braces belongs to one value.
_VALUE = re.compile(r"(?:\[[^\[\]]*\]|\{[^{}]*\}|[^,])+")


@options.app.command()
def sweep(
    model: options.ModelArgument,
    over: Annotated[list[str], typer.Option(metavar="KEY=A,B,C", help="Repeatable. A setting and its values to try.")],
    training: options.TrainingOptions,
    execution: options.ExecutionOptions,
    together: Annotated[
        bool, typer.Option("--together", help="Pair the values by position, instead of trying every combination.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Run one model with several values of a setting, and show accuracy and time per epoch."""
    results = sweeping.sweep(model, _parse_over(over), together=together, **training, **execution)
    if as_json:
        print_json(results.to_json())
    else:
        print_line(results.experiment.split.describe())
        print_tables([sweep_table(results)])
    logger.info(f"Saved in {results.path}.")
    if failed := [point.label for point in results.points if point.error]:
        raise UserError(f"No result for {'; '.join(failed)}. The cause is above.")


def _parse_over(assignments: list[str]) -> dict[str, list[Any]]:
    """Turn the `KEY=A,B,C` texts of --over into a list of values for each setting."""
    over: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, values = assignment.partition("=")
        over.setdefault(key.strip(), []).extend(parse_value(value.strip()) for value in _VALUE.findall(values))
    return over
