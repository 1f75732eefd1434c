"""The time and peak memory of a whole Python process that prints JSON."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from time import perf_counter


@dataclass
class Process:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    output: dict


def measure(*arguments: object) -> Process:
    """A child's peak starts from its parent's, so call this before loading anything large."""
    started = perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Process(perf_counter() - started, usage.ru_utime + usage.ru_stime, peak / 1e9, json.loads(output))


def recsys(*arguments: object) -> Process:
    return measure("-m", "recsys_plugins", *arguments, "--json")
