"""The command `recsys auto`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.automatic import running
from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import print_results, print_tables
from recsys_plugins.cli.output import print_json, print_line
from recsys_plugins.data.loading import DEFAULT_DATASET
from recsys_plugins.settings import DEFAULT_SEED, parse_assignments
from recsys_plugins.store.experiment import DEFAULT_OUT


@options.app.command()
def auto(
    dataset: options.DatasetOption = DEFAULT_DATASET,
    minutes: Annotated[float, typer.Option(help="The time limit, including the export.")] = running.DEFAULT_MINUTES,
    to: Annotated[Path, typer.Option(help="The folder to write the bundle to.")] = running.DEFAULT_BUNDLE,
    protocol: Annotated[
        str | None, typer.Option(help="A protocol's name or file. By default, the one most like live use.")
    ] = None,
    assignments: options.SetOption = None,
    seed: options.SeedOption = DEFAULT_SEED,
    out: options.OutOption = DEFAULT_OUT,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Find the best model for a dataset within a time limit, and export it."""
    outcome = running.auto(dataset, minutes, to, protocol, parse_assignments(assignments or []), seed, out, force)
    if as_json:
        return print_json(outcome.to_json())
    print_results(outcome.results)
    if outcome.commands:
        print_line("", "To repeat this result without a time limit, run these commands in an empty folder:")
        print_line(*(f"  {command}" for command in outcome.commands))
    print_tables(outcome.conclusions.tables())
    print_line("", *outcome.summary())
