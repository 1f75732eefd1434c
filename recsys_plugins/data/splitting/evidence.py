"""Decide which rows are evidence and which are targets, at each stage.

Each stage sees a pair of user and item as the rows before its own cut leave it. A later purchase, higher rating, return
or dislike changes the pair for the later stages and for the bundle, and never for an earlier stage.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.data.event_kinds import named_events, purchase_events
from recsys_plugins.data.ordering import pair_keys, select_rows
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.splitters.base import KNOWN, PARTS, TEST, TRAIN, VALID
from recsys_plugins.data.splitters.by_time import reached
from recsys_plugins.data.splitting.retractions import undone_rows
from recsys_plugins.errors import UserError, unknown

_STORED_COLUMNS = ["user", "item", "rating", "timestamp"]
# For each cut, the name under which `Split` keeps what is known there, and the last part before it.
_CUTS = {"train": KNOWN, "valid": VALID, "test": TEST}


@dataclass
class Evidence:
    """The tables of a `Split`, which describes them, and the counts for its summary.

    Attributes:
        n_kept: The number of rows that are in a part, or are held-out evidence that is not graded.
        n_undone: The number of rows that a return or a dislike undid before the end of their own part.
    """

    parts: dict[str, pd.DataFrame]
    n_kept: int
    n_undone: int = 0
    known_after: dict[str, pd.DataFrame] = field(default_factory=dict)
    hidden_after: dict[str, pd.DataFrame] = field(default_factory=dict)
    line_values: dict[str, pd.DataFrame] = field(default_factory=dict)


def row_meanings(events: pd.DataFrame, protocol: Protocol, with_returns: bool) -> dict[str, np.ndarray]:
    """Return those of these columns that the events call for.

    `target` marks the events of the kinds in `protocol.target_events`. `units` is the quantity that a return can take
    back, which is 0 unless the row is a purchase. `value` is the price times the quantity.
    """
    columns: dict[str, Any] = {}
    if protocol.target_events:
        columns["target"] = is_target(events, protocol.target_events)
    quantities = events["quantity"].fillna(1).to_numpy() if "quantity" in events else np.float64(1)
    if with_returns:
        columns["units"] = quantities * is_purchase(events)
    if "price" in events:
        columns["value"] = events["price"].to_numpy() * quantities
    return columns


def is_purchase(events: pd.DataFrame) -> np.ndarray:
    """Return a mask of the purchases. If no kind of event is called one, every row counts as a purchase."""
    purchases = purchase_events(events["event"].dropna().unique()) if "event" in events else []
    return events["event"].isin(purchases).to_numpy() if purchases else np.ones(len(events), bool)


def is_target(events: pd.DataFrame, target_events: list[str]) -> np.ndarray:
    """Return a mask of the events of the kinds `target_events`. A kind that the data lacks raises a UserError."""
    if "event" not in events:
        raise UserError("protocol.target_events needs kinds of event. Name them with --set dataset.columns.event=NAME.")
    names, targets = sorted(events["event"].dropna().unique()), []
    for wanted in target_events:
        if not (found := named_events(wanted, names)):
            raise UserError(f"protocol.target_events: {unknown('positive event', wanted, names)}")
        targets += found
    return events["event"].isin(targets).to_numpy()


def parts_in_time(others: pd.DataFrame, rows: pd.DataFrame, protocol: Protocol, ordered: bool) -> np.ndarray:
    """Return the part in whose time each of the `others` falls, given the `rows` whose parts have been chosen.

    If the split does not follow time, that is training. A row of a held-out file is never before that file's part.
    """
    parts = others["part"].to_numpy(copy=True) if "part" in others else np.full(len(others), TRAIN)
    for part in (VALID, TEST) if ordered and len(others) else ():
        if (key := f"{PARTS[part]}_from") in protocol.cuts:
            late = reached(pd.concat([rows["timestamp"], others["timestamp"]]), protocol, key)[len(rows) :]
        elif len(held_out := rows[rows["part"] == part]):
            late = protocol.splitter.at_or_after(held_out, others)
        else:
            continue
        parts[late] = np.maximum(parts[late], part)
    return parts


def decide_evidence(
    rows: pd.DataFrame, repeats: pd.DataFrame, retractions: pd.DataFrame, protocol: Protocol, ordered: bool
) -> Evidence:
    """Work out the targets of each part, and all that is known at its end.

    Args:
        rows: The sorted rows with their `part`, and with the columns of `row_meanings`.
        repeats: The rows that `first_of_each_pair` took out of them.
        retractions: Numbered returns and dislikes.
        protocol: The settings of the split.
        ordered: Whether each user's parts follow one another in time.
    """
    repeats_matter = len(repeats) and "rating" in rows
    if not (repeats_matter or len(retractions) or "target" in rows or "value" in rows):
        # No later row can change an earlier one. Large logs are mostly of this kind, so the work below is skipped.
        return Evidence(_by_part(rows, np.True_), len(rows))
    retractions = retractions.assign(part=parts_in_time(retractions, rows, protocol, ordered))
    if len(repeats):
        rows = _with_repeats(rows, repeats, parts_in_time(repeats, rows, protocol, ordered))
    part = rows["part"].to_numpy()
    undone, units_back = undone_rows(rows, retractions)
    of_target_kind = rows["target"].to_numpy() if "target" in rows else np.ones(len(rows), bool)
    pairs = None if protocol.repeats else _Pairs(rows, of_target_kind, protocol.splitter.cuts_by_time)
    dislikes = retractions[retractions["returned"].isna()]

    evidence = Evidence({}, 0)
    stored, stored_rows = np.zeros(len(rows), bool), rows.copy(deep=False)
    for name, last_part in _CUTS.items():
        known, known_rows = (part <= last_part) & (undone > last_part), rows
        lines = targets = known & of_target_kind
        hidden = [dislikes[dislikes["part"] <= last_part]]
        if pairs is not None:
            firsts = pairs.earliest(lines)
            targets = pairs.new_among(firsts)
            if protocol.keeps_every_event:
                hidden.append(rows[firsts])
            else:
                known, known_rows = firsts, pairs.with_highest_ratings(rows, lines)
        if name == "train":
            added = known
        elif protocol.splitter.grades_clicks:
            # A held-out session stays as it happened. Otherwise a later row would change an earlier click's history.
            added = part == last_part
        else:
            added = targets & (part == last_part)
        stored |= added
        if "rating" in rows:
            stored_rows["rating"] = np.where(added, known_rows["rating"], stored_rows["rating"])
        if (known != stored).any() or not _same_ratings(known_rows, stored_rows, known):
            evidence.known_after[name] = select_rows(known_rows.filter([*_STORED_COLUMNS, "part"]), known)
        if len(hidden_pairs := pd.concat(table[["user", "item"]] for table in hidden)):
            evidence.hidden_after[name] = hidden_pairs.drop_duplicates().sort_values(
                ["user", "item"], ignore_index=True
            )
        if "value" in rows and name != "train":
            evidence.line_values[name] = _line_values(rows, lines & (part == last_part), units_back)
    evidence.parts = _by_part(stored_rows, stored, with_targets=protocol.splitter.grades_clicks)
    evidence.n_undone = int(np.sum((undone <= part) & ~stored))
    evidence.n_kept = len(rows) - evidence.n_undone if protocol.keeps_every_event else int(stored.sum())
    return evidence


class _Pairs:
    """Groups rows by their pair of user and item, for a protocol that grades each pair only once."""

    def __init__(self, rows: pd.DataFrame, of_target_kind: np.ndarray, cuts_by_time: bool) -> None:
        self._pair, distinct = pd.factorize(pair_keys(rows))
        self._part, self._had = rows["part"].to_numpy(), np.zeros(len(distinct), bool)
        # An item that is bought again after its return is new again. But where each user has a fixed number of targets,
        # a pair can only be graded in the part that it was first dealt to.
        first_part = np.full(len(distinct), TEST)
        np.minimum.at(first_part, self._pair[of_target_kind], self._part[of_target_kind])
        self._can_be_graded = (self._part == first_part[self._pair]) | cuts_by_time

    def earliest(self, chosen: np.ndarray) -> np.ndarray:
        """Return a mask of each pair's first row among the `chosen`, taken from the earliest part that has one."""
        places = np.flatnonzero(chosen)
        keys, lowest = (
            self._part[places].astype(np.int64) << 32 | places,
            np.full(len(self._had), np.iinfo(np.int64).max),
        )
        np.minimum.at(lowest, self._pair[places], keys)
        firsts = np.zeros(len(chosen), bool)
        firsts[places] = keys == lowest[self._pair[places]]
        return firsts

    def new_among(self, firsts: np.ndarray) -> np.ndarray:
        """Return a mask of the `firsts` whose pair was not among those of the previous call."""
        new = firsts & ~self._had[self._pair] & self._can_be_graded
        self._had[:] = False
        self._had[self._pair[firsts]] = True
        return new

    def with_highest_ratings(self, rows: pd.DataFrame, chosen: np.ndarray) -> pd.DataFrame:
        """Return the rows, each with the highest rating that its pair has among the `chosen`."""
        if "rating" not in rows:
            return rows
        highest = np.full(len(self._had), np.nan)
        np.fmax.at(highest, self._pair[chosen], rows["rating"].to_numpy()[chosen])
        return rows.assign(rating=highest[self._pair])


