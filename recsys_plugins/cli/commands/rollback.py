"""The command `recsys rollback`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import JsonOption, app
from recsys_plugins.cli.output import print_json, print_line
from recsys_plugins.console import logger
from recsys_plugins.retrieval import manifest as manifests


@app.command()
def rollback(
    bundle: Annotated[Path, typer.Argument(help="The folder that 'recsys export' wrote.")],
    as_json: JsonOption = False,
) -> None:
    """Bring back the bundle that the last export replaced. A running server switches to it."""
    manifest = manifests.rollback(bundle)
    if as_json:
        print_json({"bundle": str(bundle.resolve()), **manifest.summary()})
    else:
        print_line(f"{bundle} now holds {manifest.model}, exported {manifest.exported}.", manifest.describe_data())
    logger.info("The two bundles have changed places, so the same command undoes this.")
