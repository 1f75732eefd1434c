"""Counters for Prometheus. No label holds a client's text, so their number cannot grow."""

import os
from datetime import datetime
from functools import cache
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_plugins.pipeline.sources import Source
from recsys_plugins.serving.watching import WatchedBundle

# Where workers keep their counts. The library reads it when it is imported.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    def __init__(self, watched: WatchedBundle) -> None:
        self._watched, self._registry = watched, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        registry: CollectorRegistry | None = self._registry
        if SHARED_FOLDER in os.environ:
            MultiProcessCollector(self._registry)  # adds up all workers' counts, this one's included
            registry = None
        lists = Counter("recsys_lists", "Lists served, by what they rest on.", ["source"], registry=registry)
        self.lists = {source.label: lists.labels(source.label) for source in Source}
        seconds = Histogram(
            "recsys_request_seconds", "Time to answer.", ["route", "status"], registry=registry, buckets=_BUCKETS
        )
        self.seconds = cache(seconds.labels)

    def collect(self) -> list[GaugeMetricFamily]:
        meaning = "1 while the newest form of this part cannot be read, and the one before it is used."
        failed = GaugeMetricFamily("recsys_reload_failed", meaning, labels=["part"])
        for part in ("bundle", "unavailable"):
            failed.add_metric([part], part in self._watched.faults)
        exported = datetime.fromisoformat(self._watched.bundle.manifest.exported).timestamp()
        return [failed, GaugeMetricFamily("recsys_bundle_exported_seconds", "When it was exported.", exported)]

    def text(self) -> bytes:
        return generate_latest(self._registry)


class RequestTimer:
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
