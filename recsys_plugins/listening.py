"""Open a port, or say why not."""

import socket
from ipaddress import ip_address

from recsys_plugins.errors import UserError

LOOPBACK = "127.0.0.1"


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


def is_local(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
