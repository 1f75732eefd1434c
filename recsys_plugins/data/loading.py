"""From `--dataset` to `Data`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.reading.downloads import DEFAULT_DATASET, named_folder
from recsys_plugins.data.reading.events import open_interactions, read_candidates, read_events
from recsys_plugins.data.reading.files import PARQUET_SUFFIXES
from recsys_plugins.data.reading.folders import YAML_SUFFIXES, describe_folder
from recsys_plugins.data.reading.sides import read_side
from recsys_plugins.data.reading.spec import DatasetSpec, Source, read_dataset_yaml
from recsys_plugins.errors import UserError
from recsys_plugins.settings import merge, validate

__all__ = ["DEFAULT_DATASET", "Source", "load_data"]


def load_data(source: Source, overrides: Mapping[str, Any]) -> Data:
    """`overrides` has the keys of a dataset YAML, and wins over it."""
    spec = validate(DatasetSpec, merge(_describe(source), overrides), "dataset")
    interactions = open_interactions(spec.interactions, spec)
    events, low_rated, dropped = read_events(interactions, spec)
    return Data(
        spec.name,
        events,
        read_side("user", spec, interactions, events["user_id"].cat.categories),
        read_side("item", spec, interactions, events["item_id"].cat.categories),
        None if spec.candidates is None else read_candidates(spec.candidates, spec),
        dropped,
        spec.caveat,
        low_rated,
    )


def _describe(source: Source) -> dict[str, Any]:
    if isinstance(source, pd.DataFrame):
        return {"name": "dataframe", "interactions": source}
    if not isinstance(source, str | Path) or not str(source).strip():
        raise UserError("The dataset must be a name, the path of a file or folder, or a pandas DataFrame.")
    path = Path(source).expanduser()
    if not path.exists():
        path = named_folder(str(source))
    if path.is_dir() and path.suffix.lower() not in PARQUET_SUFFIXES:
        return describe_folder(path)
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_dataset_yaml(path)
    return {"name": path.stem, "interactions": path}
