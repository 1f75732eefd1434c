"""Measure how new data differs from the data that it is to replace. Nothing here needs a trained model.

`benchmarks/weekly_checks.py` shows how close the real weeks of two shops come to each limit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from recsys_plugins.core.histories import elapsed
from recsys_plugins.pipeline.mixers.context import Statistics
from recsys_plugins.pipeline.snapshot import DataSnapshot

# The new data must have this share of the old data's number of rows, of users and of items.
MIN_SIZE = 0.5
# A sliding window that agrees with the old data may shrink further, as it does when a shop closes over Christmas.
MIN_SIZE_OF_WINDOW = 0.15
# It must have this share of the ids that the old data has in the time that both cover.
MIN_KEPT_IDS = 0.5
# If the two cover different times, they must have this share of their ids in common.
MIN_RETURNING_IDS = 0.05
# Each must have this share of the other's events in the time that both cover.
MIN_AGREEMENT = 0.75
# Without times, nobody can tell which rows a sliding window has dropped, so the limit is lower.
MIN_AGREEMENT_WITHOUT_TIMES = 0.5

# Ids are expected to return only if this share of them occurs in both halves of the old data. Sessions do not.
_RECURRING = 0.15
# A common time with fewer events than this is too short to judge by.
_FEWEST_EVENTS = 20
_SAMPLED_EVENTS = 500_000
# A changed time zone moves every event by some hours, and is no disagreement.
_TIME_TOLERANCE_DAYS = 1.0

Side = Literal["user", "item"]


@dataclass(frozen=True)
class Check:
    """One comparison of the new data with the old.

    Attributes:
        name: What was measured, such as "rows" or "user ids".
        value: The measured figure.
        limit: The lowest figure that passes.
        problem: A sentence with the figures, for the case that the check fails.
    """

    name: str
    value: float
    limit: float
    problem: str

    @property
    def passed(self) -> bool:
        return self.value >= self.limit


def check_data(old: DataSnapshot, new: DataSnapshot, use_times: bool = True) -> list[Check]:
    """Compare two snapshots of what should be the same log.

    A sliding window is data that ends later, spans at least half as much time, and agrees with the old data on the
    time that both cover. It may shrink more than other data, as it does when a shop closes over Christmas.

    Two events agree if they have the same user and item. Where histories keep repeats, their times must also be within
    a day, or be equal if they are plain numbers. Ids that do not return within the old data, such as those of anonymous
    sessions, are not expected to return in a later period.

    Without times, as in a bundle from release 0.1.0, one of the two must have half of the other's pairs of user and
    item.

    A next-click bundle stores no sessions. It records their number, each item's number of clicks, and the item and time
    of 1,000 clicks, which the new data must have too. Without times, half of the clicks must go to the same items as
    before.

    Args:
        old: The data that is in use.
        new: The data that is to replace it.
        use_times: False if the times cannot be compared, because they are only positions or were not saved.

    Returns:
        Every check that applies to this data, whether it passed or not.
    """
    checks = _content_checks(old, new, use_times)
    agrees = any(check.passed for check in checks if check.name == "events kept")
    return [*_size_checks(old, new, MIN_SIZE_OF_WINDOW if agrees and _slides(old, new) else MIN_SIZE), *checks]


def _content_checks(old: DataSnapshot, new: DataSnapshot, use_times: bool) -> list[Check]:
    """Compare the times, the ids and the events."""
    checks = []
    if use_times and (before := time_kind(old)) != (after := time_kind(new)):
        checks.append(Check("kind of time", 0, 1, f"It has {after}, where there were {before}."))
        use_times = False
    # A bundle stores no sessions, and the ids of sessions may be made up anew for each export.
    of_sessions = old.sessions or new.sessions
    sides: tuple[Side, ...] = ("item",) if of_sessions else ("user", "item")
    old_times, new_times = old.times, new.times
    if not use_times or old_times is None or new_times is None:
        checks += [_shared_ids(old, new, side, MIN_KEPT_IDS) for side in sides]
        return [*checks, _same_clicks_by_item(old, new) if of_sessions else _agreement_without_times(old, new)]

    old_end, new_end = old_times.max(), new_times.max()
    problem = f"It ends at {time_text(new_end)}, which is earlier than {time_text(old_end)}."
    checks.append(Check("end", float(elapsed(old_end, new_end)), 0, problem))
    start, end = max(old_times.min(), new_times.min()), min(old_end, new_end)
    in_old = (old_times >= start) & (old_times <= end)
    if in_old.sum() < min(_FEWEST_EVENTS, len(old_times)):
        return checks + [_shared_ids(old, new, side, MIN_RETURNING_IDS) for side in sides if _ids_recur(old, side)]
    checks += [_kept_ids(old, new, side, in_old) for side in sides]
    period = f"From {time_text(start)} to {time_text(end)}, which both cover,"
    kept = _found_clicks(old, new, in_old) if of_sessions else _found_share(old, new, in_old, timed=True)
    checks.append(Check("events kept", kept, MIN_AGREEMENT, f"{period} it lacks {1 - kept:.0%} of the earlier events."))
    if not of_sessions:
        # The old data may hold only a part of its last instant, which is a whole day if the times are days.
        known = _found_share(new, old, (new_times >= start) & (new_times < end), timed=True, known_ids=True)
        problem = f"{period} {1 - known:.0%} of its events were not there before."
        checks.append(Check("events known", known, MIN_AGREEMENT, problem))
    return checks


def time_kind(snapshot: DataSnapshot) -> str:
    """Name the snapshot's kind of time in words for a message."""
    if (times := snapshot.times) is None:
        return "no times"
    return "dates as times" if times.dtype.kind == "M" else "plain numbers as times"


