"""Export's checks on every real week of a shop, with a growing log and with sliding windows. Nothing is trained.

python benchmarks/weekly_checks.py DATASET [--weeks 4 8 13] [--set dataset.KEY=VALUE]

The times must be dates. Each week's data is compared with that of the week before, with and without repeats.
The table gives the lowest value of each check. The script fails if a week is refused, or if the last week passes with
shuffled item ids.
"""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from recsys_plugins.cli.formats import markdown
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.data.loading import describe_source, load_data
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.data.reading.filters import active_core
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.splitting.making import make_split
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.report.tables import Table
from recsys_plugins.retrieval.data_checks import check_data
from recsys_plugins.settings import merge, parse_assignments, validate
from recsys_plugins.workflows.refreshing import dataset_keys

WEEK = pd.Timedelta(weeks=1)


def weekly_snapshots(
    data: Data, spec: DatasetSpec, weeks: int | None, repeats: bool
) -> Iterator[tuple[pd.Timestamp, DataSnapshot]]:
    """Yield each week's end, and its data: the last `weeks` weeks, or with None all so far."""
    times, protocol = data.events["timestamp"], load_protocol("time", {"repeats": repeats})
    start = times.min().normalize()
    for end in pd.date_range(start + (weeks or 1) * WEEK, times.max() + WEEK, freq=WEEK):
        since = end - weeks * WEEK if weeks else start
        events, returns = (
            rows if rows is None else rows[rows["timestamp"].between(since, end, inclusive="left")]
            for rows in (data.events, data.retractions)
        )
        if max(spec.min_user_interactions, spec.min_item_interactions) > 1:
            events = active_core(events, spec, Counter())
        if len(events):
            yield end, DataSnapshot.of(make_split(replace(data, events=events, retractions=returns), protocol))


def with_shuffled_items(snapshot: DataSnapshot) -> DataSnapshot:
    order = np.random.default_rng(0).permutation(len(snapshot.item_ids))
    return replace(snapshot, item_ids=Ids(snapshot.item_ids.index[order]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--weeks", type=int, nargs="*", default=[4, 8, 13], help="the lengths of the sliding windows")
    parser.add_argument("--set", action="append", default=[], metavar="dataset.KEY=VALUE")
    arguments = parser.parse_args()
    keys = dataset_keys(parse_assignments(arguments.set))
    spec = validate(DatasetSpec, merge(describe_source(arguments.dataset), keys), "dataset")
    # The limits on each user's and item's interactions are applied to each week's data, as an export would.
    data = load_data(arguments.dataset, keys | {"min_user_interactions": 1, "min_item_interactions": 1})
    data = replace(data, users=FeatureTable(), items=FeatureTable())

    rows, failures = [], []
    for weeks in [None, *arguments.weeks]:
        window, values, shuffled = f"{weeks} weeks" if weeks else "growing", defaultdict(list), []
        for repeats in (False, True):
            for (_, old), (end, new) in pairwise(weekly_snapshots(data, spec, weeks, repeats)):
                for check in check_data(old, new):
                    values[check.name].append(check.value)
                    if not check.passed:
                        failures.append(f"{window}, repeats={repeats}, until {end.date()}: {check.problem}")
            checks = check_data(old, with_shuffled_items(new))
            shuffled += [check.value for check in checks if check.name == "events kept"]
            if all(check.passed for check in checks):
                failures.append(f"{window}, repeats={repeats}: shuffled item ids passed.")
        lowest = {name: min(measured) for name, measured in values.items() if name != "end"}
        rows.append(
            {"Window": window, "Exports": len(values["rows"]), **lowest, "shuffled": max(shuffled, default=None)}
        )
    frame = pd.DataFrame(rows)
    table = Table("weeks", "The lowest value of each check", list(frame), frame.to_numpy(object).tolist())
    print(markdown(data.name, [table]), *failures, sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
