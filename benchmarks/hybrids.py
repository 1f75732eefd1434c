"""Tune each hybrid method on an experiment's saved runs, and show what it gains and what it costs.

python benchmarks/hybrids.py saved/<experiment> [MODEL...] [--methods logistic boosted] [--test] [--latency]
"""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import get_args

from processes import recsys

from recsys_plugins.cli.formats import markdown
from recsys_plugins.hybrid.running import gain_on_test, run_hybrid
from recsys_plugins.hybrid.tuning import Method
from recsys_plugins.report.tables import Table, difference_text, metric_label
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings, saved_members
from recsys_plugins.store.records import HYBRID

REQUESTS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment")
    parser.add_argument("models", nargs="*", help="by default, all of the experiment's")
    parser.add_argument("--methods", nargs="+", choices=get_args(Method), default=get_args(Method))
    parser.add_argument("--test", action="store_true", help="also run each tuned mix once on test")
    parser.add_argument("--latency", action="store_true", help="also time each mix's bundle; implies --test")
    parser.add_argument("--peer", help="the run whose time is the yardstick; by default the best member's")
    arguments = parser.parse_args()

    with TemporaryDirectory() as folder:
        configs = {method: Path(folder, f"{method}.yaml") for method in arguments.methods}
        tuning = ["tune-hybrid", *arguments.models, "--experiment", arguments.experiment]
        tuned = {method: recsys(*tuning, "--method", method, "--config", file) for method, file in configs.items()}
        choices = {method: HybridSettings.load(file) for method, file in configs.items()}

        experiment, first = Experiment(arguments.experiment), arguments.methods[0]
        lead, best = experiment.split.protocol.lead_metric, experiment.run(tuned[first].output["best"]["best_member"])
        peer = experiment.run(arguments.peer) if arguments.peer else best
        header = ["Method", "Tuned", "Cross-fitted", "Seconds", f"Time / {peer.model}'s", "Peak GB"]
        rows = [[f"{best.model} alone", best.record.valid[lead], None, None, None, None]]
        merits, hybrids = {rows[0][0]: best.record.valid[lead]}, {}
        for method, process in tuned.items():
            merits[method] = process.output["best"]["cross_fitted"][lead]
            seconds = process.seconds
            cost = [f"{seconds:.1f}", f"{seconds / peer.record.seconds:.2f}", f"{process.gigabytes:.2f}"]
            rows.append([method, process.output["tried"][0]["valid"][lead], merits[method], *cost])
            if arguments.test or arguments.latency:
                results = run_hybrid(experiment, choices[method], f"{HYBRID}({method})")
                hybrids[method] = results.runs[-1]
                rows[-1] += [hybrids[method].record.test[lead], difference_text(gain_on_test(results)[1])]
        if hybrids:
            header += ["Test", f"Test minus {best.model}"]
            rows[0] += [best.record.test[lead], None]

        title = f"{metric_label(lead)} of hybrids of {', '.join(choices[first].runs)}"
        notes = [f"The cross-fitted figure chooses {max(merits, key=merits.__getitem__)}."]
        tables = [Table("hybrids", title, header, rows, notes)]
        if arguments.latency:
            tables.append(latency_table(hybrids, Path(folder)))
    print(markdown(experiment.split.describe(), tables))


def latency_table(hybrids: dict[str, Run], folder: Path) -> Table:
    members = {method: saved_members(hybrid)[1] for method, hybrid in hybrids.items()}
    runs = {run.model: run for group in [*members.values(), hybrids.values()] for run in group}
    times = {name: milliseconds(run, folder / f"bundle-{place}") for place, (name, run) in enumerate(runs.items())}
    rows = []
    for method, hybrid in hybrids.items():
        for who, mixed in times[hybrid.model].items():
            slowest, model = max((times[run.model][who], run.model) for run in members[method])
            rows.append([method, who, f"{mixed:.2f}", model, f"{slowest:.2f}", f"{mixed / slowest:.1f}"])
    header = ["Method", "For", "Milliseconds", "Slowest member", "Its milliseconds", "Ratio"]
    return Table("latency", f"The median time of a bundle's list, over {REQUESTS} requests", header, rows)


def milliseconds(run: Run, folder: Path) -> dict[str, float]:
    """For known users, and for visitors with those users' last 20 items."""
    recsys("export", run.model, "--no-refit", "--to", folder, "--experiment", run.experiment.path)
    bundle, split = Bundle(folder), run.split
    users = split.stage("valid").evaluated[:REQUESTS]
    latest = split.stage("test").history.take(users).latest(20)
    requests = {
        "known users": [{"user": user} for user in split.user_ids.text(users)],
        "visitors": [{"history": split.item_ids.text(items[items > 0])} for items in latest],
    }

    def timed(request: dict) -> float:
        started = perf_counter()
        bundle.recommend(**request)
        return 1000 * (perf_counter() - started)

    return {who: median(map(timed, asked)) for who, asked in requests.items()}


if __name__ == "__main__":
    main()
