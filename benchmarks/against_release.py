"""The CPU time of a few epochs of TwoTower on one thread, in this checkout and in a checkout of an earlier release.

python benchmarks/against_release.py RELEASE_FOLDER dataset/ml-1m-rebuilt [--epochs 2]

Reading, splitting, validation and testing count, and the first imports do not. A shared machine's speed drifts by more
than the difference, so the two processes take turns of half a second.
"""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

RUN = """
import sys, time
import recsys_plugins.models.two_tower.model
from recsys_plugins import run
name, dataset, epochs, out = sys.argv[1:]
started = time.process_time()
record = run("TwoTower", dataset, "loo", {"TwoTower.epochs": int(epochs)}, out=out).runs[0].record
print(f"| {name} | {time.process_time() - started:.1f} | {record.curve[-1]['loss']} | {record.test['ndcg@10']} |")
"""
TURN_SECONDS = 0.5


def take_turns(processes: list[subprocess.Popen]) -> None:
    """Let these paused processes run one at a time, until all have ended."""
    while running := [process for process in processes if process.poll() is None]:
        for process in running:
            process.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(TURN_SECONDS)
            process.send_signal(signal.SIGSTOP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--epochs", default="2")
    arguments = parser.parse_args()
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    print("| Version | CPU seconds | Last loss | Test NDCG@10 |\n|---|--:|--:|--:|", flush=True)
    processes = []
    with TemporaryDirectory() as folder:
        try:
            for name, checkout in {"Release": arguments.release, "Ours": Path(__file__).parents[1]}.items():
                given = name, arguments.dataset.resolve(), arguments.epochs, Path(folder, name)
                processes.append(subprocess.Popen([sys.executable, "-c", RUN, *given], cwd=checkout, env=environment))
                processes[-1].send_signal(signal.SIGSTOP)
            take_turns(processes)
        finally:
            for process in processes:
                process.kill()
    sys.exit(any(process.returncode for process in processes))


if __name__ == "__main__":
    main()