def _with_repeats(rows: pd.DataFrame, repeats: pd.DataFrame, parts: np.ndarray) -> pd.DataFrame:
    """Put the repeats back in their places. Each gets its part in time, or its pair's part if that is later."""
    repeats = repeats.assign(part=np.maximum(parts, rows["part"].to_numpy()[repeats["first"]]))
    places = repeats["position"].to_numpy(np.int64) - np.arange(len(repeats))
    columns = {name: np.insert(rows[name].to_numpy(), places, repeats[name].to_numpy()) for name in rows}
    return pd.DataFrame(columns, copy=False)


def _same_ratings(rows: pd.DataFrame, others: pd.DataFrame, chosen: np.ndarray) -> bool:
    return "rating" not in rows or rows["rating"][chosen].equals(others["rating"][chosen])


def _line_values(rows: pd.DataFrame, chosen: np.ndarray, units_back: np.ndarray) -> pd.DataFrame:
    """Return the `user`, `item` and `value` of the chosen rows, less the value of the units that came back."""
    lines, back = select_rows(rows.filter(["user", "item", "value", "units"]), chosen), units_back[chosen]
    if "units" in lines:
        lines["value"] *= 1 - (back / lines.pop("units")).where(back > 0, 0)
    return lines.sort_values(["user", "item", "value"], ignore_index=True)


def _by_part(rows: pd.DataFrame, chosen: np.ndarray | np.bool_, with_targets: bool = False) -> dict[str, pd.DataFrame]:
    """Return the chosen rows of each part. `with_targets` keeps the column `target` in the held-out parts."""
    part, parts = rows["part"].to_numpy(), {}
    for number, name in enumerate(PARTS):
        if (in_part := (part == number) & chosen).any() or number in (TRAIN, VALID, TEST):
            columns = [*_STORED_COLUMNS, "target"] if with_targets and number >= VALID else _STORED_COLUMNS
            parts[name] = select_rows(rows.filter(columns), in_part)
    return parts
