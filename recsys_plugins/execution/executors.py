"""Where jobs run: in this process, in local processes, or on a Dask cluster."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from queue import LifoQueue
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError, require_extra
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Execute, Failure, JobFunction, result_or_failure
from recsys_plugins.processes import ChildProcess, ProcessDied

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass(frozen=True)
class Workers:
    """Where jobs run: in a number of local `processes` (`--jobs`), or on the cluster of a Dask `scheduler`."""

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
        """Return these workers, or this process alone if a model's class exists only in this process."""
        from recsys_plugins.models.registry import is_in_process  # imports torch

        local_models = [job.model for job in jobs if is_in_process(job.source)]
        if local_models and self != Workers():
            logger.warning(
                f"Other processes cannot import {', '.join(local_models)} from a notebook or script, so all jobs run "
                "in this one. To run them side by side, put the class in a file."
            )
        return Workers() if local_models else self

    def start(self, split: Split, at_once: int) -> AbstractContextManager[Execute]:
        """Start the workers for a `with` block. No more than `at_once` jobs will be handed over together."""
        if self.scheduler:
            from recsys_plugins.execution.cluster import on_cluster

            return on_cluster(self.scheduler, split)
        if (processes := min(self.processes, at_once)) > 1:
            return _in_child_processes(processes, split)
        return nullcontext(partial(_in_this_process, split))


def _in_this_process(split: Split, function: JobFunction, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
    for index, job in enumerate(jobs):
        yield index, result_or_failure(function, split, job)


@contextmanager
def _in_child_processes(wanted: int, split: Split) -> Iterator[Execute]:
    """Start the child processes, at most one for each core, and yield the function that runs jobs in them."""
    from joblib import cpu_count

    cores = cpu_count()
    if (count := min(wanted, cores)) < wanted:
        logger.info(f"Running {count} jobs at a time, one for each core.")
    # The processes share the cores evenly, unless the user has set a lower limit on threads.
    threads = cores // count
    limits = {name: os.environ.get(name, "") for name in _THREAD_LIMITS}
    environment = {name: str(min(int(text), threads) if text.isdecimal() else threads) for name, text in limits.items()}
    environment["TTY_COMPATIBLE"] = "0"  # This hides progress bars, since several would overwrite each other.
    idle: LifoQueue[ChildProcess] = LifoQueue()

    def run_job(function: JobFunction, job: Job) -> Any:
        child = idle.get()
        try:
            return child.call(partial(result_or_failure, function), split, job)
        except ProcessDied:
            return Failure("Its process died. If memory ran out, use fewer --jobs.", transient=True)
        finally:
            idle.put(child)

    def execute(function: JobFunction, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        indexes = {waiting_threads.submit(run_job, function, job): index for index, job in enumerate(jobs)}
        for future in as_completed(indexes):
            yield indexes.pop(future), future.result()

    with ExitStack() as children:
        for _ in range(count):
            idle.put(children.enter_context(ChildProcess(environment=environment)))
        waiting_threads = ThreadPoolExecutor(count)
        try:
            yield execute
        finally:
            waiting_threads.shutdown(wait=False, cancel_futures=True)
