"""Time and memory against stock RecBole, under `loo`, with equal settings. Each side runs in turn.

python benchmarks/against_stock.py ML_1M_FOLDER [WORK...] [--out DIR] [--stock-epochs N]
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat

from processes import Process, measure, recsys

from recsys_plugins import Experiment
from recsys_plugins.data.loading import load_data
from recsys_plugins.settings import parse_assignments
from recsys_plugins.workflows.jobs import split_dataset

WORKS = ["load", "ml-100k", "bpr", "cosine", "two-tower", "lightgcn", "neumf", "sasrec", "gru4rec"]
STOCK = Path(__file__).with_name("stock_recbole.py")
BPR_EPOCHS = 10
TURNS = 3
SAME_TASK = ["protocol.refit=false", "protocol.ties=file"]
# Stock RecBole is timed on this many batches, and its epoch is scaled up from them.
STOCK_BATCHES = {"LightGCN": 60, "NeuMF": 400}
# As many as stock RecBole trains in a few minutes.
STOCK_EPOCHS = {"SASRec": 2, "GRU4Rec": 3}


class Bench:
    def __init__(self, dataset: str, scratch: Path, out: Path) -> None:
        self.dataset, self.scratch, self.out = dataset, scratch, out
        (scratch / "data").mkdir(parents=True)
        events = load_data(dataset, {}).events[["user_id", "item_id", "timestamp"]]
        # Stock RecBole sorts by float32 times. Ranks are exact in those, so both sides get the same split.
        events["timestamp"] = events["timestamp"].rank(method="first")
        header = ["user_id:token", "item_id:token", "timestamp:float"]
        events.to_csv(scratch / "data" / "data.inter", sep="\t", header=header, index=False)

    def stock(self, model: str, epochs: int, batches: int = 0) -> Process:
        return measure(STOCK, self.scratch, model, epochs, batches)

    def ours(self, models: list[str], *settings: str) -> Process:
        options = [f"--dataset={self.dataset}", f"--out={self.out}"]
        return recsys("run", *models, *options, *(f"--set={s}" for s in [*SAME_TASK, *settings]))


def in_turns(*sides: Callable[[], Process]) -> list[Process]:
    """Each side's run of median time. They take turns, so that a busy minute does not fall on one alone."""
    turns = [[side() for side in sides] for _ in range(TURNS)]
    return [sorted(runs, key=lambda run: run.seconds)[TURNS // 2] for runs in zip(*turns, strict=True)]


def row(work: str, stock: float, ours: float, stock_ndcg: float | None = None, our_run: Process | None = None) -> None:
    accuracy = [stock_ndcg, our_run and our_run.output["results"][-1]["test"]["ndcg@10"]]
    cells = [work, f"{stock:.2f}", f"{ours:.2f}", f"{stock / ours:.1f}", *(f"{a:.4f}" if a else "" for a in accuracy)]
    print(f"| {' | '.join(cells)} |", flush=True)


def evaluation_seconds(run: Process) -> float:
    from recsys_plugins.evaluation.metrics import mean_metrics
    from recsys_plugins.workflows.saved_models import reopen

    experiment = Experiment(run.output["experiment"])
    trained, stage = reopen(experiment.run("BPR")), experiment.split.stage("test")
    # Warm, as stock RecBole is after its validations.
    return median(repeat(lambda: mean_metrics(trained.lists(stage, stage.users, 10), stage, [10]), number=1))


def curve(run: Process, model: str) -> list[dict[str, float]]:
    return Experiment(run.output["experiment"]).run(model).record.curve


def one_epoch(bench: Bench, model: str) -> None:
    stock = bench.stock(model, 1, STOCK_BATCHES[model]).output
    ours = bench.ours([model], f"{model}.epochs=1")
    scaled = f"stock's scaled from {STOCK_BATCHES[model]} of {stock['batches']} batches"
    row(f"ML-1M: an epoch of {model} ({scaled}), seconds", stock["epoch"], curve(ours, model)[0]["seconds"])


def time_to_stocks_score(bench: Bench, model: str, epochs: int) -> None:
    """Training and validation, until each side has the best validation score of stock RecBole's first epochs."""
    stock, limit = bench.stock(model, epochs).output, 3 * epochs + 2
    target = max(stock["valid"])
    needed = stock["valid"].index(target) + 1
    run = bench.ours([model], f"{model}.epochs={limit}", f"{model}.stopping_step={limit}")
    work = f"ML-100K: {model} to stock's validation NDCG@10 of {target}"
    if not (reached := next((int(e["epoch"]) for e in curve(run, model) if e["valid"] >= target), None)):
        print(f"| {work}: not reached in {limit} epochs | | | | | |")
        return
    ours = run.output["results"][0]["seconds"] * reached / limit
    row(f"{work} (epochs: stock {needed}, ours {reached}), seconds", stock["fit"] * needed / len(stock["valid"]), ours)


def main(ml_1m: str, works: list[str], scratch: Path, out: Path, stock_epochs: int | None) -> None:
    large = Bench(ml_1m, scratch / "large", out)
    small = Bench("ml-100k", scratch / "small", out)
    print("| Work | Stock | Ours | Ratio | Stock NDCG@10 | Our NDCG@10 |\n|---|--:|--:|--:|--:|--:|")
    if "load" in works:
        started = perf_counter()
        Experiment.create(split_dataset(ml_1m, "loo", parse_assignments(SAME_TASK)), scratch / "split")
        seconds = perf_counter() - started
        row("ML-1M: load and split, seconds", large.stock("BPR", 0).output["load"], seconds)
    if "ml-100k" in works:
        knn, bpr, ours = in_turns(
            lambda: small.stock("ItemKNN", 1),
            lambda: small.stock("BPR", 60),
            lambda: small.ours(["ItemKNN", "BPR"], "BPR.epochs=60", "BPR.stopping_step=60"),
        )
        work = "ML-100K: ItemKNN and 60 epochs of BPR, seconds"
        row(work, knn.seconds + bpr.seconds, ours.seconds, bpr.output["ndcg"], ours)
        row("The same, CPU seconds", knn.cpu_seconds + bpr.cpu_seconds, ours.cpu_seconds)
    if "cosine" in works:
        # First, because a child's peak memory starts from its parent's, which grows once it imports torch.
        knn, ours = large.stock("ItemKNN", 1), large.ours(["CosineCF"], "CosineCF.knn_method=item")
        row("ML-1M: ItemKNN against CosineCF, seconds", knn.seconds, ours.seconds, knn.output["ndcg"], ours)
        row("The same, peak GB", knn.gigabytes, ours.gigabytes)
    if "bpr" in works or "two-tower" in works:
        # One turn, since stock RecBole takes a minute and a half.
        bpr, ours = large.stock("BPR", BPR_EPOCHS), large.ours(["BPR"], f"BPR.epochs={BPR_EPOCHS}")
        row(f"ML-1M: {BPR_EPOCHS} epochs of BPR, seconds", bpr.seconds, ours.seconds, bpr.output["ndcg"], ours)
        row("ML-1M: one full-ranking evaluation, seconds", bpr.output["evaluate"], evaluation_seconds(ours))
    if "two-tower" in works:
        ours = large.ours(["TwoTower"])
        work = f"ML-1M: 60 epochs of BPR (scaled up from {BPR_EPOCHS}) against TwoTower, seconds"
        row(work, bpr.output["fit"] * 60 / BPR_EPOCHS, ours.output["results"][0]["seconds"], None, ours)
    for model in STOCK_BATCHES:
        if model.lower() in works:
            one_epoch(large, model)
    for model, epochs in STOCK_EPOCHS.items():
        if model.lower() in works:
            time_to_stocks_score(small, model, stock_epochs or epochs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ml_1m")
    parser.add_argument("works", nargs="*", default=WORKS, help=", ".join(WORKS))
    parser.add_argument("--out", type=Path, help="keep our runs here")
    parser.add_argument("--stock-epochs", type=int, help="for sasrec and gru4rec: more give a higher score to reach")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        main(
            arguments.ml_1m,
            arguments.works,
            Path(folder),
            arguments.out or Path(folder) / "saved",
            arguments.stock_epochs,
        )
