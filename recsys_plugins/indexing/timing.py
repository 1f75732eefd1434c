"""The latency of single queries."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from time import perf_counter
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from recsys_plugins.settings import Settings

QUERIES = 1000
_WARM_UP = 20


class Latency(Settings):
    """Percentiles of the time of one query, and the rate of queries on one thread."""

    p50_ms: float
    p95_ms: float
    p99_ms: float
    queries_per_second: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        """Summarise the durations of single queries."""
        p50, p95, p99 = np.percentile(seconds, [50, 95, 99]) * 1000
        return cls(p50_ms=p50, p95_ms=p95, p99_ms=p99, queries_per_second=len(seconds) / sum(seconds))


def time_each(ask: Callable[[Any], object], questions: Sequence[Any], count: int = QUERIES) -> list[float]:
    """Call `ask` `count` times on one thread, cycling through `questions`, and return the seconds of each call."""
    seconds = []
    with threadpool_limits(1):
        for question in islice(cycle(questions), _WARM_UP + count):
            started = perf_counter()
            ask(question)
            seconds.append(perf_counter() - started)
    return seconds[_WARM_UP:]
