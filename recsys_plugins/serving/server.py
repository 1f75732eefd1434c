"""Run the HTTP API on a port, in one process or in several worker processes."""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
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
from recsys_plugins.errors import UserError
from recsys_plugins.listening import Exposure, listen, url_of
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.metrics import SHARED_FOLDER_VARIABLE
from recsys_plugins.serving.watching import WatchedBundle

SHUTDOWN_SECONDS = 5
SILENCE_SECONDS = 60
# A worker that ignores the supervisor for this long is replaced. Uvicorn's 5 seconds may not suffice for the imports.
_UNRESPONSIVE_SECONDS = 30


def serve(
    bundle: Path, host: str, port: int, api_key: str | None, exposure: Exposure, unavailable: Path | None, workers: int
) -> None:
    """Serve a bundle over HTTP until the process is told to stop. This is the command `recsys serve`.

    Args:
        bundle: The bundle's folder. A new export to it is picked up while the server runs.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        api_key: The key that clients must send, or None if they need none.
        exposure: Whether a server without a key may listen on an address that other machines can reach.
        unavailable: A file with the ids of items that no list may hold. It is read again whenever it changes.
        workers: The number of processes that answer requests.
    """
    if exposure.open and not api_key:
        api_key = None
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise UserError(
            "The API key must be one or more ASCII characters without spaces, or no header can carry it. "
            "To serve without one, unset RECSYS_API_KEY."
        )
    watched = WatchedBundle(bundle, unavailable, mapped=workers > 1)
    with listen(host, port) as listener:
        local_names_only = not api_key and exposure.local_names_only(listener, "Set RECSYS_API_KEY to ask for a key")
        url = url_of(listener)
        logger.info(f"Serving {watched.bundle.manifest.model} on {url} (docs at {url}/docs). Stop with Ctrl+C.")
        if workers == 1:
            watched.watch()
            return run(create_app(watched, api_key, local_names_only), listener)
        # Each worker loads the bundle itself. It was loaded here only to report a mistake before any of them starts.
        del watched
        start_worker = partial(_start_worker, bundle, unavailable, api_key, local_names_only)
        with TemporaryDirectory(prefix="recsys-metrics-") as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            _Supervisor(_uvicorn_config(start_worker, workers), [listener]).run()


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
        access_log=False,  # The log would hold users' ids, and writing it takes as long as making the list.
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=_UNRESPONSIVE_SECONDS,
    )


def _tune_process(app: ASGIApp) -> ASGIApp:
    """Prepare this process for many short requests, and return `app` unchanged."""
    # The garbage collector would otherwise pause a request now and then, to inspect everything that was loaded.
    gc.freeze()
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


def _start_worker(bundle: Path, unavailable: Path | None, api_key: str | None, local_names_only: bool) -> ASGIApp:
    """Load the bundle in a worker process, and return the worker's application."""
    Thread(target=_stop_when_supervisor_ends, daemon=True).start()
    try:
        watched = WatchedBundle(bundle, unavailable, mapped=True)
    except UserError as mistake:
        logger.error(f"A worker could not start: {mistake}")
        # Exit at once. During Python's slow cleanup, the supervisor would take the worker for one that hangs.
        os._exit(1)
    watched.watch()
    return _tune_process(create_app(watched, api_key, local_names_only))


def _stop_when_supervisor_ends() -> None:
    """Wait for the supervisor to end, and then stop this worker. A killed supervisor cannot stop its workers."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)
