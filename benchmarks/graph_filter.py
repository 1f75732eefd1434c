"""GraphFilter from a file to its table, by the ordinary command, and the time of a visitor's request to its bundle.

python benchmarks/graph_filter.py configs/datasets/gowalla.yaml [--peers ALS CosineCF] [--out saved]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from latency import print_visitor_latency
from processes import recsys


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--peers", nargs="*", default=["ALS", "CosineCF"], help="models that are run beside it")
    parser.add_argument("--out", help="a folder that keeps the experiment and the bundle; by default they are deleted")
    arguments = parser.parse_args()

    with TemporaryDirectory() as temporary:
        out = Path(arguments.out or temporary)
        print(
            "| Recall@20 / NDCG@20 | Validation | Test | CPU seconds | Seconds | Peak GB |\n|---|--:|--:|--:|--:|--:|"
        )
        for model in ["GraphFilter", *arguments.peers]:
            done = recsys("run", model, "--dataset", arguments.dataset, "--set", "protocol.topk=20", "--out", out)
            result = next(result for result in done.output["results"] if result["model"] == model)
            accuracy = [
                f"{result[stage]['recall@20']:.4f} / {result[stage]['ndcg@20']:.4f}" for stage in ("valid", "test")
            ]
            cost = f"{done.cpu_seconds:.0f} | {done.seconds:.0f} | {done.gigabytes:.2f}"
            print(f"| {model} | {' | '.join(accuracy)} | {cost} |", flush=True)
        experiment = done.output["experiment"]
        recsys("export", "GraphFilter", "--experiment", experiment, "--to", out / "bundle")
        print_visitor_latency(experiment, out / "bundle")


if __name__ == "__main__":
    main()
