"""Tune each hybrid method on an experiment's saved runs, and show what it gains and how long it takes.

python benchmarks/hybrids.py saved/<experiment> [MODEL...] [--test]
"""

import argparse
from time import perf_counter
from typing import get_args

from recsys_plugins.cli.formats import markdown
from recsys_plugins.hybrid.running import gain_on_test, run_hybrid
from recsys_plugins.hybrid.tuning import Method, tune
from recsys_plugins.report.tables import Table, difference_text, metric_label
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.records import HYBRID


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment")
    parser.add_argument("models", nargs="*", help="by default, all of the experiment's")
    parser.add_argument("--test", action="store_true", help="also run each tuned mix once on test")
    parser.add_argument("--peer", default="TwoTower", help="the run whose time is the yardstick")
    arguments = parser.parse_args()

    experiment = Experiment(arguments.experiment)
    lead, peer = experiment.split.protocol.lead_metric, experiment.run(arguments.peer)
    rows, merits = [], {}
    for method in get_args(Method):
        started = perf_counter()
        tuning = tune(experiment, arguments.models, method)
        seconds, merits[method] = perf_counter() - started, tuning.cross_fitted[lead]
        row = [method, tuning.tried[0].valid[lead], merits[method], f"{seconds:.1f}"]
        row.append(f"{seconds / peer.record.seconds:.2f}")
        if arguments.test:
            results = run_hybrid(experiment, tuning.choice, f"{HYBRID}({method})")
            row += [results.runs[-1].record.test[lead], difference_text(gain_on_test(results)[1])]
        rows.append(row)

    best = experiment.run(tuning.best_member)
    header = ["Method", "Tuned", "Cross-fitted", "Seconds", f"Time / {peer.model}'s"]
    alone = [f"{best.model} alone", best.record.valid[lead], None, None, None]
    if arguments.test:
        header += ["Test", f"Test minus {best.model}"]
        alone += [best.record.test[lead], None]
    title = f"{metric_label(lead)} of hybrids of {', '.join(tuning.choice.runs)}"
    merits = {alone[0]: best.record.valid[lead], **merits}
    notes = [f"The cross-fitted figure chooses {max(merits, key=merits.__getitem__)}."]
    print(markdown(experiment.split.describe(), [Table("hybrids", title, header, [alone, *rows], notes)]))


if __name__ == "__main__":
    main()
