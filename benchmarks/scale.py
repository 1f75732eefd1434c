"""Time and peak memory of whole commands on synthetic data with long tails of users and items.

python benchmarks/scale.py ten-times [MODEL...]   1 and 10 million rows, with ten times the users and items
python benchmarks/scale.py heavy-user             CosineCF with and without one user of 50,000 rows
python benchmarks/scale.py many-tags              TwoTower with and without 2,000 tags on one of 30,000 items
python benchmarks/scale.py export                 CosineCF's export beside its run, at 30,000 items
python benchmarks/scale.py many-items             Transitions beside Pop, at 100,000 items
python benchmarks/scale.py largest                100 million rows from Parquet: Pop, ALS, compare and export

Except in the largest run, a model that has epochs trains for one. No model is refitted for test.
"""

import argparse
import multiprocessing
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from processes import Process, recsys
from pyarrow import csv, parquet

MODELS = ["Pop", "BPR", "ALS", "CosineCF", "Transitions", "TwoTower"]
WITH_EPOCHS = {"BPR", "ALS", "TwoTower"}
BLOCK_ROWS = 2_000_000
START = 1_700_000_000


def event_blocks(rows: int, users: int, items: int, heavy_rows: int) -> Iterator[pa.Table]:
    """Distinct pairs, for some users at a time. One more user has `heavy_rows` of them."""
    rng = np.random.default_rng(0)
    activity, appeal = rng.lognormal(0, 1, users), 1 / (np.arange(items) + 50)

    def table(pairs: np.ndarray) -> pa.Table:
        ratings, times = rng.integers(1, 6, len(pairs)), START + rng.integers(10**8, size=len(pairs))
        return pa.table({"user_id": pairs // items, "item_id": pairs % items, "rating": ratings, "timestamp": times})

    n_blocks = -(-rows // BLOCK_ROWS)
    for number, block in enumerate(np.array_split(np.arange(users), n_blocks)):
        pairs = np.empty(0, np.int64)
        while missing := (rows + number) // n_blocks - len(pairs):
            user = rng.choice(block, missing, p=activity[block] / activity[block].sum())
            item = rng.choice(items, missing, p=appeal / appeal.sum())
            pairs = pd.unique(np.concatenate([pairs, user * items + item]))
        yield table(pairs)
    if heavy_rows:
        yield table(users * items + rng.choice(items, heavy_rows, replace=False))


def write_events(path: Path, *size: int) -> None:
    schema = pa.schema(dict.fromkeys(["user_id", "item_id", "rating", "timestamp"], pa.int64()))
    with (parquet.ParquetWriter if path.suffix == ".parquet" else csv.CSVWriter)(path, schema) as writer:
        for block in event_blocks(*size):
            writer.write_table(block)


@dataclass(frozen=True)
class Bench:
    """A scratch folder for data and experiments. All sizes are divided by `shrink`."""

    folder: Path
    shrink: int

    def events(self, name: str, rows: int, users: int, items: int, heavy_rows: int = 0) -> Path:
        """Written by another process, since a command's peak memory starts from this one's."""
        size = [number // self.shrink for number in (rows, users, items, heavy_rows)]
        size[0] = min(size[0], size[1] * size[2] // 10)
        writer = multiprocessing.Process(target=write_events, args=(self.folder / name, *size))
        writer.start()
        writer.join()
        if writer.exitcode:
            raise SystemExit(f"Could not write {name}.")
        return self.folder / name

    def command(self, *arguments: object) -> Process:
        return recsys(*arguments, "--out", self.folder / "saved")

    def run(self, model: str, dataset: Path, one_epoch: bool = True) -> Process:
        epochs = [f"--set={model}.epochs=1"] * (one_epoch and model in WITH_EPOCHS)
        return self.command("run", model, "--dataset", dataset, "--set=protocol.refit=false", *epochs)

    def export(self, model: str) -> Process:
        return self.command("export", model, "--to", self.folder / "bundle")


def show(measured: dict[str, Process]) -> None:
    first = next(iter(measured.values()))
    print("| Command | Seconds | CPU seconds | Peak GB | Time / the first's |\n|---|--:|--:|--:|--:|")
    for name, process in measured.items():
        costs = f"{process.seconds:.1f} | {process.cpu_seconds:.1f} | {process.gigabytes:.2f}"
        print(f"| {name} | {costs} | {process.seconds / first.seconds:.2f} |")


def ten_times(bench: Bench, models: list[str]) -> None:
    """The smaller size is shaped like ML-1M."""
    by_size = []
    for factor in (1, 10):
        dataset = bench.events(f"events-{factor}.csv", 1_000_000 * factor, 6_000 * factor, 4_000 * factor)
        measured = {model: bench.run(model, dataset) for model in models}
        for command in ["tune-hybrid", "run-hybrid"] * (len(models) > 1):
            measured[command] = bench.command(command, "--config", bench.folder / f"hybrid-{factor}.yaml")
        by_size.append(measured)
    print("| Command | 1x: seconds | 1x: GB | 10x: seconds | 10x: GB | Time, 10x / 1x |\n|---|--:|--:|--:|--:|--:|")
    for name in by_size[0]:
        small, large = (measured[name] for measured in by_size)
        costs = " | ".join(f"{process.seconds:.1f} | {process.gigabytes:.1f}" for process in (small, large))
        print(f"| {name} | {costs} | {large.seconds / small.seconds:.1f} |")


def heavy_user(bench: Bench) -> None:
    sizes = {"without the user": 0, "with the user": 50_000}
    datasets = {name: bench.events(f"{rows}.csv", 200_000, 5_000, 60_000, rows) for name, rows in sizes.items()}
    show({name: bench.run("CosineCF", dataset) for name, dataset in datasets.items()})


def many_tags(bench: Bench) -> None:
    events, measured = bench.events("events.csv", 300_000, 10_000, 30_000), {}
    for most in (3, 2000):
        tags = ["|".join(f"t{(item + n) % 2000}" for n in range(3 if item else most)) for item in range(30_000)]
        items = pd.DataFrame({"tags": tags[: 30_000 // bench.shrink]})
        items.to_csv(bench.folder / f"items-{most}.csv", index_label="item_id")
        dataset = bench.folder / f"tags-{most}.yaml"
        dataset.write_text(
            f"interactions: {events.name}\nitems: {{file: items-{most}.csv, id: item_id, multi_valued: {{tags: '|'}}}}"
        )
        measured[f"up to {most:,} tags"] = bench.run("TwoTower", dataset)
    show(measured)


def export(bench: Bench) -> None:
    dataset = bench.events("events.csv", 300_000, 10_000, 30_000)
    show({"run": bench.run("CosineCF", dataset), "export": bench.export("CosineCF")})


def many_items(bench: Bench) -> None:
    dataset = bench.events("events.csv", 2_000_000, 20_000, 100_000)
    measured = {model: bench.run(model, dataset) for model in ("Pop", "Transitions")}
    show(measured | {"export": bench.export("Transitions")})


def largest(bench: Bench) -> None:
    dataset = bench.events("events.parquet", 100_000_000, 500_000, 100_000)
    measured = {model: bench.run(model, dataset, one_epoch=False) for model in ("Pop", "ALS")}
    show(measured | {"compare": bench.command("compare"), "export": bench.export("ALS")})


def main() -> None:
    parts = {part.__name__.replace("_", "-"): part for part in (heavy_user, many_tags, export, many_items, largest)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["ten-times", *parts])
    parser.add_argument("models", nargs="*", default=MODELS, help="for ten-times")
    parser.add_argument("--shrink", type=int, default=1, help="divide all sizes by this, for a quick check")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.shrink)
        if arguments.part == "ten-times":
            ten_times(bench, arguments.models)
        else:
            parts[arguments.part](bench)


if __name__ == "__main__":
    main()
