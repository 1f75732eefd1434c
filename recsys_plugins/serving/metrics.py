"""Counters for Prometheus. No label holds a client's text, so their number cannot grow."""

from functools import cache
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_plugins.pipeline.sources import Source

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        lists = Counter("recsys_lists", "Lists served, by what they rest on.", ["source"], registry=registry)
        self.lists = {source.label: lists.labels(source.label) for source in Source}
        seconds = Histogram(
            "recsys_request_seconds", "Time to answer.", ["route", "status"], registry=registry, buckets=_BUCKETS
        )
        self.seconds = cache(seconds.labels)


class Timed:
    """Records each request's route, status and duration."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: set[str]) -> None:
        self.app, self.metrics, self.routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noting_status)
        finally:
            route = scope["path"] if scope["path"] in self.routes else "other"
            self.metrics.seconds(route, status).observe(perf_counter() - started)
