"""Run the HTTP API on a port, in one process or in several worker processes."""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.protocols.http.auto import AutoHTTPProtocol
from uvicorn.supervisors import Multiprocess

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.listening import Exposure, listen, url_of
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.list_log import ListLog
from recsys_plugins.serving.metrics import SHARED_FOLDER_VARIABLE
from recsys_plugins.serving.traffic import TrafficSplit
from recsys_plugins.serving.watching import WatchedBundle, freeze_live_objects

SHUTDOWN_SECONDS = 5
SILENCE_SECONDS = 60
# A worker that ignores the supervisor for this long is replaced. Uvicorn's 5 seconds may not suffice for the imports.
_UNRESPONSIVE_SECONDS = 30
# Workers count their metrics in memory-mapped files. On a full disk, writing to such a file kills the process.
_MEMORY_FOLDER = "/dev/shm"
# While a thread works on a slow request, the event loop waits this long for its turn, many times in each request.
_THREAD_SWITCH_SECONDS = 0.0005


@dataclass(frozen=True)
class ServerOptions:
    """What a server serves, and to whom. Each worker process builds its application from these.

    Attributes:
        bundles: The folder of each bundle, by name. A new export to it is picked up while the server runs.
        split: Assigns users to bundles for an A/B test.
        log: The folder in which served lists are recorded, if any.
        unavailable: A file with the ids of items that no list may hold. It is read again whenever it changes.
        api_key: The key that clients must send, or None if they need none.
        workers: The number of processes that answer requests.
    """

    bundles: dict[str, Path]
    split: TrafficSplit | None = None
    log: Path | None = None
    unavailable: Path | None = None
    api_key: str | None = None
    workers: int = 1

    def load(self) -> tuple[list[WatchedBundle], ListLog | None]:
        """Load the bundles and open the log. Raise a `UserError` if one of them cannot be used."""
        for name in self.split.shares if self.split else ():
            if name not in self.bundles:
                raise UserError(f"--split: {unknown('bundle', name, self.bundles)} Name a bundle as NAME=FOLDER.")
        mapped = self.workers > 1
        watched = [WatchedBundle(path, self.unavailable, mapped, name) for name, path in self.bundles.items()]
        return watched, ListLog(self.log) if self.log else None


def serve(options: ServerOptions, host: str, port: int, exposure: Exposure) -> None:
    """Serve bundles over HTTP until the process is told to stop. This is the command `recsys serve`.

    Args:
        options: What to serve, and to whom.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        exposure: Whether a server without a key may listen on an address that other machines can reach.
    """
    if exposure.open and not options.api_key:
        options = replace(options, api_key=None)
    api_key = options.api_key
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise UserError(
            "The API key must be one or more ASCII characters without spaces, or no header can carry it. "
            "To serve without one, unset RECSYS_API_KEY."
        )
    bundles, log = options.load()
    with listen(host, port) as listener:
        local_names_only = not api_key and exposure.local_names_only(listener, "Set RECSYS_API_KEY to ask for a key")
        url, models = url_of(listener), ", ".join(f"{b.bundle.manifest.model} as '{b.name}'" for b in bundles)
        logger.info(f"Serving {models} on {url} (docs at {url}/docs). Stop with Ctrl+C.")
        if options.split and not log:
            logger.warning("Without --log DIR, nothing is recorded for 'recsys ab-test'.")
        if options.workers == 1:
            return run(_start_app(options, local_names_only, bundles, log), listener)
        # Each worker loads the bundles itself. They were loaded here only to report a mistake before any worker starts.
        del bundles
        start_worker = partial(_start_worker, options, local_names_only)
        memory = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
        with TemporaryDirectory(prefix="recsys-metrics-", dir=memory) as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            _Supervisor(_uvicorn_config(start_worker, options.workers), [listener]).run()


def _start_app(
    options: ServerOptions, local_names_only: bool, bundles: list[WatchedBundle], log: ListLog | None
) -> ASGIApp:
    """Start to watch the bundles for changes, and return the application that serves them."""
    for watched in bundles:
        watched.watch()
    return create_app(
        *bundles, split=options.split, log=log, api_key=options.api_key, local_names_only=local_names_only
    )


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve an application on an open socket, in this process, until the process is told to stop."""
    uvicorn.Server(_uvicorn_config(partial(_tune_process, app), workers=1)).run([listener])


def _uvicorn_config(make_app: Any, workers: int) -> uvicorn.Config:
    """Return uvicorn's settings. Each process that serves calls `make_app` once to get its application."""
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=workers,
        http=_ClosesWhenSilent,
        log_level="warning",
        access_log=False,  # It would hold users' ids unasked, and writing it takes as long as making the list.
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=_UNRESPONSIVE_SECONDS,
    )


def _tune_process(app: ASGIApp) -> ASGIApp:
    """Prepare this process for many short requests, and return `app` unchanged."""
    freeze_live_objects()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    threadpool_limits(1)
    return app


class _ClosesWhenSilent(AutoHTTPProtocol):  # type: ignore[valid-type,misc]
    """Uvicorn's HTTP protocol, which also closes a connection after `SILENCE_SECONDS` without data.

    Uvicorn alone would wait for ever on a client that sends nothing, or that stops in the middle of its headers.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._start_timer = partial(asyncio.get_running_loop().call_later, SILENCE_SECONDS, transport.abort)
        self._timer = self._start_timer()

    def data_received(self, data: bytes) -> None:
        self._timer.cancel()
        self._timer = self._start_timer()
        super().data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(error)


class _Supervisor(Multiprocess):
    """Uvicorn's supervisor of worker processes, which also stops when no worker can start.

    A replacement for a dead worker cannot start while the newest export is damaged. As long as another worker still
    serves the earlier export, it is tried again and again. Once none does, the server exits and so closes its port.
    """

    # Closing the terminal stops the server, as it does with a single process. Uvicorn would restart the workers.
    handle_hup = Multiprocess.handle_term

    def keep_subprocess_alive(self) -> None:
        # The exit code is None for a running worker, negative for one that was killed, and positive after an error.
        failed = any((worker.exitcode or 0) > 0 for worker in self.processes)
        if failed and not any(worker.exitcode is None and worker.is_ready() for worker in self.processes):
            self.terminate_all()
            self.join_all()
            raise UserError("The server stopped, because no worker could start. The cause is above.")
        super().keep_subprocess_alive()


def _start_worker(options: ServerOptions, local_names_only: bool) -> ASGIApp:
    """Load the bundles in a worker process, and return the worker's application."""
    Thread(target=_stop_when_supervisor_ends, daemon=True).start()
    try:
        bundles, log = options.load()
    except UserError as mistake:
        logger.error(f"A worker could not start: {mistake}")
        # Exit at once. During Python's slow cleanup, the supervisor would take the worker for one that hangs.
        os._exit(1)
    return _tune_process(_start_app(options, local_names_only, bundles, log))


def _stop_when_supervisor_ends() -> None:
    """Wait for the supervisor to end, and then stop this worker. A killed supervisor cannot stop its workers."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)
