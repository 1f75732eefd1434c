"""Listen on a port."""

import gc
import socket

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from recsys_plugins.console import say
from recsys_plugins.errors import UserError
from recsys_plugins.listening import is_local, listen, url_of
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.serving.api import create_app


def serve(bundle: Bundle, host: str, port: int, api_key: str | None) -> None:
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise UserError("The API key must be one or more ASCII characters without spaces, or no header can carry it.")
    with listen(host, port) as listener:
        local, url = is_local(listener), url_of(listener)
        if not (local or api_key):
            say("Warning: whoever reaches this port can read any user's list. Set RECSYS_API_KEY to ask for a key.")
        app = create_app(bundle, api_key, local_names_only=local)
        say(f"Serving {bundle.manifest.model} on {url} (docs at {url}/docs). Stop with Ctrl+C.")
        run(app, listener)


def run(app: ASGIApp, listener: socket.socket) -> None:
    # No access log: it would hold users' ids, and take as long as the query.
    config = uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
    # The collector would otherwise stop a request now and then, to walk through everything that was loaded.
    gc.freeze()
    with threadpool_limits(1):
        uvicorn.Server(config).run([listener])