def time_text(time: np.generic) -> str:
    """Return a date in ISO 8601 format to the second, or a plain number as it is."""
    return str(time.astype("datetime64[s]") if isinstance(time, np.datetime64) else time)


def _ids(snapshot: DataSnapshot, side: Side) -> pd.Index:
    """Return the ids that have events. Unsold items are left out, because they come from another file."""
    if side == "user":
        return snapshot.user_ids.index
    return snapshot.item_ids.index[: len(snapshot.item_ids) - snapshot.n_unsold]


def _numbers(snapshot: DataSnapshot, side: Side) -> np.ndarray:
    """Return the number of the user or the item of each event of `DataSnapshot.times`."""
    return snapshot.histories.owners if side == "user" else (snapshot.clicks or snapshot.histories).items


def _size(snapshot: DataSnapshot) -> tuple[int, int, int]:
    """Return the numbers of rows, of users and of items."""
    items = len(_ids(snapshot, "item"))
    if snapshot.clicks:
        return int(Statistics(snapshot).counts.sum(dtype=np.float64)), snapshot.clicks.n_sessions, items
    return len(snapshot.histories.items), len(snapshot.user_ids), items


def _renumbering(source: DataSnapshot, target: DataSnapshot, side: Side) -> np.ndarray:
    """Map each user or item number of `source` to that of `target`, or to 0 if the id has no events there."""
    return np.append(0, _ids(target, side).get_indexer(_ids(source, side)) + 1)


def _size_checks(old: DataSnapshot, new: DataSnapshot, limit: float) -> Iterator[Check]:
    for name, before, after in zip(("rows", "users", "items"), _size(old), _size(new), strict=True):
        yield Check(name, after / before, limit, f"It has far fewer {name}: {after:,} in place of {before:,}.")


def _slides(old: DataSnapshot, new: DataSnapshot) -> bool:
    """Return whether the new data ends later than the old, and spans at least half as much time."""
    before, after = old.times, new.times
    assert before is not None and after is not None
    return bool(after.max() > before.max() and np.ptp(after) >= np.ptp(before) / 2)


