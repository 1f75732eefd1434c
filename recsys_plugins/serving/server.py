"""Listen on a port."""

import gc
import socket
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from recsys_plugins.console import say
from recsys_plugins.errors import UserError
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.serving.api import create_app


def serve(bundle: Bundle, host: str, port: int, api_key: str | None) -> None:
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise UserError("The API key must be one or more ASCII characters without spaces, or no header can carry it.")
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        local = ip_address(address).is_loopback
        if not (local or api_key):
            say("Warning: whoever reaches this port can read any user's list. Set RECSYS_API_KEY to ask for a key.")
        app = create_app(bundle, api_key, local_names_only=local)
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        say(f"Serving {bundle.manifest.model} on {url} (docs at {url}/docs). Stop with Ctrl+C.")
        run(app, listener)


def listen(host: str, port: int) -> socket.socket:
    # An empty host, as from an unset shell variable, would mean every interface.
    if not host:
        raise UserError("--host is empty. Give an address, or leave it out to serve this machine only.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: ASGIApp, listener: socket.socket) -> None:
    # No access log: it would hold users' ids, and take as long as the query.
    config = uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
    # The collector would otherwise stop a request now and then, to walk through everything that was loaded.
    gc.freeze()
    with threadpool_limits(1):
        uvicorn.Server(config).run([listener])
