"""Load the dataset that `--dataset` names."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recsys_plugins.console import silenced
from recsys_plugins.data.database import as_database
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.reading.downloads import DEFAULT_DATASET, named_folder
from recsys_plugins.data.reading.events import event_times, open_interactions, read_candidates, read_events
from recsys_plugins.data.reading.files import is_parquet, is_pattern, matching_files
from recsys_plugins.data.reading.folders import YAML_SUFFIXES, describe_folder
from recsys_plugins.data.reading.sides import read_side
from recsys_plugins.data.reading.spec import ID_COLUMNS, SIDES, DatasetSource, DatasetSpec, read_dataset_yaml
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.splitters.by_time import reached
from recsys_plugins.errors import UserError
from recsys_plugins.settings import merge, validate
from recsys_plugins.urls import is_url

__all__ = [
    "DEFAULT_DATASET",
    "DatasetSource",
    "as_known_at_cut",
    "dataset_files",
    "describe_source",
    "is_table",
    "load_data",
    "merge_keys",
]

# These keys say which rows of a database are read.
DATABASE_KEYS = ("table", "query")


def load_data(source: DatasetSource, overrides: Mapping[str, Any], protocol: Protocol | None = None) -> Data:
    """Read and check a dataset.

    Args:
        source: A known name, a DataFrame, a database's URL, or the path of a table, a SQLite file, a folder or a
            dataset YAML. A path may be a pattern, such as `logs/*.csv`.
        overrides: Keys of a dataset YAML, which replace those that `source` gives.
        protocol: The protocol that the data is for, if that is known. Unless it is next-click, rows without a user are
            dropped as they are read, so that they count towards no limit, such as `min_item_interactions`.

    Returns:
        The events and features, ready for `make_split`.
    """
    return _read(*_open(source, overrides), keep_anonymous=protocol is None or protocol.splitter.grades_clicks)


def as_known_at_cut(data: Data, source: DatasetSource, overrides: Mapping[str, Any], protocol: Protocol) -> Data:
    """Return a dataset in which nothing before `protocol.test_until` depends on a later row.

    The split drops the later rows, but by then they may have decided which users have enough interactions, or what an
    item's usual price is. In that case, the dataset is read again without them.

    Args:
        data: What `load_data` returned for `source` and `overrides`.
        source: As for `load_data`.
        overrides: As for `load_data`.
        protocol: A protocol that has `test_until`.
    """
    events = data.events
    if not data.summarises_rows or "timestamp" not in events or "part" in events or data.times_are_positions:
        return data
    if events.empty or not reached(events["timestamp"], protocol, "test_until").any():
        return data
    keep_anonymous = protocol.splitter.grades_clicks
    span, earlier, n_late = events["timestamp"].agg(["min", "max"]), [], 0
    with silenced():
        tables, spec = _open(source, overrides)
        for table in (table for table in tables if len(table.frame)):
            times, kept = event_times(table, spec, keep_anonymous), np.ones(len(table.frame), bool)
            # The dataset's first and last time go along, so that each file's times are understood as the whole's are.
            late = reached(pd.concat([span, times.clip(*span)]), protocol, "test_until")[len(span) :]
            kept[times.index[late]] = False
            earlier.append(table.where(kept))
            n_late += int((~kept).sum())
        known = _read(earlier, spec, keep_anonymous)
    return replace(known, dropped=known.dropped | {protocol.cut_reason: n_late})


def _open(source: DatasetSource, overrides: Mapping[str, Any]) -> tuple[list[RawTable], DatasetSpec]:
    spec = _with_databases(validate(DatasetSpec, merge_keys(describe_source(source), overrides), "dataset"))
    return open_interactions(spec.interactions, spec, for_training=True), spec


def _read(interactions: list[RawTable], spec: DatasetSpec, keep_anonymous: bool) -> Data:
    data = read_events(interactions, spec, keep_anonymous)
    sides = {role: read_side(role, spec, interactions, data.events[f"{role}_id"].cat.categories) for role in ID_COLUMNS}
    from_rows = [sides[role] for role in sides if getattr(getattr(spec, f"{role}s"), "file", None) is None]
    return replace(
        data,
        users=sides["user"],
        items=sides["item"],
        candidates=None if spec.candidates is None else read_candidates(spec.candidates, spec),
        summarises_rows=spec.limits_counts
        or bool(spec.deduplicate)
        or any(features.frame.shape[1] for features in from_rows),
    )


def merge_keys(described: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a dataset's keys updated with `overrides`, in which a table replaces a query, and a query a table."""
    replaced = DATABASE_KEYS if any(map(overrides.get, DATABASE_KEYS)) else ()
    return merge({key: value for key, value in described.items() if key not in replaced}, overrides)


def _with_databases(spec: DatasetSpec) -> DatasetSpec:
    """Check that each table or query has a database. Features without a file use that of the interactions."""
    database = next(filter(None, map(as_database, matching_files(spec.interactions))), None)
    sides = {}
    for name, part in {"": spec, **{side: getattr(spec, side) for side in SIDES}}.items():
        if part and (part.table or part.query):
            source = database if part is spec or part.file is None else as_database(part.file)
            if source is None:
                key = ".".join(filter(None, ["dataset", name, "table" if part.table else "query"]))
                raise UserError(f"{key} is for a database. Remove it, or name a database's URL or a SQLite file.")
            if part is not spec:
                sides[name] = part.model_copy(update={"file": source})
    return spec.model_copy(update=sides)


def dataset_files(path: Path, overrides: Mapping[str, Any]) -> Iterator[Path]:
    """Yield the files that `load_data` would read, without reading them or downloading anything."""
    if path.is_file():
        yield path
    described = describe_source(path) if path.exists() else {"name": "", "interactions": path}
    spec = validate(DatasetSpec, merge_keys(described, overrides), "dataset")
    others = [spec.candidates, *(side.file for side in (spec.users, spec.items) if side)]
    sources = [*others, *spec.interactions, *(spec.valid or []), *(spec.test or [])]
    yield from (file for file in matching_files([s for s in sources if isinstance(s, Path)]) if isinstance(file, Path))


def is_table(source: DatasetSource) -> bool:
    """Return whether `source` is a bare table of interactions, which brings no settings on how to read it.

    A dataset YAML, a dataset's folder and a known name are not bare tables. The file does not have to exist.
    """
    if isinstance(source, pd.DataFrame) or is_url(source) or is_pattern(path := Path(source).expanduser()):
        return True
    if path.is_dir():
        return is_parquet(path)
    return path.suffix.lower() not in YAML_SUFFIXES if path.suffix else path.is_file()


def describe_source(source: DatasetSource) -> dict[str, Any]:
    """Return the keys of a dataset YAML that would describe the same dataset as `source`."""
    if isinstance(source, pd.DataFrame):
        return {"name": "dataframe", "interactions": source}
    if not isinstance(source, str | Path) or not str(source).strip():
        raise UserError("The dataset must be a name, the path of a file or folder, a URL, or a pandas DataFrame.")
    if database := as_database(source):
        return {"name": database.name, "interactions": database}
    path = Path(source).expanduser()
    if is_pattern(path):
        folder = next(parent for parent in path.absolute().parents if not is_pattern(parent))
        return {"name": folder.resolve().name, "interactions": path}
    if not path.exists():
        path = named_folder(str(source))
    if path.is_dir() and not is_parquet(path):
        return describe_folder(path)
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_dataset_yaml(path)
    return {"name": path.stem, "interactions": path}
