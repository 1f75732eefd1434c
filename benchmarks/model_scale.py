"""CPU time and peak memory of one model's whole run on made-up data with long tails of users and items."""

import resource
import sys
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
import typer

from recsys_plugins import run


def long_tailed_events(rows: int, users: int, items: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    activity, appeal = rng.lognormal(0, 1, users), 1 / (np.arange(items) + 50)
    pairs = np.empty(0, np.int64)
    while missing := rows - len(pairs):
        user, item = (rng.choice(len(w), missing, p=w / w.sum()) for w in (activity, appeal))
        pairs = pd.unique(np.concatenate([pairs, user * items + item]))
    return pd.DataFrame(
        {
            "user_id": pd.Categorical.from_codes(pairs // items, np.arange(users).astype(str)),
            "item_id": pd.Categorical.from_codes(pairs % items, np.arange(items).astype(str)),
            "rating": rng.integers(1, 6, rows).astype(np.float32),
            "timestamp": np.arange(rows),
        }
    )


def main(model: str, rows: int = 10_000_000, users: int = 60_000, items: int = 40_000) -> None:
    """One model in each process, since a process has one peak."""
    if rows > users * items / 4:
        raise typer.BadParameter("At most a quarter of the user-item pairs can be drawn.")
    events = long_tailed_events(rows, users, items)
    started = process_time()
    with TemporaryDirectory() as out:
        if failed := run(model, events, out=out).failed:
            sys.exit(str(failed))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print("| Model | Rows | Users | Items | CPU seconds | Peak GB |\n|---|--:|--:|--:|--:|--:|")
    print(f"| {model} | {rows:,} | {users:,} | {items:,} | {process_time() - started:.0f} | {peak / 1e9:.1f} |")


if __name__ == "__main__":
    typer.run(main)
