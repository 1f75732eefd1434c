"""Each plugin's NDCG@10 here and in stock RecBole, on one split of ML-100K under `ratio`.

python benchmarks/in_stock_recbole.py [MODEL...]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from recsys_plugins import run
from recsys_plugins.models.registry import find_model, plugin_names
from recsys_plugins.testing.stock import run_in_stock


def main(models: list[str], folder: Path) -> None:
    print("| Model | Here | In stock RecBole | Difference |\n|---|--:|--:|--:|")
    for model in models:
        results = run(model, "ml-100k", "ratio", out=folder / "saved")
        if results.failed:
            print(f"| {model} | | | refused: {results.failed[model]} |", flush=True)
            continue
        here = results.runs[0].record.test["ndcg@10"]
        theirs = run_in_stock(find_model(model).model_class, {}, results.experiment.split, folder / model)
        there = theirs["test"]["ndcg@10"]
        print(f"| {model} | {here:.4f} | {there:.4f} | {there / here - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(sys.argv[1:] or [name for name in plugin_names() if name != "Random"], Path(scratch))
