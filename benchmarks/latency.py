"""The time that a bundle takes to answer a visitor, without HTTP."""

from pathlib import Path
from time import perf_counter, thread_time

REQUESTS = 2000


def print_visitor_latency(experiment: str, path: Path) -> None:
    """Ask the bundle for 20 items, one request at a time, with the histories of a sample of the test set."""
    # These are imported late, because a child process's peak memory starts from that of its parent.
    import numpy as np

    from recsys_plugins import Bundle, Experiment

    bundle, split = Bundle(path), Experiment(experiment).split
    stage, times = split.stage("test"), []
    histories = [split.item_ids.text(stage.history.take(row).items) for row in stage.evaluated[:REQUESTS, None]]
    for history in histories:
        started = thread_time(), perf_counter()
        bundle.for_visitor(history, k=20)
        times.append((thread_time() - started[0], perf_counter() - started[1]))
    print("\n| Milliseconds for a visitor | p50 | p99 |\n|---|--:|--:|")
    for clock, (p50, p99) in zip(("CPU", "Elapsed"), 1000 * np.percentile(times, [50, 99], axis=0).T, strict=True):
        print(f"| {clock} | {p50:.2f} | {p99:.2f} |")
