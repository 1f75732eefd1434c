"""The command `recsys serve`."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import ForwardedOption, OpenOption, app
from recsys_plugins.errors import UserError, require_extra
from recsys_plugins.listening import LOOPBACK, Exposure

MAX_WORKERS = 256

_BUNDLES_HELP = "Folders that 'recsys export' wrote, each named after its folder by default. New exports are picked up."
_SPLIT_HELP = "For an A/B test: assign each user to one bundle, such as current=0.5,new=0.5."
_LOG_HELP = "Record every served list in this folder, for 'recsys ab-test'. The log holds personal data."


@app.command()
def serve(
    bundles: Annotated[list[str], typer.Argument(metavar="[NAME=]BUNDLE...", help=_BUNDLES_HELP)],
    host: Annotated[str, typer.Option(help="The address. 0.0.0.0 serves other machines, and needs a key.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 picks a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(help="A key that clients must send. By default, $RECSYS_API_KEY.")
    ] = None,
    unavailable: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Items never to list, one on each line. Edits are picked up.")
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME=SHARE,...", help=_SPLIT_HELP)] = None,
    log: Annotated[Path | None, typer.Option(metavar="DIR", help=_LOG_HELP)] = None,
    workers: Annotated[int, typer.Option(min=1, max=MAX_WORKERS, help="The number of server processes.")] = 1,
    is_open: OpenOption = False,
    forwarded: ForwardedOption = False,
) -> None:
    """Serve one or more bundles over HTTP."""
    require_extra("serving", "fastapi", "fastapi_offline", "uvicorn", "onnxruntime", "prometheus_client")
    from recsys_plugins.serving import server
    from recsys_plugins.serving.traffic import TrafficSplit

    # Typer would treat an empty variable as unset, and the server would then start without a key.
    api_key = os.environ.get("RECSYS_API_KEY") if api_key is None else api_key
    traffic = None if split is None else TrafficSplit.parse(split)
    options = server.ServerOptions(_folders_by_name(bundles), traffic, log, unavailable, api_key, workers)
    server.serve(options, host, port, Exposure(is_open, forwarded))


def _folders_by_name(arguments: list[str]) -> dict[str, Path]:
    """Read arguments of the form FOLDER or NAME=FOLDER. A folder that exists may have "=" in its path."""
    folders: dict[str, Path] = {}
    for argument in arguments:
        if (named := re.fullmatch(r"([^=/]+)=(.+)", argument)) and not Path(argument).exists():
            # A shell does not always expand a ~ that follows "=".
            name, folder = named[1], Path(named[2]).expanduser()
        else:
            # Links are not resolved, so that a link called "current" keeps its name when it is pointed elsewhere.
            name, folder = Path(os.path.normpath(Path(argument).absolute())).name, Path(argument)
        if name in folders:
            raise UserError(f"Two bundles have the name '{name}'. Give each a different one, as in NAME={folder}.")
        folders[name] = folder
    return folders
