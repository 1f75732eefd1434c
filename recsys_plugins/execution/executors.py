"""Where jobs run: in this process, in local processes, or on a Dask cluster."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from queue import LifoQueue
from threading import RLock, Thread
from time import sleep
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError, require_extra
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Execute, Failure, JobFunction, attempt

_WATCH_SECONDS = 0.2
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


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

    def able_to_run(self, jobs: Sequence[Job]) -> "Workers":
        """These workers, or this process alone if no other could import one of the models."""
        from recsys_plugins.models.registry import is_in_process  # imports torch

        bound = [job.model for job in jobs if is_in_process(job.source)]
        if bound and self != Workers():
            logger.info(
                f"Other processes cannot import {', '.join(bound)} from a notebook or script, so all jobs run in this "
                "one. To run them side by side, put the class in a file."
            )
        return Workers() if bound else self

    def start(self, split: Split, at_once: int) -> AbstractContextManager[Execute]:
        """`at_once` is the most jobs that will be handed over together."""
        if self.scheduler:
            from recsys_plugins.execution.cluster import on_cluster

            return on_cluster(self.scheduler, split)
        if (processes := min(self.processes, at_once)) > 1:
            return _in_processes(processes, split)
        return nullcontext(partial(_in_this_process, split))


def _in_this_process(split: Split, task: JobFunction, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
    for place, job in enumerate(jobs):
        yield place, attempt(task, split, job)


@contextmanager
def _in_processes(wanted: int, split: Split) -> Iterator[Execute]:
    from joblib.externals.loky import ProcessPoolExecutor, cpu_count

    cores = cpu_count()
    if (processes := min(wanted, cores)) < wanted:
        logger.info(f"Running {processes} jobs at a time, one for each core.")
    share = cores // processes
    limits = {name: os.environ.get(name, "") for name in _THREAD_LIMITS}
    env = {name: str(min(int(limit), share) if limit.isdecimal() else share) for name, limit in limits.items()}
    env["TTY_COMPATIBLE"] = "0"  # several progress bars would overwrite each other

    # A pool for each process, because a process that dies takes all jobs of its pool with it.
    pools: list[Any] = []
    idle: LifoQueue[Any] = LifoQueue()

    def add_pool() -> None:
        pools.append(ProcessPoolExecutor(1, initializer=end_with, initargs=(os.getpid(),), env=env))
        idle.put(pools[-1])

    def run_one(task: JobFunction, job: Job) -> Any:
        pool = idle.get()
        try:
            outcome = pool.submit(attempt, task, split, job).result()
        except BrokenExecutor:
            add_pool()
            return Failure("Its process died. If memory ran out, use fewer --jobs.", transient=True)
        idle.put(pool)
        return outcome

    def execute(task: JobFunction, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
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


def end_with(parent: int) -> None:
    """Readies a process to be killed, and ends it if `parent` is: a killed command must not leave it training."""
    import psutil
    from tqdm import tqdm

    tqdm.set_lock(RLock())  # its own lock is a semaphore, which a kill would leave behind

    def watch() -> None:
        # A killed process stays in the list of processes until whoever started it has waited for it.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                sleep(_WATCH_SECONDS)
        os._exit(1)

    Thread(target=watch, daemon=True).start()
