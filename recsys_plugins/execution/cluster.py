"""Jobs on a Dask cluster. The split, a plugin's files and the results all travel over its connection."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from distributed import Client, Future, KilledWorker

from recsys_plugins.console import logger
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Execute, Failure, JobFunction, result_or_failure
from recsys_plugins.storage import writing
from recsys_plugins.store.records import RunOutput

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
_CHECK_SECONDS = 1

# Seeds are global to a process, so the threads of one worker must not train at the same time.
_ONE_AT_A_TIME = Lock()


@contextmanager
def on_cluster(address: str, split: Split) -> Iterator[Execute]:
    """Connect to a Dask scheduler, send it the split, and yield the function that runs jobs there."""
    with _connect(address) as client:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # The split is sent as a task's result, which the scheduler can compute again if a worker dies.
            # Data that is sent with `scatter` would be lost with its worker.
            remote_split = client.submit(copy, replace(split), pure=False)

        def execute(function: JobFunction, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
            indexes = {
                client.submit(_on_worker, function, remote_split, job, _plugin_files(job), pure=False): index
                for index, job in enumerate(jobs)
            }
            try:
                for future in _finished(client, list(indexes)):
                    yield indexes.pop(future), _outcome(future)
            except UserError:
                raise
            except Exception as error:
                raise UserError(
                    f"The cluster could not run a job ({type(error).__name__}: {error}). Its scheduler must stay "
                    "up, and it and the workers need this release of recsys-plugins. Finished jobs are saved."
                ) from None

        yield execute


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address} ({error}). Start one: dask scheduler") from None


def _require_worker(client: Client) -> None:
    """Raise an error if the cluster stays without workers. Dask itself would wait silently for ever."""
    if client.nthreads():
        return
    logger.warning(f"The scheduler has no workers. Waiting {WORKER_SECONDS} seconds for one.")
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise UserError(
            "The scheduler has no workers. Finished jobs are saved. Start one, and repeat the command: "
            f"dask worker {client.scheduler.address} --nthreads 1 --memory-limit 0"
        ) from None


def _finished(client: Client, futures: list[Future]) -> Iterator[Future]:
    """Yield the futures as they finish, and check meanwhile that the cluster still has a worker."""
    done: SimpleQueue[Future] = SimpleQueue()
    remaining = len(futures)
    # The list is emptied because the workers keep a result in memory for as long as we hold its future.
    while futures:
        futures.pop().add_done_callback(done.put)
    while remaining:
        try:
            future = done.get(timeout=_CHECK_SECONDS)
        except Empty:
            _require_worker(client)
        else:
            remaining -= 1
            yield future


def _outcome(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker:
        return Failure("Every worker that took this job died. They may need more memory.", transient=True)


def _plugin_files(job: Job) -> dict[str, bytes]:
    """Return a plugin's file, followed by the local modules that it imports. Installed models need no files."""
    code = job.spec().code if ".py:" in job.source else None
    return {file.name: file.content for file in code.files} if code else {}


def _on_worker(function: JobFunction, split: Split, job: Job, files: dict[str, bytes]) -> Any:
    """Run a job with a temporary copy of its plugin's files. The saved run names the original."""
    with _ONE_AT_A_TIME, TemporaryDirectory() as folder:
        if not files:
            return result_or_failure(function, split, job)
        for name, content in files.items():
            with writing(path := Path(folder, name)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        plugin_file = Path(folder, next(iter(files)))
        class_name = job.source.rpartition(":")[2]
        outcome = result_or_failure(function, split, replace(job, source=f"{plugin_file}:{class_name}"))
    if isinstance(outcome, RunOutput):
        return replace(outcome, record=outcome.record.model_copy(update={"source": job.source}))
    return outcome
