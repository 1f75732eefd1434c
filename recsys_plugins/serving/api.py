"""The routes of the HTTP API.

An ordinary list is made on the event loop, because that takes less time than handing it to a thread would. For speed,
replies are built as plain dictionaries. The classes in `schemas` only describe them, and a test checks that both agree.
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.security import APIKeyHeader
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from threadpoolctl import threadpool_limits

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.requests import RequestError
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.serving import docs, schemas
from recsys_plugins.serving.guard import BODY_SECONDS, DOCS_FILES, KEY_HEADER, Guard, Refused
from recsys_plugins.serving.list_log import ListLog, LoggedList
from recsys_plugins.serving.metrics import RequestTimer, ServerMetrics
from recsys_plugins.serving.service import ServedList, Service
from recsys_plugins.serving.traffic import TrafficSplit
from recsys_plugins.serving.watching import WatchedBundle
from recsys_plugins.settings import as_list

_JSON = "application/json"
_ERRORS_SHOWN = 10
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The API key is missing or wrong.",
    403: "The server has no API key, and the request is not addressed to localhost.",
    404: "The bundle lacks the item, or its model knows no similar items.",
    408: f"The body did not arrive within {BODY_SECONDS} seconds.",
    413: f"The body has more than {schemas.MAX_BODY_BYTES:,} bytes.",
    422: "A field is unknown, or its value is invalid.",
}

# A request that exceeds one of these sizes may take long, and is answered in a thread.
_QUICK_K = 100
_QUICK_IDS = 1000
_QUICK_WHERE_VALUES = 50
_SLOW_REQUESTS_AT_ONCE = 4


def create_app(
    *bundles: WatchedBundle,
    split: TrafficSplit | None = None,
    log: ListLog | None = None,
    api_key: str | None = None,
    local_names_only: bool = False,
) -> FastAPI:
    """Build the application that serves one or more bundles.

    Args:
        *bundles: The bundles to serve. Without a split, the first one answers the requests that name no bundle.
        split: Assigns users to bundles for an A/B test.
        log: Where served lists are recorded, if anywhere.
        api_key: The key that clients must send, or None if they need none.
        local_names_only: Whether a server without a key refuses requests that are not addressed to localhost.
    """
    app = FastAPIOffline(title="recsys", version=version("recsys-plugins"), redoc_url=None, static_url=DOCS_FILES)
    app.exception_handlers |= {RequestValidationError: _on_invalid_fields, Refused: _on_refusal}
    app.exception_handlers |= {400: _on_unreadable_body, 405: _on_wrong_method}
    service = Service(bundles, split, log)
    metrics = ServerMetrics(service)
    # OpenMP's limit on threads applies only to the thread that sets it.
    threads = ThreadPoolExecutor(_SLOW_REQUESTS_AT_ONCE, initializer=threadpool_limits, initargs=(1, "openmp"))

    def guarded(*statuses: int) -> dict[str, Any]:
        """Return the arguments of a route that needs the key, and that may also refuse with these statuses."""
        responses = {s: {"model": schemas.Refusal, "description": _REFUSALS[s]} for s in sorted([401, 403, *statuses])}
        # This only adds a field for the key to the docs. `Guard` checks the key, before the body is read.
        key_field = [Security(APIKeyHeader(name=KEY_HEADER, auto_error=False))] if api_key else []
        return {"responses": responses, "dependencies": key_field}

    async def list_for(current: dict[str, Bundle], request: Any, *location: str | int) -> ServedList:
        """Answer one request. `location` says where its fields are in the HTTP request, for error messages."""
        fields = vars(request)
        try:
            if _may_be_slow(fields):
                return await asyncio.wrap_future(threads.submit(service.answer, current, fields))
            return service.answer(current, fields)
        except RequestError as error:
            raise Refused(422, [*location, error.argument], str(error)) from None

    def record(lists: list[LoggedList]) -> None:
        """Count and log lists that are about to be sent."""
        for logged in lists:
            metrics.bundle_lists[logged["bundle"]].inc()
            if logged["similar_to"] is None:
                metrics.lists[logged["source"]].inc()
        if log and lists and not log.append(lists):
            metrics.unlogged_lists.inc(len(lists))

    async def reply_to(request: Any, location: str) -> Response:
        served = await list_for(service.current_bundles(), request, location)
        record([served.logged])
        return _json_response(served.reply)

    @app.get("/recommend", response_model=schemas.Reply, **guarded(422))
    async def recommend_to_user(query: Annotated[schemas.UserQuery, Query()]) -> Response:
        """Recommend items to a known user. Items that the user already has are left out, unless repeats are allowed."""
        return await reply_to(query, "query")

    @app.post("/recommend", response_model=schemas.Reply, **guarded(400, 408, 413, 422))
    async def recommend(request: schemas.RecommendRequest) -> Response:
        """Recommend items for a history, for features, for a known user, or for several of these together."""
        return await reply_to(request, "body")

    @app.post("/recommend/batch", response_model=schemas.BatchReply, **guarded(400, 408, 413, 422))
    async def recommend_to_many(batch: schemas.BatchRequest) -> Response:
        """Answer several requests at once. The lists are in the order of the requests."""
        current, replies, lists = service.current_bundles(), [], []
        # Other clients are served between the lists. Each is encoded here too, since encoding all at once takes long.
        for position, request in enumerate(batch.requests):
            served = await list_for(current, request, "body", "requests", position)
            replies.append(_encode(served.reply))
            lists.append(served.logged)
            await asyncio.sleep(0)
        record(lists)
        return Response(b'{"results":[%b]}' % b",".join(replies), media_type=_JSON)

    @app.get("/similar", response_model=schemas.Reply, **guarded(404, 422))
    async def similar(query: Annotated[schemas.ItemQuery, Query()]) -> Response:
        """Find the items that are most similar to one item."""
        try:
            return await reply_to(query, "query")
        except UserError as error:
            raise Refused(404, ["query", "item_id"], str(error)) from None

    @app.get("/health", response_model=schemas.Health)
    async def health() -> Response:
        """Describe the bundles that are being served. This route needs no key."""
        return _json_response(service.health())

    @app.get("/metrics", response_class=Response, **guarded())
    async def prometheus_metrics() -> Response:
        """Report the server's metrics in Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def root() -> Response:
        return RedirectResponse("docs")

    schema = app.openapi()
    app.openapi = lambda: docs.for_bundles(schema, service.current_bundles())  # type: ignore[method-assign]
    app.add_middleware(Guard, api_key=api_key, local_names_only=local_names_only)
    app.add_middleware(RequestTimer, metrics=metrics, routes=set(schema["paths"]))
    return app


