"""The command `recsys run`."""

from typing import Annotated

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import print_results, print_tables
from recsys_plugins.cli.output import print_json
from recsys_plugins.errors import UserError
from recsys_plugins.report.tables import seeds_table
from recsys_plugins.workflows import running


@options.app.command()
def run(
    models: Annotated[list[str], typer.Argument(help="Model names, or path/to/file.py:Class.")],
    training: options.TrainingOptions,
    execution: options.ExecutionOptions,
    seeds: Annotated[int, typer.Option(help="Train with this many seeds, and show how the results vary.")] = 1,
    as_json: options.JsonOption = False,
) -> None:
    """Train, evaluate and save models, and print the table."""
    results = running.run(models, seeds=seeds, **training, **execution)
    if as_json:
        print_json(results.to_json())
    elif results.runs:
        print_results(results)
        print_tables([seeds_table(results.runs, results.experiment.split.protocol.lead_metric)])
    if results.failed:
        raise UserError(f"No result for {', '.join(results.failed)}; the cause is above.")
