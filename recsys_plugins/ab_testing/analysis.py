"""Measure each arm of an A/B test, and say whether the arms differ. This is the command `recsys ab-test`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.ab_testing import statistics
from recsys_plugins.ab_testing.later_events import LaterEvents, read_later_events
from recsys_plugins.ab_testing.log_reading import log_files, read_served_users
from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.statistics import Difference, Interval
from recsys_plugins.serving.traffic import TrafficSplit

MEASURES = {
    "chose_listed": "share of users who chose a listed item",
    "events": "events per user",
    "revenue": "revenue per user",
}
# The sizes are checked in every test, so a false alarm must be much rarer than a false difference.
_SIZES_ALARM = 0.001


@dataclass(frozen=True)
class Estimate:
    """One measure of one arm.

    Attributes:
        mean: The mean over the arm's users.
        ci: Its 95% confidence interval.
        difference: The mean minus the control's. It is None for the control, and if users were not assigned by a split.
    """

    mean: float
    ci: Interval
    difference: Difference | None


@dataclass(frozen=True)
class Arm:
    """The users who got their lists from one bundle.

    Attributes:
        name: The bundle's name.
        users: The number of users.
        expected_share: The share of all users that the split gives this arm, or None if there was no split.
        measures: The estimates, by the keys of `MEASURES`. An arm of fewer than two users has none.
    """

    name: str
    users: int
    expected_share: float | None
    measures: dict[str, Estimate]


@dataclass(frozen=True)
class AbTest:
    """The result of an A/B test.

    Attributes:
        arms: The arms, the control first.
        sizes_p_value: How likely sizes as uneven as the arms' are under the split, or None if there was no split.
        notes: Sentences about what was counted and what was left out.
    """

    arms: list[Arm]
    sizes_p_value: float | None
    notes: list[str]

    @property
    def warnings(self) -> list[str]:
        """Sentences on why the comparison cannot be trusted."""
        if self.sizes_p_value is None or self.sizes_p_value >= _SIZES_ALARM:
            return []
        total = sum(arm.users for arm in self.arms)
        sizes = ", ".join(f"{a.name} has {a.users / total:.1%} instead of {a.expected_share:.1%}" for a in self.arms)
        return [
            f"The arms' sizes do not match the split: of {total:,} users, {sizes}. Check whether a part of the log is "
            "missing, or whether one bundle's requests fail."
        ]

    @property
    def verdict(self) -> str:
        """The conclusion, in a sentence or two."""
        if self.sizes_p_value is None:
            return "The bundles are not compared, because users were not assigned at random. Serve them with --split."
        if self.warnings:
            return "There is no verdict, because the arms' sizes do not match the split."
        control = self.arms[0].name
        gaps = [(arm.name, key, e.difference) for arm in self.arms for key, e in arm.measures.items() if e.difference]
        if not gaps:
            return "There is no verdict, because an arm needs at least two users."
        findings = [
            f"{name} is {gap.verdict} than {control} in {MEASURES[key]}"
            + ("." if gap.relative is None else f" ({gap.relative:+.1%}).")
            for name, key, gap in gaps
            if gap.significant
        ]
        return " ".join(findings) or f"No arm differs clearly from {control}. The intervals show what gap is possible."

    def to_json(self) -> dict[str, Any]:
        """Return the result as `recsys ab-test --json` prints it."""
        return asdict(self) | {"warnings": self.warnings, "verdict": self.verdict}


def ab_test(log: Path, dataset: DatasetSource, settings: Mapping[str, Any]) -> AbTest:
    """Measure what users did after they were served, and compare each arm with the control.

    Args:
        log: The folder that `recsys serve --log` wrote. Of several splits in it, the latest is analysed.
        dataset: The events since the test began. Earlier ones may be among them.
        settings: The `dataset.*` keys that say how to read it, and `protocol.target_events`.
    """
    files, events = log_files(log), read_later_events(dataset, settings)
    served = read_served_users(files, events)
    if served.rows.empty or served.rows["first"].min() > events.end:
        raise UserError(
            f"The data ends at {_moment(events.end)}, before the first list in the log was served. Give the events "
            "that followed the lists, with their times in UTC or with a time zone."
        )
    split, rows = _latest_test(served.rows)
    served.left_out["not assigned by the latest --split"] = int(served.rows["lists"].sum() - rows["lists"].sum())
    users = rows.groupby(["bundle", "user_id"], as_index=False).agg(
        first=("first", "min"), chose_listed=("chose", "max")
    )
    if not events.user_ids.numbers(users["user_id"]).any():
        raise UserError(
            f"None of the log's users, such as '{users['user_id'].iloc[0]}', is in the data, whose users are like "
            f"'{events.user_ids.index[0]}'. Name the column with the requests' ids: --set dataset.columns.user=NAME."
        )
    users = users.join(events.totals_after(users["user_id"], users["first"]))
    notes = [
        f"{rows['lists'].sum():,} lists were served from {_moment(rows['first'].min())} to "
        f"{_moment(rows['last'].max())}. Each user's events count from their first list to {_moment(events.end)}.",
        *(f"Log lines left out, {why}: {count:,}." for why, count in (+served.left_out).items()),
        *_coverage_notes(events, rows["first"].min()),
    ]
    return compare_arms(users, split, notes)


def compare_arms(users: pd.DataFrame, split: TrafficSplit | None, notes: list[str]) -> AbTest:
    """Estimate each arm's measures and, if there was a split, test their differences from the control's.

    Args:
        users: A row for each user of each arm, with the arm's name as `bundle`, and with columns of `MEASURES`.
        split: What assigned the users to the arms, if anything did.
        notes: They become the result's notes.
    """
    names = split.arms if split else sorted(users["bundle"].unique())
    groups = {name: users[users["bundle"] == name] for name in names}
    values = {
        (name, key): group[key].to_numpy()
        for name, group in groups.items()
        for key in MEASURES
        if key in group and len(group) > 1
    }
    differences = statistics.corrected_together(
        {
            (name, key): statistics.unpaired_difference(values[name, key], values[names[0], key])
            for name, key in values
            if split and name != names[0] and (names[0], key) in values
        }
    )
    arms = [Arm(name, len(group), split.shares[name] if split else None, {}) for name, group in groups.items()]
    for (name, key), of_users in values.items():
        estimate = Estimate(float(of_users.mean()), statistics.mean_interval(of_users), differences.get((name, key)))
        arms[names.index(name)].measures[key] = estimate
    sizes = [arm.users for arm in arms]
    sizes_p_value = statistics.sizes_p_value(sizes, [split.shares[name] for name in names]) if split else None
    return AbTest(arms, sizes_p_value, notes)


def _latest_test(rows: pd.DataFrame) -> tuple[TrafficSplit | None, pd.DataFrame]:
    """Return the latest split that has several arms, and the rows that it assigned. Without one, return all rows.

    Splits are never pooled: an arm whose share grew would have had its users for a shorter time than the others.
    """
    oldest_first = rows.groupby("split")["last"].max().sort_values().index
    splits = {text: TrafficSplit.parse(text) for text in oldest_first if text}
    if not (tests := [split for split in splits.values() if len(split.arms) > 1]):
        return None, rows
    # A restart may have named the same arms in another order.
    return tests[-1], rows[rows["split"].isin([text for text, split in splits.items() if split == tests[-1]])]


def _coverage_notes(events: LaterEvents, first_list: pd.Timestamp) -> list[str]:
    """Return sentences about events that may have followed a list, but that the data does not show."""
    notes = list(events.notes)
    if events.start > first_list + pd.Timedelta(days=1):
        notes.append(f"The data starts only at {_moment(events.start)}, so earlier events are missing from all arms.")
    return notes


def _moment(time: pd.Timestamp) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