def _may_be_slow(fields: dict[str, Any]) -> bool:
    """Return whether a request could hold up other clients if it were answered on the event loop.

    Explanations and `max_per` may ask the model again for each item of the history or of the list.
    """
    if fields.get("explain") or fields["max_per"] or fields["k"] > _QUICK_K:
        return True
    if fields["where"] and sum(len(as_list(values)) for values in fields["where"].values()) > _QUICK_WHERE_VALUES:
        return True
    return len(fields.get("history", ())) + len(fields["exclude"]) + len(fields["candidates"] or ()) > _QUICK_IDS


def _encode(content: Any) -> bytes:
    return to_json(content, inf_nan_mode="null")


def _json_response(content: Any) -> Response:
    return Response(_encode(content), media_type=_JSON)


async def _on_invalid_fields(request: Request, error: RequestValidationError) -> Response:
    """Name the invalid fields. FastAPI's default reply repeats the input, and so fails on NaN or invalid Unicode."""
    problems = [
        {
            "loc": problem["loc"],
            "msg": f"Send JSON, with the header 'Content-Type: {_JSON}'"
            if isinstance(problem.get("input"), bytes)
            else problem["msg"].removeprefix("Value error, "),
        }
        for problem in error.errors()[:_ERRORS_SHOWN]
    ]
    return Response(json.dumps({"detail": problems}), 422, media_type=_JSON)


async def _on_refusal(request: Request, error: Refused) -> Response:
    return error.response()


async def _on_unreadable_body(request: Request, error: HTTPException) -> Response:
    return Refused(400, ["body"], "The body is not JSON in UTF-8, or is nested too deeply.").response()


async def _on_wrong_method(request: Request, error: HTTPException) -> Response:
    """Name all methods of the path. Starlette's default reply names only those of the path's first route."""
    routes = [route for route in request.app.routes if route.path == request.scope["path"]]
    allowed = ", ".join(sorted({method for route in routes for method in getattr(route, "methods", ())})) or "GET"
    return Refused(405, ["method"], f"This path takes {allowed}.", {"Allow": allowed}).response()
