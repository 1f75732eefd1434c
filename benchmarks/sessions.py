"""From a file of sessions to a boosted mix and its bundle, by the ordinary commands with their default settings.

python benchmarks/sessions.py configs/datasets/diginetica.yaml [--members CoVisitation CosineCF] [--out saved]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from latency import print_visitor_latency
from processes import Process, recsys

MEMBERS = ["CoVisitation", "CosineCF"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--members", nargs="+", default=MEMBERS)
    parser.add_argument("--out", help="a folder that keeps the experiment and the bundle; by default they are deleted")
    arguments = parser.parse_args()

    with TemporaryDirectory() as temporary:
        out = Path(arguments.out or temporary)
        data = ["--dataset", arguments.dataset, "--protocol", "next-click", "--out", out]
        print("| Command | CPU seconds | Seconds | Peak GB |\n|---|--:|--:|--:|")
        for member in arguments.members:
            experiment = step(["run", member], data).output["experiment"]
        mix = ["--experiment", experiment, "--config", out / "mix.yaml"]
        tuned = step(["tune-hybrid", *arguments.members, "--method", "boosted"], mix).output["best"]
        tested = step(["run-hybrid"], mix).output

        print("\n| HR@20 / MRR@20 | Validation, cross-fitted for the mix | Test |\n|---|--:|--:|")
        for result in tested["results"]:
            valid = result["valid"] if result["model"] in arguments.members else tuned["cross_fitted"]
            print(f"| {result['model']} | {percentages(valid)} | {percentages(result['test'])} |")
        print(f"\nThe mix's lead metric minus that of {tested['best_member']}: {tested['difference']}\n")

        step(["export", "MixedHybrid"], ["--experiment", experiment, "--to", out / "bundle"])
        print_visitor_latency(experiment, out / "bundle")


def step(command: list[str], options: list[object]) -> Process:
    done = recsys(*command, *options)
    print(f"| {' '.join(command)} | {done.cpu_seconds:.0f} | {done.seconds:.0f} | {done.gigabytes:.2f} |", flush=True)
    return done


def percentages(metrics: dict[str, float]) -> str:
    return f"{100 * metrics['hit@20']:.2f} / {100 * metrics['mrr@20']:.2f}"


if __name__ == "__main__":
    main()
