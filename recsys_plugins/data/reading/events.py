"""The interactions of a dataset, and a count of every row that is left out."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from recsys_plugins.console import say
from recsys_plugins.data.reading.columns import choose_columns
from recsys_plugins.data.reading.names import header_names, plain
from recsys_plugins.data.reading.publishers import Opened, open_table
from recsys_plugins.data.reading.spec import DEFAULT_EVENT_WEIGHTS, Columns, DatasetSpec, Filter
from recsys_plugins.data.reading.table import Table
from recsys_plugins.data.reading.times import times, unit
from recsys_plugins.data.reading.values import ids, numbers, texts
from recsys_plugins.errors import UserError

_IDS = {"user": "user_id", "item": "item_id"}


def open_interactions(source: Path | pd.DataFrame, spec: DatasetSpec) -> Opened:
    return open_table(source, spec, header_names([*spec.columns.model_dump().values(), *spec.filters]), "dataset")


def read_events(interactions: Opened, spec: DatasetSpec) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, int]]:
    """The rows that are kept, those rated too low, and the counts of all that are not kept."""
    if spec.valid is not None and spec.test is None:
        raise UserError("The dataset has 'valid' but no 'test'. Add 'test', or remove 'valid'.")
    dropped: Counter[str] = Counter()
    parts = {"train": _read_part(interactions, spec, dropped)}
    for part, source in {"valid": spec.valid, "test": spec.test}.items():
        if source is not None:
            parts[part] = _read_part(open_interactions(source, spec), spec, dropped)
    events = _together(parts) if len(parts) > 1 else parts["train"]

    low_rated = events[:0]
    if spec.min_rating is not None:
        if "rating" not in events:
            raise UserError("dataset.min_rating needs ratings. Name them with --set dataset.columns.rating=NAME.")
        low = events["rating"] < spec.min_rating
        events, low_rated = events[~low], events[low]
        dropped[f"rating below {spec.min_rating:g}"] = len(low_rated)
    if max(spec.min_user_interactions, spec.min_item_interactions) > 1:
        events = _active_core(events, spec, dropped)
    for column in _IDS.values():
        events[column] = events[column].cat.remove_unused_categories() if dropped.total() else events[column]
    return events.reset_index(drop=True), low_rated, {reason: rows for reason, rows in dropped.items() if rows}


def read_candidates(source: Path | pd.DataFrame, spec: DatasetSpec) -> pd.DataFrame:
    table, _ = open_interactions(source, spec.model_copy(update={"names": []}))
    if table.header is False and len(table.names) > len(_IDS):
        raise UserError(f"{table.name} must have one candidate in each row: a user, then an item.")
    # Candidates often come from another program, which has its own names for the columns.
    shared = {role: name for role in _IDS if (name := getattr(spec.columns, role)) and table.named(name)}
    _, chosen = choose_columns(table, Columns(**shared, rating=None, time=None))
    read = {name: ids(table, chosen[role]) for role, name in _IDS.items()}
    for role, name in _IDS.items():
        table.refuse(chosen[role], read[name].isna(), f"names no {role}. Fill it in or remove the row.")
    return pd.DataFrame(read).reset_index(drop=True)


def _read_part(opened: Opened, spec: DatasetSpec, dropped: Counter[str]) -> pd.DataFrame:
    table, published = opened
    table, chosen = choose_columns(table, spec.columns)
    if table.frame.empty:
        raise UserError(f"{table.name} has column names but no rows.")
    events = pd.DataFrame({name: ids(table, chosen[role]) for role, name in _IDS.items()})

    def keep_only(kept: pd.Series, reason: str) -> None:
        nonlocal table, events
        if not kept.all():
            dropped[reason] += int((~kept).sum())
            table, events = table.where(kept), events[kept]

    for role, name in _IDS.items():
        keep_only(events[name].notna(), f"no {role}")
    if table.header is not False and not chosen["user"].isdigit():
        keep_only((events["user_id"] != chosen["user"]) | (events["item_id"] != chosen["item"]), "repeated header")
    for name, rule in spec.filters.items():
        for kept, reason in _checks(table, table.find(name, "dataset.filters"), rule):
            keep_only(kept.loc[events.index], reason)

    if (weights := _event_weights(table, chosen, spec)) is not None:
        events["rating"] = weights
    elif "rating" in chosen:
        ratings = numbers(table, chosen["rating"])
        unrated = spec.unrated if "unrated" in spec.model_fields_set else published.unrated
        ratings = ratings.mask(ratings == unrated)
        if without := int(ratings.isna().sum()):
            zero = "" if unrated is None else f" (empty or {unrated:g})"
            say(f"{table.name}: {without:,} rows have no rating{zero}, and count as interactions without one.")
        if without < len(ratings):
            events["rating"] = ratings
    if "time" in chosen and (read := times(table, chosen["time"], spec)) is not None:
        events["timestamp"] = read
    say(_describe_choice(table, chosen, spec, "timestamp" in events))
    return events


def _checks(table: Table, column: str, rule: Filter) -> Iterator[tuple[pd.Series, str]]:
    if rule.min is not None:
        yield ~(numbers(table, column) < rule.min), f"{column} below {rule.min:g}"
    if rule.max is not None:
        yield ~(numbers(table, column) > rule.max), f"{column} above {rule.max:g}"
    text = texts(table, column).fillna("")
    if rule.one_of:
        yield text.isin(rule.one_of), f"{column} is not {' or '.join(rule.one_of)}"
    for value in rule.none_of:
        yield text != value, f"{column} is {value or 'empty'}"
    for start in rule.not_starting_with:
        yield ~text.str.startswith(start), f"{column} starts with {start}"


def _event_weights(table: Table, chosen: dict[str, str], spec: DatasetSpec) -> pd.Series | None:
    """The weight of each row's event, if events stand in for ratings. Takes the unused role out of `chosen`."""
    asked = bool(spec.event_weights) or (spec.columns.event is not None and "event" in chosen)
    if asked and "event" not in chosen and "rating" in chosen:
        chosen["event"] = chosen.pop("rating")
    if "event" not in chosen:
        if asked:
            raise UserError(f"dataset.event_weights needs --set dataset.columns.event=NAME. {table.listing()}")
        return None
    column = chosen.pop("event")
    if "rating" in chosen and not asked:
        return None
    weights = {plain(name): weight for name, weight in (DEFAULT_EVENT_WEIGHTS | spec.event_weights).items()}
    names = ids(table, column)
    read = names.map({name: weights.get(plain(name), np.nan) for name in names.cat.categories}).astype(float)
    if asked:
        mend = "Give it one with --set dataset.event_weights.NAME=NUMBER, or leave it out with dataset.filters."
        table.refuse(column, read.isna(), f"is an event without a weight. {mend}")
    elif read.isna().any():
        say(f"{table.name}: all events in '{column}' count alike. Weigh them with dataset.event_weights.")
        return None
    chosen.pop("rating", None)
    chosen["event"] = column
    return read


