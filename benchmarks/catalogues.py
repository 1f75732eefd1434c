"""How the CPU time of `run` grows with the catalogue and with the rows, on synthetic data with long tails.

python benchmarks/catalogues.py items [MODEL...]   900,000 rows of 60,000 users, with 10,000 and 100,000 items
python benchmarks/catalogues.py rows [MODEL...]    500,000 rows, and ten times the rows, users and items

A run reads, splits, fits once, makes two sets of lists, grades and saves. Start-up is left out. For CosineCF and ALS,
`implicit` fits on the same rows and makes the same two sets of lists. Set OMP_NUM_THREADS=1 to use one thread.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from scale import write_events
from threadpoolctl import threadpool_limits

import recsys_plugins as rp
from recsys_plugins.store.experiment import Run

# The rows, users and items of the smaller and the larger case.
SIZES = {
    "items": [(900_000, 60_000, 10_000), (900_000, 60_000, 100_000)],
    "rows": [(500_000, 30_000, 10_000), (5_000_000, 300_000, 100_000)],
}
MODELS = {"items": ["Pop", "CosineCF", "Transitions"], "rows": ["CosineCF"]}
PEERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "CosineCF": lambda settings: CosineRecommender(settings["k"]),
    "ALS": lambda settings: AlternatingLeastSquares(
        settings["embedding_size"], settings["regularization"], settings["alpha"], iterations=settings["epochs"]
    ),
}


def timed_run(model: str, dataset: Path, out: Path) -> tuple[float, Run]:
    started = process_time()
    run = rp.run(model, dataset, settings={"protocol.refit": False}, out=out).runs[0]
    return process_time() - started, run


def peer_seconds(run: Run) -> float:
    """Return the CPU time in which `implicit` fits the run's model and makes lists of the same depth."""
    split = run.experiment.split
    dtype = np.float64 if run.model == "CosineCF" else np.float32
    seen = [split.stage(name).seen.astype(dtype) for name in ("valid", "test")]
    started = process_time()
    # Its cosine warns of a conversion that it makes itself, and divides by the length of the padding column.
    with threadpool_limits(1, "blas"), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        model = PEERS[run.model](run.record.resolved)
        model.fit(seen[0], show_progress=False)
        for matrix in seen:
            model.recommend(np.arange(matrix.shape[0]), matrix, split.protocol.list_depth)
    return process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grows", choices=list(SIZES))
    parser.add_argument("models", nargs="*")
    parser.add_argument("--no-peer", action="store_true", help="do not run implicit")
    parser.add_argument("--out", type=Path, help="keep the experiments in this folder")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        out, datasets = arguments.out or folder, [folder / "small.parquet", folder / "large.parquet"]
        for dataset, size in zip(datasets, SIZES[arguments.grows], strict=True):
            write_events(dataset, *size, 0)
        # A first run loads the libraries. It has enough items to load the compiled loops too.
        write_events(folder / "start.parquet", 90_000, 1_100, 200_000, 0)
        timed_run("CosineCF", folder / "start.parquet", folder)
        print("| Model | Small, CPU seconds | Large | Large / small | `implicit`, large | Large / `implicit` |")
        print("|---|--:|--:|--:|--:|--:|")
        for model in arguments.models or MODELS[arguments.grows]:
            (small, _), (large, run) = (timed_run(model, dataset, out / model) for dataset in datasets)
            peer = peer_seconds(run) if model in PEERS and not arguments.no_peer else None
            against_peer = f"{peer:.1f} | {large / peer:.2f}" if peer else "|"
            print(f"| {model} | {small:.1f} | {large:.1f} | {large / small:.1f} | {against_peer} |", flush=True)


if __name__ == "__main__":
    main()
