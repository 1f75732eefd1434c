"""The command `recsys ab-test`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import JsonOption, app
from recsys_plugins.cli.formats import print_tables
from recsys_plugins.cli.output import print_json, print_line
from recsys_plugins.console import logger
from recsys_plugins.settings import parse_assignments

_SET_HELP = "Repeatable. KEY is dataset.<key>, or protocol.target_events to count only some kinds of event."


@app.command("ab-test")
def ab_test(
    log: Annotated[Path, typer.Option(metavar="DIR", help="The folder that 'recsys serve --log' wrote.")],
    dataset: Annotated[str, typer.Option(help="The events that followed the lists, with their dates and times.")],
    assignments: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what users did after they got a list, and whether the arms of 'recsys serve --split' differ."""
    from recsys_plugins.ab_testing import analysis, tables

    result = analysis.ab_test(log, dataset, parse_assignments(assignments or []))
    if as_json:
        print_json(result.to_json())
    else:
        print_line(*result.notes)
        print_tables(tables.ab_test_tables(result))
        print_line("", result.verdict)
    for warning in result.warnings:
        logger.warning(f"Warning: {warning}")
