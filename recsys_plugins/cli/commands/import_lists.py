"""The command `recsys import-lists`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import LATEST, ExperimentOptions, JsonOption, app
from recsys_plugins.cli.formats import print_results
from recsys_plugins.cli.output import print_json
from recsys_plugins.settings import parse_assignments
from recsys_plugins.workflows import importing
from recsys_plugins.workflows.running import Results


@app.command()
def import_lists(
    name: Annotated[str, typer.Argument(help="The model name to show for these lists.")],
    test: Annotated[Path, typer.Option(help="The test lists: a table of user, item, and rank or score.")],
    valid: Annotated[Path | None, typer.Option(help="The validation lists, needed to tune a hybrid.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="How the tables are read, such as dataset.columns.score=NAME."),
    ] = None,
    saved: ExperimentOptions = LATEST,
    as_json: JsonOption = False,
) -> None:
    """Check and save lists that another library made, to compare and mix them like any run."""
    opened = saved.open()
    run = importing.import_lists(opened, name, test, valid, parse_assignments(assignments or []))
    if as_json:
        print_json(Results(opened, [run]).to_json())
    else:
        print_results(Results(opened, [run]))
