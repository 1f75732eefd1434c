"""What all executors have in common: the function that runs a job, and how its failure is reported."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError
from recsys_plugins.execution.job import Job

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    """Why a job has no result."""

    reason: str
    transient: bool = False  # The machine was at fault, so the same job may succeed another time.


# The work that is done for each job, such as `train_and_test`.
JobFunction = Callable[[Split, Job], Any]
# Runs a function on each job. As each job finishes, it yields the job's index with the result or a `Failure`.
Execute = Callable[[JobFunction, Sequence[Job]], Iterator[tuple[int, Any]]]


def result_or_failure(function: Callable[..., T], *arguments: Any) -> T | Failure:
    """Call the function and turn an exception into a `Failure`, so that one failed job does not stop the others."""
    try:
        return function(*arguments)
    except Exception as error:
        return Failure(describe_failure(error), transient=isinstance(error, MemoryError | OSError))


def describe_failure(error: Exception) -> str:
    """Return one line for the user. For an unexpected error, it names the file and line that raised it."""
    if isinstance(error, UserError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
