"""Open a port, or say why not."""

import socket
from dataclasses import dataclass
from ipaddress import ip_address

from recsys_plugins.console import logger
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


@dataclass(frozen=True)
class Exposure:
    """What the user has said about listening beyond this machine without a key.

    Attributes:
        open: Anyone who reaches the port may be answered.
        forwarded: The port is reached only through this machine's loopback, as a container's can be.
    """

    open: bool = False
    forwarded: bool = False

    def local_names_only(self, listener: socket.socket, safer: str) -> bool:
        """Whether a server without a key must check the host name. Refuses one that would be open unasked.

        Any web page can point a name of its own at 127.0.0.1, and would then read users' data.
        """
        if self.open:
            logger.info("Warning: whoever reaches this port can read any user's data.")
            return False
        if not (self.forwarded or ip_address(listener.getsockname()[0]).is_loopback):
            raise UserError(
                f"Whoever reaches {url_of(listener)} could read any user's data. {safer}, or add --open if that is "
                "meant. In a container whose port is published on 127.0.0.1 alone, add --forwarded."
            )
        return True


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
