"""What a request has to pass before its body is parsed."""

import asyncio
from hmac import compare_digest
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_plugins.serving.schemas import MAX_BODY_BYTES

KEY_HEADER = "X-API-Key"
DOCS_FILES = "/docs-files"
BODY_SECONDS = 15
_OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}


class Refused(HTTPException):
    """A 4xx that names the field at fault."""

    def __init__(self, status: int, field: list[str | int], reason: str) -> None:
        super().__init__(status, reason, _HEADERS.get(status))
        self.field = field

    def response(self) -> JSONResponse:
        return JSONResponse({"detail": [{"loc": self.field, "msg": self.detail}]}, self.status_code, self.headers)


class Guard:
    """Checks the API key, the host name and the size and pace of the body."""

    def __init__(self, app: ASGIApp, api_key: str | None, local_names_only: bool) -> None:
        self.app, self.api_key, self.local_names_only = app, api_key, local_names_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and not _is_open(scope["path"])
        refused = self._refusal(Headers(scope=scope)) if guarded else None
        await (refused.response() if refused else self.app)(scope, _limited(receive), send)

    def _refusal(self, headers: Headers) -> Refused | None:
        if self.api_key is not None:
            scheme, _, token = headers.get("Authorization", "").partition(" ")
            given = headers.get(KEY_HEADER, token if scheme.lower() == "bearer" else "")
            if not compare_digest(given.encode("latin-1"), self.api_key.encode()):
                return Refused(401, ["header", KEY_HEADER], "The API key is missing or wrong.")
        elif self.local_names_only and not _names_this_machine(headers.get("Host", "localhost")):
            reason = "Without an API key, this server answers only to localhost. Start it with RECSYS_API_KEY set."
            return Refused(403, ["header", "Host"], reason)
        return None


def _is_open(path: str) -> bool:
    return path in _OPEN_PATHS or path.startswith(f"{DOCS_FILES}/")


def _names_this_machine(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return name.lower() in ("127.0.0.1", "localhost") or ip_address(name).is_loopback
    except ValueError:
        return False


def _limited(receive: Receive) -> Receive:
    """Counts the bytes as they come, since a body need not state its length, and gives them a deadline."""
    received, complete, deadline = 0, False, asyncio.get_running_loop().time() + BODY_SECONDS

    async def counting() -> Message:
        nonlocal received, complete
        if complete:  # from here on, a route can only be waiting to hear of a disconnection
            return await receive()
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except (TimeoutError, asyncio.CancelledError):  # the latter when the server is shutting down
            raise Refused(408, ["body"], f"The body must arrive within {BODY_SECONDS} seconds.") from None
        complete = not message.get("more_body")
        received += len(message.get("body", b""))
        if received > MAX_BODY_BYTES:
            raise Refused(413, ["body"], f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less at once.")
        return message

    return counting
