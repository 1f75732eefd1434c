"""Load the dataset that `--dataset` names."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.data.database import as_database
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.reading.downloads import DEFAULT_DATASET, named_folder
from recsys_plugins.data.reading.events import open_interactions, read_candidates, read_events
from recsys_plugins.data.reading.files import is_parquet, is_pattern, matching_files
from recsys_plugins.data.reading.folders import YAML_SUFFIXES, describe_folder
from recsys_plugins.data.reading.sides import read_side
from recsys_plugins.data.reading.spec import SIDES, DatasetSource, DatasetSpec, read_dataset_yaml
from recsys_plugins.errors import UserError
from recsys_plugins.settings import merge, validate
from recsys_plugins.urls import is_url

__all__ = [
    "DEFAULT_DATASET",
    "DatasetSource",
    "dataset_files",
    "describe_source",
    "is_table",
    "load_data",
    "merge_keys",
]

# These keys say which rows of a database are read.
DATABASE_KEYS = ("table", "query")


def load_data(source: DatasetSource, overrides: Mapping[str, Any]) -> Data:
    """Read and check a dataset.

    Args:
        source: A known name, a DataFrame, a database's URL, or the path of a table, a SQLite file, a folder or a
            dataset YAML. A path may be a pattern, such as `logs/*.csv`.
        overrides: Keys of a dataset YAML, which replace those that `source` gives.

    Returns:
        The events and features, ready for `make_split`.
    """
    spec = validate(DatasetSpec, merge_keys(describe_source(source), overrides), "dataset")
    spec = _with_databases(spec)
    interactions = open_interactions(spec.interactions, spec, for_training=True)
    data = read_events(interactions, spec)
    return replace(
        data,
        users=read_side("user", spec, interactions, data.events["user_id"].cat.categories),
        items=read_side("item", spec, interactions, data.events["item_id"].cat.categories),
        candidates=None if spec.candidates is None else read_candidates(spec.candidates, spec),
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
