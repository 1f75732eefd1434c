"""Read the interactions of a dataset, and count every row that is left out."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from recsys_plugins.console import logger
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.names import header_names, untyped
from recsys_plugins.data.reading import feedback
from recsys_plugins.data.reading.clocks import FileEvents, with_sound_times
from recsys_plugins.data.reading.columns import choose_columns, describe_choice
from recsys_plugins.data.reading.files import matching_files
from recsys_plugins.data.reading.filters import active_core, duplicate_rows, failing_rows
from recsys_plugins.data.reading.lists import are_sorted_by_id, read_baskets, read_lists
from recsys_plugins.data.reading.nested import with_events_unpacked
from recsys_plugins.data.reading.placeholders import warn_of_placeholders
from recsys_plugins.data.reading.plausibility import refuse_implausible
from recsys_plugins.data.reading.publishers import open_table
from recsys_plugins.data.reading.session_rows import with_histories_unpacked
from recsys_plugins.data.reading.sessions import with_sessions
from recsys_plugins.data.reading.spec import ID_COLUMNS, ColumnRoles, DatasetSpec, TableInput
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.times import times, without_zone
from recsys_plugins.data.reading.values import ids, without_unused
from recsys_plugins.errors import UserError

_COLUMNS = [*ID_COLUMNS.values(), "rating", "timestamp", "basket", "part"]
_COLUMNS += ["event", "quantity", "price", "session", "anonymous", "line"]
# If only some files have one of these columns, the other files' rows have no value in it.
_MAY_BE_MISSING = ["rating", "quantity", "price"]
# A column with more different values than this does not hold kinds of event, whatever its name.
_MOST_EVENT_KINDS = 200


def open_interactions(sources: list[TableInput], spec: DatasetSpec, for_training: bool = False) -> list[RawTable]:
    """Return a table for each file or DataFrame in `sources`, and for each file that a pattern there matches."""
    known = header_names([*spec.columns.model_dump().values(), *spec.filters])
    if spec.layout == "lists":
        return [read_lists(source, spec, known) for source in matching_files(sources)]
    if spec.layout == "baskets":
        if spec.test or spec.candidates is not None:
            raise UserError("Baskets without ids cannot be matched with a file of 'test' or 'candidates'. Remove it.")
        return read_baskets(list(matching_files(sources)), spec, known)
    tables = (open_table(source, spec, known, "dataset") for source in matching_files(sources))
    if spec.history is not None:
        return [with_histories_unpacked(table, spec, for_training) for table in tables]
    return [with_events_unpacked(table, spec) for table in tables]


def read_events(interactions: list[RawTable], spec: DatasetSpec, keep_anonymous: bool) -> Data:
    """Build a dataset from the tables of its interactions, without its features and candidates.

    The events stay in the order of the files and of their rows. Rows that name a session but no user are dropped,
    unless `keep_anonymous`.
    """
    if spec.valid is not None and spec.test is None:
        raise UserError("The dataset has 'valid' but no 'test'. Add 'test', or remove 'valid'.")
    held_out = {part: open_interactions(files, spec) for part in ("valid", "test") if (files := getattr(spec, part))}
    dropped: Counter[str] = Counter()
    tables = {"train": interactions, **held_out}
    parts = {part: _read_part(files, spec, dropped, keep_anonymous) for part, files in tables.items()}
    events = _concatenated(with_sound_times(parts, spec, dropped))
    times_are_positions = spec.has_lines and "timestamp" not in events
    if times_are_positions and all(map(are_sorted_by_id, interactions)):
        times_are_positions = False
        logger.info("Every line's items are sorted by id, so they give no order of events, unless protocol.ties=file.")
    elif times_are_positions:
        logger.info("The order in a line is the user's order of events.")
        events["timestamp"] = events.groupby("user_id").cumcount() + 1
    elif "basket" in events and not spec.columns.is_given("basket") and 1 < len(events) == events["basket"].nunique():
        logger.info("Baskets are not read, since every row has another id for one.")
        del events["basket"]

    events, retractions = feedback.set_aside_non_positives(events, spec, dropped)
    weights, low_rated = _weigh_events(events, spec), events[:0].copy()
    may_be_labels = "rating" in events and not weights and not spec.columns.is_given("label")
    if may_be_labels and feedback.are_labels(events["rating"]):
        logger.info(
            "The ratings are only 0 and 1, so they say whether it happened. To keep both: dataset.columns.label=none."
        )
        zero = events.pop("rating") == 0
        events, dropped["rating of 0 among 0 and 1"] = events[~zero], int(zero.sum())
    elif spec.min_rating is not None:
        if "rating" not in events:
            raise UserError("dataset.min_rating needs ratings. Name them with --set dataset.columns.rating=NAME.")
        low = events["rating"] < spec.min_rating
        events, low_rated = events[~low], events[low]
        dropped[f"rating below {spec.min_rating:g}"] = len(low_rated)
    rare_items = []
    if spec.limits_counts:
        items, events = set(events["item_id"].unique()), active_core(events, spec, dropped)
        rare_items = sorted(items - set(events["item_id"].unique()))
    for column in events.columns.intersection([*ID_COLUMNS.values(), "basket"]):
        events[column] = without_unused(events[column])
    if spec.check_plausibility:
        refuse_implausible(events, spec.name)
        if spec.layout == "rows" and not spec.has_lines:
            warn_of_placeholders(events, interactions, spec)
    first = next((table for table in interactions if len(table.frame)), interactions[0])
    item_column = choose_columns(first, spec.columns)[1]["item"] if spec.layout == "rows" else None
    item_filters = [rule for name, rule in spec.filters.items() if first.find(name, "dataset.filters") == item_column]
    return Data(
        spec.name,
        events.filter(_COLUMNS).reset_index(drop=True),
        dropped=dict(+dropped),
        caveat=spec.caveat,
        low_rated=low_rated,
        retractions=retractions,
        rare_items=rare_items,
        event_weights=weights,
        times_are_positions=times_are_positions,
        session_gap=spec.session_gap,
        item_column=item_column,
        filtered_items=[value for rule in item_filters for value in rule.none_of],
    )


def event_times(table: RawTable, spec: DatasetSpec, keep_anonymous: bool) -> pd.Series:
    """Return the times of those rows of a table that are read as events, indexed by their positions in the table."""
    table = replace(table, frame=table.frame.reset_index(drop=True))
    with_duplicates = spec.model_copy(update={"deduplicate": None})
    return without_zone(_read_file(table, with_duplicates, Counter(), [], keep_anonymous)["timestamp"])


def read_candidates(source: TableInput, spec: DatasetSpec) -> pd.DataFrame:
    """Read a file of fixed negatives as a table with the columns `user_id` and `item_id`."""
    found = []
    for table in open_interactions([source], spec.model_copy(update={"names": [], "history": None})):
        if table.header is False and len(table.names) > len(ID_COLUMNS):
            raise UserError(f"{table.name} must have one candidate in each row: a user, then an item.")
        # Candidates often come from another program, so the dataset's column names apply only if the file has them.
        shared = {role: name for role in ID_COLUMNS if (name := getattr(spec.columns, role)) and table.named(name)}
        _, chosen = choose_columns(table, ColumnRoles(**shared, rating=None, time=None))
        found.append(pd.DataFrame({name: ids(table, chosen[role]) for role, name in ID_COLUMNS.items()}))
        for role, name in ID_COLUMNS.items():
            table.refuse(chosen[role], found[-1][name].isna(), f"names no {role}. Fill it in or remove the row.")
    return pd.concat(found, ignore_index=True)


def _read_part(
    files: list[RawTable], spec: DatasetSpec, dropped: Counter[str], keep_anonymous: bool
) -> list[FileEvents]:
    """Return the name and the events of each table of one part of the dataset.

    Empty tables, such as the log of a quiet day, are skipped unless all are empty.
    """
    described: list[dict[str, str]] = []
    filled = [table for table in files if len(table.frame)] or files[:1]
    pieces = [(table.name, _read_file(table, spec, dropped, described, keep_anonymous)) for table in filled]
    if len(files) > 1:
        logger.info(f"Read {len(files):,} files, from {files[0].name} to {files[-1].name}.")
    return pieces


def _read_file(
    table: RawTable, spec: DatasetSpec, dropped: Counter[str], described: list[dict[str, str]], keep_anonymous: bool
) -> pd.DataFrame:
    """Return the events of one table, and add the rows that were left out to the counts in `dropped`.

    The choice of columns is logged and added to `described`, unless an earlier table had the same choice.
    """
    table, chosen = choose_columns(table, spec.columns)
    if table.frame.empty:
        raise UserError(f"{table.name} has column names but no rows.")
    events = pd.DataFrame({name: ids(table, chosen[role]) for role, name in ID_COLUMNS.items()})
    events = with_sessions(events, table, chosen, spec, keep_anonymous)

    def drop(*failures: tuple[np.ndarray | pd.Series, str]) -> None:
        """Remove the rows that any of the masks marks. Each row is counted under the first reason that applies."""
        nonlocal table, events
        kept = np.ones(len(events), bool)
        for failing, reason in failures:
            dropped[reason] += int(np.count_nonzero(kept & np.asarray(failing)))
            kept &= ~np.asarray(failing)
        table, events = table.where(kept), events if kept.all() else events[kept]

    headers = (events["user_id"] == chosen["user"]) & (events["item_id"] == chosen["item"])
    drop(
        *((events[name].isna(), f"no {role}") for role, name in ID_COLUMNS.items()),
        (headers & (table.header is not False and not chosen["user"].isdigit()), "repeated header"),
    )
    if spec.deduplicate:
        drop((duplicate_rows(events, table, chosen.get("time"), spec), f"not the {spec.deduplicate} row of its pair"))
    for name, rule in spec.filters.items():
        drop(*failing_rows(table, table.find(name, "dataset.filters"), rule, spec))
    if "label" in chosen:
        if (negative := feedback.did_not_happen(table, chosen["label"], spec.columns.is_given("label"))) is None:
            feedback.reconsider_label(table, chosen, spec)
        else:
            drop((negative, f"{untyped(chosen['label'])} is 0"))

    unrated = spec.unrated if "unrated" in spec.model_fields_set else table.unrated
    read = {"event": feedback.event_names(table, chosen, spec)}
    read["rating"] = feedback.ratings(table, chosen["rating"], unrated) if "rating" in chosen else None
    read["time"] = times(table, chosen["time"], spec) if "time" in chosen else None
    read["basket"] = _baskets(table, chosen["basket"], spec.columns.is_given("basket")) if "basket" in chosen else None
    read |= {role: feedback.amounts(table, chosen, role, spec) for role in ("quantity", "price")}
    for role, values in read.items():
        if values is None:
            chosen.pop(role, None)
        else:
            events["timestamp" if role == "time" else role] = values
    if chosen not in described:
        described.append(chosen)
        logger.info(describe_choice(table, chosen, spec))
    return events


def _baskets(table: RawTable, column: str, asked: bool) -> pd.Series | None:
    """Return the basket id of each row. Unreadable ids are an error if the user `asked` for them, or else give None."""
    try:
        return ids(table, column)
    except UserError as error:
        if asked:
            raise
        # Most protocols need no baskets, so a column that was only recognised does not stop the run.
        logger.info(f"Baskets are not read. {error}")
        return None


def _weigh_events(events: pd.DataFrame, spec: DatasetSpec) -> dict[str, float]:
    """If there are no ratings and every event has a weight, make those the ratings, and return the weights."""
    if "event" not in events:
        return {}
    # The kinds that were set aside keep their weights, since a request may name them.
    weights = {name: weight for name, weight in feedback.weights_of(events["event"], spec).items() if weight <= 0}
    names = events["event"] = without_unused(events["event"])
    weights |= feedback.weights_of(names, spec)
    if len(names.cat.categories) > _MOST_EVENT_KINDS:
        del events["event"]
    if "rating" in events:
        return {}
    if not names.isin(list(weights)).all():
        unweighted = ", ".join(map(repr, names.cat.categories.difference(list(weights))[:10])) or "an empty one"
        logger.info(
            f"All events count alike, since some have no weight: {unweighted}. Give them dataset.event_weights."
        )
        return {}
    events["rating"] = names.map(weights).astype(float)
    return weights


def _concatenated(parts: dict[str, list[pd.DataFrame]]) -> pd.DataFrame:
    """Join the events of all files. If the user supplied the split, the column `part` names each row's part."""
    sizes = {part: sum(map(len, pieces)) for part, pieces in parts.items()}
    if len(parts) > 1 and (empty := [part for part, size in sizes.items() if not size]):
        raise UserError(f"No row of the dataset's {empty[0]} file is left. Check its ids and dataset.filters.")
    pieces = [rows for pieces in parts.values() for rows in pieces if len(rows)] or parts["train"][:1]
    if len(pieces) == 1:
        return pieces[0]
    shared = [column for column in pieces[0] if all(column in rows for rows in pieces)]
    if "timestamp" not in shared and any("timestamp" in rows for rows in pieces):
        logger.info("Times are not used, since only some of the files have them.")
    categorical = [column for column in shared if pieces[0][column].dtype == "category"]
    plain = [*_MAY_BE_MISSING, *set(shared).difference(categorical, _MAY_BE_MISSING)]
    events = pd.concat([rows.filter(plain) for rows in pieces], ignore_index=True)
    for column in categorical:
        events[column] = union_categoricals([rows[column] for rows in pieces])
    if len(parts) > 1:
        numbers = np.repeat(np.arange(len(parts), dtype=np.int8), list(sizes.values()))
        events["part"] = pd.Categorical.from_codes(numbers, list(parts))
    return events
