"""Made-up data and ways to run the product."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recsys_plugins.cli.main import main
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.data.splitting.making import make_split
from recsys_plugins.pipeline.requests import RequestReader
from recsys_plugins.pipeline.snapshot import DataSnapshot

ROOT = Path(__file__).parents[1]


def clustered_events(users=60, items=48, per_user=10, clusters=3, seed=0):
    """Each user keeps mostly to one cluster of items, and rates those higher."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        liked = np.arange(items) % clusters == user % clusters
        weights = np.where(liked, 1, 0.03)
        for item in rng.choice(items, per_user, replace=False, p=weights / weights.sum()):
            rows.append((f"u{user}", f"i{item}", float(rng.integers(4, 6) if liked[item] else rng.integers(1, 4))))
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "rating"])
    return events.assign(timestamp=1_700_000_000 + rng.permutation(len(events)))


def purchases(users=40, items=60, baskets=6, size=3, loyalty=0.6, seed=0):
    """Baskets on days of early 2024. The share `loyalty` of the lines are of a user's four favourite items."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        favourites = rng.choice(items, 4, replace=False)
        for day in rng.choice(60, baskets, replace=False):
            chosen = np.where(rng.random(size) < loyalty, rng.choice(favourites, size), rng.choice(items, size))
            rows += [(f"u{user}", f"i{item}", pd.Timestamp(2024, 1, 1) + pd.Timedelta(days=day)) for item in chosen]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def clicks(sessions=200, items=40, seed=0):
    """Sessions, one after another. A click goes on to the next item, back to the one before last, or anywhere."""
    rng = np.random.default_rng(seed)
    rows = []
    for session in range(sessions):
        path = [rng.integers(items)]
        for _ in range(rng.integers(2, 8)):
            path.append(rng.choice([(path[-1] + 1) % items, path[-2:][0], rng.integers(items)], p=[0.4, 0.4, 0.2]))
        rows += [(f"s{session}", f"i{item}") for item in path]
    return pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(timestamp=range(len(rows)))


def split_of(events, protocol="loo", **settings):
    data = events if isinstance(events, Data) else Data("test", events)
    return make_split(data, load_protocol(protocol, settings))


def query_of(split, user=None, history=None):
    """As a pipeline reads it."""
    return RequestReader(DataSnapshot.of(split)).query(user, history, None)


def pairs(split, *parts):
    rows = split.rows(*parts)
    return set(zip(split.user_ids.text(rows["user"]), split.item_ids.text(rows["item"]), strict=True))


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code == 0, self.stderr
        return json.loads(self.stdout)


def recsys(*arguments):
    """The command line, in this process. A traceback fails the test."""
    stdout, stderr, code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return Outcome(code, stdout.getvalue(), stderr.getvalue())


def python(*arguments, **options):
    """A new process, which costs seconds if it imports torch."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)
