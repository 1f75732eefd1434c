"""How much views and other events help to predict purchases, against the purchases alone.

python benchmarks/target_events.py DATASET MODEL... [--cuts DATE DATE] [--no-repeats]

Both sides are graded on the same purchases, under the protocol time. Validation chooses each side's best model.
"""

import argparse
from tempfile import TemporaryDirectory

import pandas as pd

from recsys_plugins import run
from recsys_plugins.cli.formats import markdown
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.evaluation.statistics import paired_difference
from recsys_plugins.report.tables import Table, difference_text
from recsys_plugins.store.experiment import Run

METRIC = "ndcg@10"
SIDES = {
    "Purchases alone": {"dataset.filters.event.one_of": "purchase"},
    "All events": {"protocol.target_events": "purchase"},
}


def by_buyer(best: Run) -> pd.Series:
    stage = best.split.stage("test")
    values = per_user(best.lists("test"), stage, [10])[METRIC]
    return pd.Series(values, best.split.user_ids.text(stage.evaluated)).sort_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--cuts", nargs=2, default=["2013-06-16", "2013-07-16"], help="when validation and test start")
    parser.add_argument("--no-repeats", action="store_true", help="grade only first purchases")
    arguments = parser.parse_args()
    shared = dict(zip(("protocol.valid_from", "protocol.test_from"), arguments.cuts, strict=True))
    shared["protocol.repeats"] = not arguments.no_repeats
    with TemporaryDirectory() as out:
        sides = [
            run(arguments.models, arguments.dataset, "time", shared | keys, out=out).runs for keys in SIDES.values()
        ]
        winners = [max(runs, key=lambda one: one.record.valid[METRIC]) for runs in sides]
        alone, with_views = map(by_buyer, winners)
    assert alone.index.equals(with_views.index)
    rows: list[list[object]] = [
        [runs[0].model, *(figures[METRIC] for one in runs for figures in (one.record.valid, one.record.test))]
        for runs in zip(*sides, strict=True)
    ]
    header = ["Model", *(f"{side}, {stage}" for side in SIDES for stage in ("validation", "test"))]
    print(markdown(arguments.dataset, [Table("events", f"NDCG@10 of {len(alone):,} buyers at test", header, rows)]))
    gain = difference_text(paired_difference(with_views.to_numpy(), alone.to_numpy()))
    print(f"{winners[1].model} with all events minus {winners[0].model} with purchases alone: {gain}")


if __name__ == "__main__":
    main()