def _ids_recur(snapshot: DataSnapshot, side: Side) -> bool:
    """Return whether users or items come back over time. Anonymous sessions and a news site's articles do not."""
    times, numbers = snapshot.times, _numbers(snapshot, side)
    assert times is not None
    late = times > np.partition(times, len(times) // 2)[len(times) // 2]
    return not late.any() or np.isin(np.unique(numbers[late]), numbers[~late]).mean() >= _RECURRING


def _shared_ids(old: DataSnapshot, new: DataSnapshot, side: Side, limit: float) -> Check:
    """Check the common ids as a share of the smaller set, since a newer log may be far longer."""
    shared = int(np.count_nonzero(_renumbering(old, new, side)))
    total = min(len(_ids(old, side)), len(_ids(new, side)))
    return Check(f"returning {side} ids", shared / total, limit, _ids_problem(old, new, side, shared, total))


def _kept_ids(old: DataSnapshot, new: DataSnapshot, side: Side, events: np.ndarray) -> Check:
    """Check how many of the ids in these `events` of the old data are still in the new data."""
    active = np.flatnonzero(np.bincount(_numbers(old, side)[events]))
    shared = int(np.count_nonzero(_renumbering(old, new, side)[active]))
    return Check(f"{side} ids", shared / len(active), MIN_KEPT_IDS, _ids_problem(old, new, side, shared, len(active)))


def _ids_problem(old: DataSnapshot, new: DataSnapshot, side: Side, shared: int, total: int) -> str:
    before, after = _ids(old, side), _ids(new, side)
    share = f"Only {shared:,} of {total:,} {side}s are shared" if shared else f"No {side} is shared"
    lost, added = before[~before.isin(after)], after[~after.isin(before)]
    if lost.empty or added.empty:
        return f"{share}."
    return f"{share}: ids such as '{lost.min()}' are gone, and ids such as '{added.min()}' are new."


def _agreement_without_times(old: DataSnapshot, new: DataSnapshot) -> Check:
    """Check that one of the two has most of the other's events. A log may have grown, or have lost its start."""
    share = max(
        _found_share(source, target, np.ones(len(source.histories.items), bool), timed=False)
        for source, target in ((old, new), (new, old))
    )
    problem = f"The two have only {share:.0%} of their pairs of user and item in common."
    return Check("pairs", share, MIN_AGREEMENT_WITHOUT_TIMES, problem)


def _same_clicks_by_item(old: DataSnapshot, new: DataSnapshot) -> Check:
    """Check that two logs of sessions without times spread their clicks over the items in much the same way."""
    before, after = (Statistics(data).counts / _size(data)[0] for data in (old, new))
    numbers = _renumbering(old, new, "item")
    share = float(np.minimum(before[: len(numbers)], after[numbers]).sum())
    problem = f"Only {share:.0%} of its clicks go to the same items as before."
    return Check("clicks by item", share, MIN_AGREEMENT_WITHOUT_TIMES, problem)


def _found_clicks(old: DataSnapshot, new: DataSnapshot, clicks: np.ndarray) -> float:
    """Return the share of these `clicks` of the old data that the new data has too, with the same item and time."""
    old_times, new_times = old.times, new.times
    assert old_times is not None and new_times is not None
    items, times = _renumbering(old, new, "item")[_numbers(old, "item")[clicks]], old_times[clicks]
    candidates = np.isin(new_times, times)
    common_type = np.result_type(times, new_times)
    present = pd.MultiIndex.from_arrays([_numbers(new, "item")[candidates], new_times[candidates].astype(common_type)])
    return float(pd.MultiIndex.from_arrays([items, times.astype(common_type)]).isin(present).mean())


def _found_share(
    source: DataSnapshot, target: DataSnapshot, events: np.ndarray, timed: bool, known_ids: bool = False
) -> float:
    """Return the share of some events of `source` that `target` has too, or 1 if there are no such events.

    Args:
        source: The data whose events are looked for.
        target: The data in which they are looked for.
        events: A mask of the events to look for.
        timed: Whether the two have comparable times. The times must then match, unless one of the two keeps only the
            first event of each pair of user and item, whose time depends on where the data starts.
        known_ids: Leave out the events whose user or item `target` lacks. Such an id may have reached
            `min_user_interactions` or `min_item_interactions` since, which brings all its earlier events in.
    """
    users, items = _renumbering(source, target, "user"), _renumbering(source, target, "item")
    # Users are numbered by a hash of their id, so the first events are those of a fair sample of users.
    positions = np.flatnonzero(events)[:_SAMPLED_EVENTS]
    owners = np.searchsorted(source.histories.offsets, positions, side="right") - 1
    wanted = pd.DataFrame({"user": users[owners], "item": items[source.histories.items[positions]], "time": 0.0})
    sampled = np.unique(wanted["user"])
    histories = target.histories.take(sampled)
    present = pd.DataFrame({"user": sampled[histories.owners], "item": histories.items.astype(np.int64), "time": 0.0})
    tolerance = 0.0
    if timed and source.repeats and target.repeats:
        times, end = source.histories.times, source.last_time
        assert times is not None and histories.times is not None and end is not None
        wanted["time"], present["time"] = elapsed(end, times[positions]), elapsed(end, histories.times)
        tolerance = _TIME_TOLERANCE_DAYS if times.dtype.kind == "M" else 0.0
    if known_ids:
        wanted = wanted[(wanted["user"] > 0) & (wanted["item"] > 0)]
    if wanted.empty:
        return 1.0
    matches = pd.merge_asof(
        wanted.sort_values("time"),
        present.sort_values("time").assign(found=True),
        on="time",
        by=["user", "item"],
        tolerance=tolerance,
        direction="nearest",
    )
    return float(matches["found"].notna().mean())
