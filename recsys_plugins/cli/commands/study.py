"""The command `recsys study`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import OutputOptions, print_tables
from recsys_plugins.errors import UserError
from recsys_plugins.report.study_table import study_table
from recsys_plugins.workflows import studying


@options.app.command()
def study(
    file: Annotated[Path, typer.Argument(help="A YAML file with the datasets, protocol, models, trials and seeds.")],
    execution: options.ExecutionOptions,
    output: OutputOptions,
) -> None:
    """Tune and test several models on several datasets, and print one table. Repeat the command to resume."""
    results = studying.study(file, **execution)
    content, table = results.to_json(), study_table(results)
    rows = [cell.model_dump(exclude={"settings"}) for cell in results.results] + content["failed"]
    if not output.printed:
        print_tables([table])
    output.write("", [table], rows, content)
    if results.failed:
        cells = ", ".join(f"{cell.model} on {cell.dataset}" for cell in results.failed)
        raise UserError(f"No result for {cells}; the cause is above.")
