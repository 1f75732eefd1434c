"""Where jobs run: in this process, in local processes, or on a Dask cluster."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import LifoQueue
from threading import Thread
from typing import Any

from recsys_plugins.console import say
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError, require_extra
from recsys_plugins.workflows.jobs import Job

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass(frozen=True)
class Failure:
    reason: str


Task = Callable[[Split, Job], Any]
# Yields each job's place in the sequence and the task's result, or a `Failure`, as they finish.
Execute = Callable[[Task, Sequence[Job]], Iterator[tuple[int, Any]]]


@dataclass(frozen=True)
class Workers:
    """`--jobs` and `--scheduler`."""

    processes: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.processes < 1:
            raise UserError("--jobs must be 1 or more.")
        if self.scheduler and self.processes > 1:
            raise UserError("Give --jobs for this machine or --scheduler for a cluster, not both.")
        if self.scheduler:
            require_extra("cluster", "distributed")

    def start(self, split: Split, at_once: int) -> AbstractContextManager[Execute]:
        """`at_once` is the most jobs that will be handed over together."""
        if self.scheduler:
            from recsys_plugins.workflows.cluster import on_cluster

            return on_cluster(self.scheduler, split)
        if (processes := min(self.processes, at_once)) > 1:
            return _in_processes(processes, split)
        return nullcontext(partial(_in_this_process, split))


def attempt(task: Task, split: Split, job: Job) -> Any:
    """A job that fails costs only itself."""
    try:
        return task(split, job)
    except Exception as error:
        return Failure(describe_failure(error))


def describe_failure(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"


def _in_this_process(split: Split, task: Task, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
    for place, job in enumerate(jobs):
        yield place, attempt(task, split, job)


@contextmanager
def _in_processes(wanted: int, split: Split) -> Iterator[Execute]:
    from joblib.externals.loky import ProcessPoolExecutor, cpu_count

    cores = cpu_count()
    if (processes := min(wanted, cores)) < wanted:
        say(f"Running {processes} jobs at a time, one for each core.")
    share = cores // processes
    limits = {name: os.environ.get(name, "") for name in _THREAD_LIMITS}
    env = {name: str(min(int(limit), share) if limit.isdecimal() else share) for name, limit in limits.items()}
    env["TTY_COMPATIBLE"] = "0"  # several progress bars would overwrite each other

    # A pool for each process, because a process that dies takes all jobs of its pool with it.
    pools: list[Any] = []
    idle: LifoQueue[Any] = LifoQueue()

    def add_pool() -> None:
        pools.append(ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),), env=env))
        idle.put(pools[-1])

    def run_one(task: Task, job: Job) -> Any:
        pool = idle.get()
        try:
            outcome = pool.submit(attempt, task, split, job).result()
        except BrokenExecutor:
            add_pool()
            return Failure("Its process died. If memory ran out, use fewer --jobs.")
        idle.put(pool)
        return outcome

    def execute(task: Task, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        places = {waiters.submit(run_one, task, job): place for place, job in enumerate(jobs)}
        for future in as_completed(places):
            yield places.pop(future), future.result()

    for _ in range(processes):
        add_pool()
    waiters = ThreadPoolExecutor(processes)
    try:
        yield execute
    finally:
        waiters.shutdown(wait=False, cancel_futures=True)
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A killed command must not leave its processes training."""
    import psutil

    def watch() -> None:
        psutil.Process(parent).wait()
        os._exit(1)

    Thread(target=watch, daemon=True).start()
