"""recsys serve"""

import os
from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import app
from recsys_plugins.cli.exposure import ForwardedOption, OpenOption
from recsys_plugins.errors import require_extra
from recsys_plugins.listening import LOOPBACK, Exposure

MAX_WORKERS = 256


@app.command()
def serve(
    bundle: Annotated[Path, typer.Argument(help="A folder that 'recsys export' wrote. A new export is picked up.")],
    host: Annotated[str, typer.Option(help="0.0.0.0 serves other machines too, and needs a key.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(help="A key that clients must send. By default, $RECSYS_API_KEY.")
    ] = None,
    unavailable: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Items never to list, one on each line. It may change.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, max=MAX_WORKERS, help="Processes, which share the arrays.")] = 1,
    is_open: OpenOption = False,
    forwarded: ForwardedOption = False,
) -> None:
    """Serve a bundle over HTTP."""
    require_extra("serving", "fastapi", "fastapi_offline", "uvicorn", "onnxruntime", "prometheus_client")
    from recsys_plugins.serving import server

    # Read here, since the option parser takes an empty variable for an unset one.
    api_key = os.environ.get("RECSYS_API_KEY") if api_key is None else api_key
    server.serve(bundle, host, port, api_key, Exposure(is_open, forwarded), unavailable, workers)
