"""Jobs on a Dask cluster. The split, a model's file and the results all travel over its connection."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from distributed import Client, KilledWorker, as_completed

from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError
from recsys_plugins.store.records import RunOutput
from recsys_plugins.workflows.executors import Execute, Failure, Task, attempt
from recsys_plugins.workflows.jobs import Job

CONNECT_SECONDS = 10
WORKER_SECONDS = 60

# Seeds are global to a process, so the threads of one worker must not train side by side.
_ONE_AT_A_TIME = Lock()


@contextmanager
def on_cluster(address: str, split: Split) -> Iterator[Execute]:
    with _connect(address) as client:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # Scattered data dies with its worker. The scheduler can hand out a task's result again.
            shared = client.submit(_unchanged, replace(split), pure=False)

        def execute(task: Task, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
            places = {
                client.submit(_on_worker, task, shared, job, _code(job), pure=False): place
                for place, job in enumerate(jobs)
            }
            for future in as_completed(list(places), loop=client.loop):
                try:
                    outcome = future.result()
                except KilledWorker:
                    outcome = Failure("Every worker that took it died. They may need more memory.")
                except Exception as error:
                    raise UserError(
                        f"The cluster could not run a job ({type(error).__name__}: {error}). Its scheduler must stay "
                        "up, and it and the workers need this release of recsys-plugins. Finished jobs are saved."
                    ) from None
                yield places.pop(future), outcome

        yield execute


def _connect(address: str) -> Client:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address} ({error}). Start one: dask scheduler") from None
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        client.close()
        raise UserError(f"The scheduler has no workers. Start one: dask worker {address} --nthreads 1") from None
    return client


def _unchanged(split: Split) -> Split:
    return split


def _code(job: Job) -> bytes | None:
    file = job.source.rpartition(":")[0]
    return Path(file).read_bytes() if file.endswith(".py") else None


def _on_worker(task: Task, split: Split, job: Job, code: bytes | None) -> Any:
    with _ONE_AT_A_TIME, TemporaryDirectory() as folder:
        if code is None:
            return attempt(task, split, job)
        path, _, class_name = job.source.rpartition(":")
        file = Path(folder) / Path(path).name
        file.write_bytes(code)
        outcome = attempt(task, split, replace(job, source=f"{file}:{class_name}"))
    if isinstance(outcome, RunOutput):
        return replace(outcome, record=outcome.record.model_copy(update={"source": job.source}))
    return outcome
