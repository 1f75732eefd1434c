"""The routes.

They run on the event loop: a query takes less time than a hand-over to a thread would. Replies are built as plain
values and written in one call; the classes in `schemas` describe them, and a test holds the two equal.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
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
from recsys_plugins.retrieval.bundle import Bundle, Reply
from recsys_plugins.serving import schemas
from recsys_plugins.serving.docs import with_examples
from recsys_plugins.serving.guard import DOCS_FILES, KEY_HEADER, Guard, Refused
from recsys_plugins.serving.metrics import Metrics, Timed
from recsys_plugins.serving.watching import Served

_JSON = "application/json"
_PROBLEMS_SHOWN = 10
# The causes, which name files, are in the server's log: anyone can read /health.
_FAULTS = {
    "bundle": "The newest export is damaged, so the one before it is being served.",
    "unavailable": "The file of unavailable items cannot be read, so its earlier content applies.",
}


def create_app(served: Served, api_key: str | None = None, local_names_only: bool = False) -> FastAPI:
    refusals: dict[int | str, Any] = {"4XX": {"model": schemas.Refusal, "description": "The field at fault, and why."}}
    app = FastAPIOffline(title="recsys", responses=refusals, redoc_url=None, static_url=DOCS_FILES)
    metrics = Metrics(served)
    # This only gives the docs their key field. `Guard` checks the key, before the body is read.
    keyed = [Security(APIKeyHeader(name=KEY_HEADER, auto_error=False))] if api_key else []

    def counted(reply: dict[str, Any]) -> dict[str, Any]:
        metrics.lists[reply["source"]].inc()
        return reply

    def answer(bundle: Bundle, asked: schemas.RecommendRequest, *place: str | int) -> dict[str, Any]:
        arguments = vars(asked).copy()
        with _naming_the_field("body", *place):
            return counted(Reply.of(bundle.recommend(arguments.pop("user_id"), **arguments)))

    @app.get("/recommend", response_model=schemas.Reply, dependencies=keyed)
    async def recommend_to_user(asked: Annotated[schemas.UserQuery, Query()]) -> Response:
        """A known user's list, without their own items unless the model has repeats. Others get popularity."""
        with _naming_the_field("query"):
            reply = served.bundle.for_user(asked.user_id, asked.k, explain=asked.explain, **asked.rules())
        return _reply(counted(reply))

    @app.post("/recommend", response_model=schemas.Reply, dependencies=keyed)
    async def recommend(asked: schemas.RecommendRequest) -> Response:
        """A list for a history, features or a known user, with items to exclude or to choose among."""
        return _reply(answer(served.bundle, asked))

    @app.post("/recommend/batch", response_model=schemas.BatchReply, dependencies=keyed)
    async def recommend_to_many(batch: schemas.BatchRequest) -> Response:
        """One list for each request, in order."""
        bundle, results = served.bundle, []
        for place, asked in enumerate(batch.requests):
            results.append(answer(bundle, asked, "requests", place))
            await asyncio.sleep(0)  # Other clients need not wait for the whole batch.
        return _reply({"results": results})

    @app.get("/similar", response_model=schemas.Reply, dependencies=keyed)
    async def similar(asked: Annotated[schemas.ItemQuery, Query()]) -> Response:
        """The items most like this one."""
        try:
            with _naming_the_field("query"):
                return _reply(served.bundle.similar(asked.item_id, asked.k, **asked.rules()))
        except UserError as error:
            raise Refused(404, ["query", "item_id"], str(error)) from None

    @app.get("/health", response_model=schemas.Health)
    async def health() -> Response:
        """What is being served. Needs no key."""
        problems = [_FAULTS[part] for part in sorted(served.faults)]
        status = "degraded" if problems else "ok"
        return _reply({"status": status, "problems": problems, **served.bundle.manifest.summary()})

    @app.get("/metrics", response_class=Response, dependencies=keyed)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def root() -> Response:
        return RedirectResponse("docs")

    schema = app.openapi()
    app.openapi = lambda: with_examples(schema, served.bundle.pipeline.snapshot)  # type: ignore[method-assign]
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(Refused)(_refused)
    app.exception_handler(400)(_unreadable)
    app.exception_handler(405)(_wrong_method)
    app.add_middleware(Guard, api_key=api_key, local_names_only=local_names_only)
    app.add_middleware(Timed, metrics=metrics, routes=set(schema["paths"]))
    return app


@contextmanager
def _naming_the_field(*place: str | int) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise Refused(422, [*place, error.argument], str(error)) from None


def _reply(content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type=_JSON)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own reply repeats the input, and fails on NaN or on text that is not Unicode."""
    problems = [
        {
            "loc": problem["loc"],
            "msg": f"Send JSON, with the header 'Content-Type: {_JSON}'"
            if isinstance(problem.get("input"), bytes)
            else problem["msg"].removeprefix("Value error, "),
        }
        for problem in error.errors()[:_PROBLEMS_SHOWN]
    ]
    return Response(json.dumps({"detail": problems}), 422, media_type=_JSON)


async def _refused(request: Request, error: Refused) -> Response:
    return error.response()


async def _unreadable(request: Request, error: HTTPException) -> Response:
    return Refused(400, ["body"], "The body is not JSON in UTF-8, or is nested too deeply.").response()


async def _wrong_method(request: Request, error: HTTPException) -> Response:
    """Starlette names the methods of only the first route with this path."""
    routes = [route for route in request.app.routes if route.path == request.scope["path"]]
    allowed = ", ".join(sorted({method for route in routes for method in getattr(route, "methods", ())})) or "GET"
    response = Refused(405, ["method"], f"This path takes {allowed}.").response()
    response.headers["Allow"] = allowed
    return response
