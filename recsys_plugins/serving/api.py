"""The routes of the HTTP API.

They run on the event loop, because making a list takes less time than handing the request to a thread would. For speed,
replies are built as plain dictionaries. The classes in `schemas` only describe them, and a test checks that both agree.
"""

import asyncio
import json
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.security import APIKeyHeader
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.requests import RequestError
from recsys_plugins.retrieval.bundle import Bundle, ReplyDict
from recsys_plugins.serving import schemas
from recsys_plugins.serving.docs import with_examples
from recsys_plugins.serving.guard import DOCS_FILES, KEY_HEADER, Guard, Refused
from recsys_plugins.serving.metrics import RequestTimer, ServerMetrics
from recsys_plugins.serving.watching import WatchedBundle

_JSON = "application/json"
_ERRORS_SHOWN = 10
# Anyone can read /health, so these messages name no files. The exact cause is in the server's log.
_RELOAD_PROBLEMS = {
    "bundle": "The newest export is damaged, so the one before it is being served.",
    "unavailable": "The file of unavailable items cannot be read, so its earlier content applies.",
}


def create_app(watched: WatchedBundle, api_key: str | None = None, local_names_only: bool = False) -> FastAPI:
    """Build the application that serves a bundle.

    Args:
        watched: The bundle to serve.
        api_key: The key that clients must send, or None if they need none.
        local_names_only: Whether a server without a key refuses requests that are not addressed to localhost.
    """
    refusals: dict[int | str, Any] = {"4XX": {"model": schemas.Refusal, "description": "The field at fault, and why."}}
    app = FastAPIOffline(title="recsys", responses=refusals, redoc_url=None, static_url=DOCS_FILES)
    app.exception_handlers |= {RequestValidationError: _on_invalid_fields, Refused: _on_refusal}
    app.exception_handlers |= {400: _on_unreadable_body, 405: _on_wrong_method}
    metrics = ServerMetrics(watched)
    # This only adds a field for the key to the docs. `Guard` checks the key, before the body is read.
    needs_key = [Security(APIKeyHeader(name=KEY_HEADER, auto_error=False))] if api_key else []

    def list_for(bundle: Bundle, request: Any, *location: str | int) -> ReplyDict:
        """Answer one request. `location` says where its fields are in the HTTP request, for error messages."""
        arguments = vars(request).copy()
        try:
            reply = ReplyDict.of(bundle.recommend(arguments.pop("user_id"), **arguments))
        except RequestError as error:
            raise Refused(422, [*location, error.argument], str(error)) from None
        metrics.lists[reply["source"]].inc()
        return reply

    @app.get("/recommend", response_model=schemas.Reply, dependencies=needs_key)
    async def recommend_to_user(query: Annotated[schemas.UserQuery, Query()]) -> Response:
        """Recommend items to a known user. Items that the user already has are left out, unless repeats are allowed."""
        return _json_response(list_for(watched.bundle, query, "query"))

    @app.post("/recommend", response_model=schemas.Reply, dependencies=needs_key)
    async def recommend(request: schemas.RecommendRequest) -> Response:
        """Recommend items for a history, for features, for a known user, or for several of these together."""
        return _json_response(list_for(watched.bundle, request, "body"))

    @app.post("/recommend/batch", response_model=schemas.BatchReply, dependencies=needs_key)
    async def recommend_to_many(batch: schemas.BatchRequest) -> Response:
        """Answer several requests at once. The lists are in the order of the requests."""
        bundle, results = watched.bundle, []
        for position, request in enumerate(batch.requests):
            results.append(list_for(bundle, request, "body", "requests", position))
            await asyncio.sleep(0)  # Other clients need not wait for the whole batch.
        return _json_response({"results": results})

    @app.get("/similar", response_model=schemas.Reply, dependencies=needs_key)
    async def similar(query: Annotated[schemas.ItemQuery, Query()]) -> Response:
        """Find the items that are most similar to one item."""
        try:
            return _json_response(watched.bundle.similar(**vars(query)))
        except RequestError as error:
            raise Refused(422, ["query", error.argument], str(error)) from None
        except UserError as error:
            raise Refused(404, ["query", "item_id"], str(error)) from None

    @app.get("/health", response_model=schemas.Health)
    async def health() -> Response:
        """Describe the bundle that is being served. This route needs no key."""
        problems = [_RELOAD_PROBLEMS[part] for part in sorted(watched.unreadable)]
        status = "degraded" if problems else "ok"
        return _json_response({"status": status, "problems": problems, **watched.bundle.manifest.summary()})

    @app.get("/metrics", response_class=Response, dependencies=needs_key)
    async def prometheus_metrics() -> Response:
        """Report the server's metrics in Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def root() -> Response:
        return RedirectResponse("docs")

    schema = app.openapi()
    app.openapi = lambda: with_examples(schema, watched.bundle.pipeline.snapshot)  # type: ignore[method-assign]
    app.add_middleware(Guard, api_key=api_key, local_names_only=local_names_only)
    app.add_middleware(RequestTimer, metrics=metrics, routes=set(schema["paths"]))
    return app


def _json_response(content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type=_JSON)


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
