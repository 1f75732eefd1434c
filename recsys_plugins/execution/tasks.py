"""What every executor does with a job, wherever it runs."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError
from recsys_plugins.execution.job import Job


@dataclass(frozen=True)
class Failure:
    reason: str
    transient: bool = False  # the machine was at fault, so the same job may succeed another time


JobFunction = Callable[[Split, Job], Any]
# Yields each job's place in the sequence and the task's result, or a `Failure`, as they finish.
Execute = Callable[[JobFunction, Sequence[Job]], Iterator[tuple[int, Any]]]


def attempt(task: JobFunction, split: Split, job: Job) -> Any:
    """A job that fails costs only itself."""
    try:
        return task(split, job)
    except Exception as error:
        return Failure(describe_failure(error), transient=isinstance(error, MemoryError | OSError))


def describe_failure(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"
