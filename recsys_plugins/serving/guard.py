"""The checks that a request must pass before its body is parsed."""

import asyncio
from hmac import compare_digest
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_plugins.errors import UserError
from recsys_plugins.nesting import MAX_NESTING, require_shallow_json
from recsys_plugins.serving.schemas import MAX_BODY_BYTES, MAX_FIELDS_IN_URL

KEY_HEADER = "X-API-Key"
DOCS_FILES = "/docs-files"
BODY_SECONDS = 15
_PUBLIC_PATHS = {"/", "/health", "/docs", "/openapi.json"}


class Refused(HTTPException):
    """An error that answers a request with a 4xx status.

    Args:
        status: The HTTP status.
        field: The location of the mistake in the request, such as `["body", "k"]`.
        reason: A sentence for the client.
        headers: Any HTTP headers that the status calls for.
    """

    def __init__(self, status: int, field: list[str | int], reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(status, reason, headers)
        self.field = field

    def response(self) -> JSONResponse:
        """Return the HTTP response, in the form that `schemas.Refusal` describes."""
        return JSONResponse({"detail": [{"loc": self.field, "msg": self.detail}]}, self.status_code, self.headers)


class Guard:
    """Middleware that checks the API key, the host name, the request's size, and the time that it takes to arrive."""

    def __init__(self, app: ASGIApp, api_key: str | None, local_names_only: bool) -> None:
        self.app, self.api_key, self.local_names_only = app, api_key, local_names_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._refusal(scope) if scope["type"] == "http" else None
        await (refused.response() if refused else self.app)(scope, _with_body_limits(receive), send)

    def _refusal(self, scope: Scope) -> Refused | None:
        """Return the error for a request whose key, host name or URL is not accepted, or None if it may go on."""
        path, headers = scope["path"], Headers(scope=scope)
        if path in _PUBLIC_PATHS or path.startswith(f"{DOCS_FILES}/"):
            return None
        if self.api_key is not None:
            scheme, _, token = headers.get("Authorization", "").partition(" ")
            given = headers.get(KEY_HEADER, token if scheme.lower() == "bearer" else "")
            if not compare_digest(given.encode("latin-1"), self.api_key.encode()):
                return Refused(
                    401, ["header", KEY_HEADER], "The API key is missing or wrong.", {"WWW-Authenticate": "Bearer"}
                )
        elif self.local_names_only and not _is_local_name(headers.get("Host", "localhost")):
            reason = "Without an API key, this server answers only to localhost. Start it with RECSYS_API_KEY set."
            return Refused(403, ["header", "Host"], reason)
        # The time that FastAPI takes to read a URL grows with the square of the number of its fields.
        if scope["query_string"].count(b"&") >= MAX_FIELDS_IN_URL:
            return Refused(422, ["query"], f"The URL has more than {MAX_FIELDS_IN_URL:,} fields. Use POST.")
        return None


def _is_local_name(host: str) -> bool:
    """Return whether a Host header, with or without a port, is localhost or a loopback address."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return name.lower() in ("127.0.0.1", "localhost") or ip_address(name).is_loopback
    except ValueError:
        return False


def _with_body_limits(receive: Receive) -> Receive:
    """Wrap `receive` so that it refuses a body that is too large, is nested too deeply or arrives too slowly.

    The bytes are counted as they arrive, because a client need not state the body's length.
    """
    body, complete, deadline = bytearray(), False, asyncio.get_running_loop().time() + BODY_SECONDS

    async def receive_within_limits() -> Message:
        nonlocal complete
        if complete:  # After the body, a route only waits to hear of a disconnection, which has no deadline.
            return await receive()
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except (TimeoutError, asyncio.CancelledError):  # The wait is cancelled when the server shuts down.
            reason = f"The body must arrive within {BODY_SECONDS} seconds."
            raise Refused(408, ["body"], reason, {"Connection": "close"}) from None
        complete = not message.get("more_body")
        body.extend(message.get("body", b""))
        if len(body) > MAX_BODY_BYTES:
            raise Refused(413, ["body"], f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less at once.")
        if complete and body.count(b"[") + body.count(b"{") > MAX_NESTING:
            try:
                require_shallow_json([bytes(body)], "The body")
            except UserError as error:
                raise Refused(400, ["body"], str(error)) from None
        return message

    return receive_within_limits
