"""The command `recsys serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import ForwardedOption, OpenOption, app
from recsys_plugins.errors import require_extra
from recsys_plugins.listening import LOOPBACK, Exposure

MAX_WORKERS = 256


@app.command()
def serve(
    bundle: Annotated[Path, typer.Argument(help="A folder that 'recsys export' wrote. A new export is picked up.")],
    host: Annotated[str, typer.Option(help="The address. 0.0.0.0 serves other machines, and needs a key.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 picks a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(help="A key that clients must send. By default, $RECSYS_API_KEY.")
    ] = None,
    unavailable: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Items never to list, one on each line. Edits are picked up.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, max=MAX_WORKERS, help="The number of server processes.")] = 1,
    is_open: OpenOption = False,
    forwarded: ForwardedOption = False,
) -> None:
    """Serve a bundle over HTTP."""
    require_extra("serving", "fastapi", "fastapi_offline", "uvicorn", "onnxruntime", "prometheus_client")
    from recsys_plugins.serving import server

    # Typer would treat an empty variable as unset, and the server would then start without a key.
    api_key = os.environ.get("RECSYS_API_KEY") if api_key is None else api_key
    server.serve(bundle, host, port, api_key, Exposure(is_open, forwarded), unavailable, workers)
