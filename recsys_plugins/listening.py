"""Open the port of the server or the demo, and check that it does not expose users' data by accident."""

import socket
from dataclasses import dataclass
from ipaddress import ip_address

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    """Return a socket that listens on this address. Port 0 picks a free port. Raise `UserError` if that fails."""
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
    """The flags that let a server without an API key listen on an address other than loopback.

    Attributes:
        open: The flag `--open`. Anyone who reaches the port may be answered.
        forwarded: The flag `--forwarded`. The server runs in a container whose port is published only on the host's
            loopback address.
    """

    open: bool = False
    forwarded: bool = False

    def local_names_only(self, listener: socket.socket, safer_choice: str) -> bool:
        """Decide whether a server without a key must refuse requests that are not addressed to localhost.

        Listening on loopback is not enough: any web page can make its domain resolve to 127.0.0.1 (DNS rebinding), and
        could then read users' data.

        Args:
            listener: The server's socket.
            safer_choice: What the error message advises first, such as "Set RECSYS_API_KEY to ask for a key".

        Returns:
            True, unless the user gave `--open`.

        Raises:
            UserError: Other machines can reach the socket, and the user gave neither flag.
        """
        if self.open:
            logger.info("Warning: whoever reaches this port can read any user's data.")
            return False
        if not (self.forwarded or ip_address(listener.getsockname()[0]).is_loopback):
            raise UserError(
                f"Whoever reaches {url_of(listener)} could read any user's data. {safer_choice}, or add --open if "
                "that is meant. In a container whose port is published on 127.0.0.1 alone, add --forwarded."
            )
        return True


def url_of(listener: socket.socket) -> str:
    """Return the http:// address at which a socket listens."""
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