def _describe_choice(table: Table, chosen: dict[str, str], spec: DatasetSpec, timed: bool) -> str:
    roles = ", ".join(f"{role} = {f'column {name}' if name.isdigit() else repr(name)}" for role, name in chosen.items())
    used = {*chosen.values(), *chosen.get("time", "").split("+"), *(table.find(name, "") for name in spec.filters)}
    others = ", ".join(repr(name) for name in table.names if name not in used)
    untimed = "" if timed else " No times, so each user's order is seeded random."
    return f"{Path(table.name).name}: {roles}{f' (other columns: {others})' if others else ''}.{untimed}"


def _together(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A split made elsewhere, as one table."""
    for part, rows in parts.items():
        if rows.empty:
            raise UserError(f"No row of the dataset's {part} file is left. Check its ids and dataset.filters.")
    units = {part: unit(rows["timestamp"]) if "timestamp" in rows else None for part, rows in parts.items()}
    if None in units.values() and any(units.values()):
        say("Times are not used, since only some of the split's files have them.")
        parts = {part: rows.drop(columns="timestamp", errors="ignore") for part, rows in parts.items()}
    elif len(set(units.values())) > 1:
        kinds = ", ".join(f"{part} has {kind}" for part, kind in units.items())
        raise UserError(f"The split's files write times differently: {kinds}. Write them all one way.")
    events = pd.concat([rows.drop(columns=list(_IDS.values())) for rows in parts.values()], ignore_index=True)
    for place, column in enumerate(_IDS.values()):
        events.insert(place, column, union_categoricals([rows[column] for rows in parts.values()]))
    sizes = [len(rows) for rows in parts.values()]
    return events.assign(part=pd.Categorical.from_codes(np.repeat(np.arange(len(parts)), sizes), list(parts)))


def _active_core(events: pd.DataFrame, spec: DatasetSpec, dropped: Counter[str]) -> pd.DataFrame:
    """Drop users and items in turn until all have enough different partners."""
    codes = {role: events[name].cat.codes.to_numpy() for role, name in _IDS.items()}
    first = ~events.duplicated(list(_IDS.values())).to_numpy()
    least = {"user": spec.min_user_interactions, "item": spec.min_item_interactions}
    rows, before = np.arange(len(events)), -1
    while len(rows) != before:
        before = len(rows)
        for role, owners in codes.items():
            enough = np.bincount(owners[rows], first[rows])[owners[rows]] >= least[role]
            dropped[f"{role} with fewer than {least[role]} interactions"] += int((~enough).sum())
            rows = rows[enough]
    return events.iloc[rows]
