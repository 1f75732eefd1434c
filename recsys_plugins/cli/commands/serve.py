"""recsys serve"""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import app
from recsys_plugins.errors import require_extra
from recsys_plugins.listening import LOOPBACK


@app.command()
def serve(
    bundle: Annotated[Path, typer.Argument(help="A folder that 'recsys export' wrote.")],
    host: Annotated[str, typer.Option(help="0.0.0.0 serves other machines too.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    api_key: Annotated[str | None, typer.Option(envvar="RECSYS_API_KEY", help="A key that clients must send.")] = None,
) -> None:
    """Serve a bundle over HTTP."""
    require_extra("serving", "fastapi", "uvicorn", "onnxruntime", "prometheus_client")
    from recsys_plugins.retrieval.bundle import Bundle
    from recsys_plugins.serving import server

    server.serve(Bundle(bundle), host, port, api_key)
