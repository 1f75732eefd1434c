"""The server's metrics for Prometheus. No label holds text from a client, so the number of series is fixed."""

import os
from datetime import datetime
from functools import cache
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_plugins.pipeline.sources import Source
from recsys_plugins.serving.service import Service

# This environment variable names the folder in which several workers keep their counts. prometheus_client reads it
# when it is imported, so it must be set before a worker starts.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_BUCKET_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class ServerMetrics:
    """The counters and gauges that `/metrics` reports.

    Attributes:
        lists: The counter of served lists for each source, such as "history". Lists of similar items have none.
        bundle_lists: The counter of all served lists for each bundle.
        unlogged_lists: The counter of the lists that could not be written to the log.
        seconds: Returns the histogram of response times for a route and an HTTP status.
    """

    def __init__(self, service: Service) -> None:
        self._watched, self._registry = list(service.watched.values()), CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        registry: CollectorRegistry | None = self._registry
        if SHARED_FOLDER_VARIABLE in os.environ:
            # This collector adds up the counts of all workers. Registering this worker's too would report them twice.
            MultiProcessCollector(self._registry)
            registry = None
        lists = Counter("recsys_lists", "Lists served, by what they are based on.", ["source"], registry=registry)
        self.lists = {source.label: lists.labels(source.label) for source in Source}
        by_bundle = Counter("recsys_bundle_lists", "Lists served, by bundle.", ["bundle"], registry=registry)
        self.bundle_lists = {name: by_bundle.labels(name) for name in service.watched}
        self.unlogged_lists = Counter("recsys_unlogged_lists", "Lists that the log could not take.", registry=registry)
        seconds = Histogram(
            "recsys_request_seconds", "Time to answer.", ["route", "status"], registry=registry, buckets=_BUCKET_SECONDS
        )
        self.seconds = cache(seconds.labels)

    def collect(self) -> list[GaugeMetricFamily]:
        """Return the gauges that describe the served bundles. The registry calls this method for each report."""
        meaning = "1 while the newest version of this part cannot be read, so that the previous version is served."
        failed = GaugeMetricFamily("recsys_reload_failed", meaning, labels=["part"])
        for part in ("bundle", "unavailable"):
            failed.add_metric([part], any(part in watched.unreadable for watched in self._watched))
        oldest = min(datetime.fromisoformat(watched.bundle.manifest.exported).timestamp() for watched in self._watched)
        return [failed, GaugeMetricFamily("recsys_bundle_exported_seconds", "When the oldest export was made.", oldest)]

    def text(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._registry)


class RequestTimer:
    """Middleware that records each request's route, status and duration. Paths outside `routes` count as "other"."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, routes: set[str]) -> None:
        self.app, self.metrics, self.routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            route = scope["path"] if scope["path"] in self.routes else "other"
            self.metrics.seconds(route, status).observe(perf_counter() - started)
