"""Read a server's log, and reduce it to one row for each user of each bundle."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from recsys_plugins.ab_testing.later_events import LaterEvents
from recsys_plugins.errors import UserError
from recsys_plugins.inputs import note_file
from recsys_plugins.serving.list_log import SUFFIX, LoggedList

_LINES_AT_ONCE = 20_000
_LINE = TypeAdapter(LoggedList)
_KEYS = ["split", "bundle", "user_id"]
# The data's last event may come before a quiet night, so the data is taken to cover this much more time.
_QUIET_TIME = pd.Timedelta(days=1)


@dataclass(frozen=True, eq=False)
class ServedUsers:
    """The users in a log.

    Attributes:
        rows: A row for each `split` (empty if there was none), `bundle` and `user_id`. It holds the number of `lists`,
            the times of the `first` and the `last`, and whether the user `chose` an item after it was listed.
        left_out: The number of the log's lines that are in no row, by the reason.
    """

    rows: pd.DataFrame
    left_out: Counter[str]


def log_files(log: Path) -> list[Path]:
    """Return the files of the log `log`, which is a folder or a single file. Raise a `UserError` if there are none."""
    if not (files := [log] if log.is_file() else sorted(log.rglob(f"*{SUFFIX}"))):
        raise UserError(f"{log} holds no log. Give the folder that 'recsys serve --log DIR' has written lists to.")
    return files


def read_served_users(files: list[Path], events: LaterEvents) -> ServedUsers:
    """Read the log's files in blocks, and look up in `events` whether each list was followed by one of its items."""
    left_out, blocks = Counter[str](), []
    lines = _parsed_lines(files, left_out)
    while block := list(islice(lines, _LINES_AT_ONCE)):
        lists = pd.DataFrame(block, columns=[*_KEYS, "time", "items"]).fillna({"split": ""})
        lists["time"] = pd.to_datetime(lists["time"], utc=True).dt.tz_localize(None)
        covered = lists["time"] <= events.end + _QUIET_TIME
        left_out["served more than a day after the last event"] += int((~covered).sum())
        lists = lists[covered]
        rows = lists.assign(lists=1, first=lists["time"], last=lists["time"], chose=events.chosen_after(lists))
        blocks.append(_by_user(rows))
    if not blocks and set(left_out) <= {"damaged"}:
        raise UserError(
            f"The log has no line that can be read ({left_out['damaged']:,} are damaged). Give the files as "
            "'recsys serve --log' wrote them, with one JSON object in each line."
        )
    if not blocks:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items()) or "none"
        raise UserError(
            f"The log has no list that names a user (its lines: {reasons}). Send user_id with each request. For a "
            "visitor, it may be the id of a cookie."
        )
    return ServedUsers(_by_user(pd.concat(blocks)), +left_out)


def _parsed_lines(files: list[Path], left_out: Counter[str]) -> Iterator[LoggedList]:
    """Yield the lists that name a user, and count the other lines in `left_out`."""
    for path in files:
        note_file(path)
        with path.open("rb") as file:
            for line in filter(bytes.strip, file):
                try:
                    logged = _LINE.validate_json(line)
                except ValidationError:  # A crash, or a copy that is made during a write, can leave half a line.
                    left_out["damaged"] += 1
                    continue
                if logged["user_id"] is None:
                    left_out["without a user_id"] += 1
                else:
                    yield logged


def _by_user(rows: pd.DataFrame) -> pd.DataFrame:
    """Merge the rows of each user, bundle and split into one."""
    merging = {"lists": "sum", "first": "min", "last": "max", "chose": "max"}
    return rows.groupby(_KEYS, as_index=False, sort=False).agg(merging)
