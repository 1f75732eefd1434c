"""Time and peak memory of whole commands on synthetic data with long tails of users and items.

python benchmarks/scale.py [MODEL...]
"""

import multiprocessing
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from processes import Process, recsys

# Rows, users and items. The first is shaped like ML-1M.
SIZES = [(1_000_000, 6_000, 4_000), (10_000_000, 60_000, 40_000)]
MODELS = ["Pop", "BPR", "ALS", "CosineCF", "TwoTower"]
WITH_EPOCHS = {"BPR", "ALS", "TwoTower"}


def write_events(path: Path, rows: int, users: int, items: int) -> None:
    rng = np.random.default_rng(0)
    activity, appeal = rng.lognormal(0, 1, users), 1 / (np.arange(items) + 50)
    pairs = np.empty(0, np.int64)
    while missing := rows - len(pairs):
        user, item = (rng.choice(len(w), missing, p=w / w.sum()) for w in (activity, appeal))
        pairs = pd.unique(np.concatenate([pairs, user * items + item]))
    columns = {"user_id": pairs // items, "item_id": pairs % items, "rating": rng.integers(1, 6, rows)}
    pd.DataFrame(columns | {"timestamp": 1_700_000_000 + np.arange(rows)}).to_csv(path, index=False)


def measure_all(folder: Path, size: tuple[int, int, int], models: list[str]) -> dict[str, Process]:
    writer = multiprocessing.Process(target=write_events, args=(folder / "events.csv", *size))
    writer.start()
    writer.join()
    measured = {}
    for model in models:
        one_epoch = [f"--set={model}.epochs=1"] * (model in WITH_EPOCHS)
        measured[model] = recsys("run", model, "--dataset", folder / "events.csv", "--out", folder, *one_epoch)
    for command in ["tune-hybrid", "run-hybrid"] * (len(models) > 1):
        measured[command] = recsys(command, "--out", folder, "--config", folder / "hybrid.yaml")
    return measured


def main(models: list[str]) -> None:
    by_size = []
    for size in SIZES:
        with TemporaryDirectory() as folder:
            by_size.append(measure_all(Path(folder), size, models))
    print("| Command | 1M: seconds | 1M: GB | 10M: seconds | 10M: GB | Time, 10M / 1M |\n|---|--:|--:|--:|--:|--:|")
    for name in by_size[0]:
        small, large = (measured[name] for measured in by_size)
        costs = " | ".join(f"{own.seconds:.1f} | {own.gigabytes:.1f}" for own in (small, large))
        print(f"| {name} | {costs} | {large.seconds / small.seconds:.1f} |")


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
