"""Listen on a port, in one process or several."""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import monotonic, sleep

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.listening import Exposure, listen, url_of
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.metrics import SHARED_FOLDER
from recsys_plugins.serving.watching import WatchedBundle

SHUTDOWN_SECONDS = 5
SILENCE_SECONDS = 60


def serve(
    bundle: Path,
    host: str,
    port: int,
    api_key: str | None,
    exposure: Exposure,
    unavailable: Path | None = None,
    workers: int = 1,
) -> None:
    """All that `recsys serve` does."""
    api_key = api_key or (None if exposure.open else api_key)
    if api_key is not None and not (api_key and all("!" <= character <= "~" for character in api_key)):
        raise UserError(
            "The API key must be one or more ASCII characters without spaces, or no header can carry it. "
            "To serve without one, unset RECSYS_API_KEY."
        )
    served = WatchedBundle(bundle, unavailable, mapped=workers > 1)
    with listen(host, port) as listener:
        local_names_only = not api_key and exposure.local_names_only(listener, "Set RECSYS_API_KEY to ask for a key")
        url = url_of(listener)
        logger.info(f"Serving {served.bundle.manifest.model} on {url} (docs at {url}/docs). Stop with Ctrl+C.")
        if workers == 1:
            return _serve(served, listener, api_key, local_names_only)
        del served  # it only showed that the workers will be able to start
        _supervise(partial(_work, bundle, unavailable, listener, api_key, local_names_only), workers)


def run(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        http=_ClosesWhenSilent,
        log_level="warning",
        access_log=False,  # it would hold users' ids, and take as long as the query
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    # The collector would otherwise stop a request now and then, to walk through everything that was loaded.
    gc.freeze()
    with threadpool_limits(1):
        uvicorn.Server(config).run([listener])


class _ClosesWhenSilent(AutoHTTPProtocol):  # type: ignore[valid-type,misc]
    """Uvicorn waits for ever on a client that sends nothing, or stops in the middle of its headers."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._last_heard = monotonic()
        self._check_silence(transport)

    def data_received(self, data: bytes) -> None:
        self._last_heard = monotonic()
        super().data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(error)

    def _check_silence(self, transport: asyncio.Transport) -> None:
        if (left := self._last_heard + SILENCE_SECONDS - monotonic()) > 0:
            self._next_check = asyncio.get_running_loop().call_later(left, self._check_silence, transport)
        else:
            transport.abort()


def _serve(served: WatchedBundle, listener: socket.socket, api_key: str | None, local_names_only: bool) -> None:
    served.watch()
    run(create_app(served, api_key, local_names_only), listener)


def _supervise(work: Callable[[], None], count: int) -> None:
    """Keep this many workers running until the command is stopped."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    workers: list[BaseProcess] = []
    with TemporaryDirectory(prefix="recsys-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        try:
            while True:
                workers = [worker for worker in workers if worker.is_alive()]
                while len(workers) < count:
                    workers.append(multiprocessing.get_context("spawn").Process(target=work))
                    workers[-1].start()
                sleep(1)
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


def _work(
    bundle: Path, unavailable: Path | None, listener: socket.socket, api_key: str | None, local_names_only: bool
) -> None:
    def end_with_supervisor() -> None:
        supervisor = multiprocessing.parent_process()
        assert supervisor is not None
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=end_with_supervisor, daemon=True).start()
    try:
        _serve(WatchedBundle(bundle, unavailable, mapped=True), listener, api_key, local_names_only)
    except UserError as mistake:
        logger.info(f"A worker could not start: {mistake}")
    except KeyboardInterrupt:
        pass
