"""Load the dataset that `--dataset` names."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.reading.downloads import DEFAULT_DATASET, named_folder
from recsys_plugins.data.reading.events import open_interactions, read_candidates, read_events
from recsys_plugins.data.reading.files import is_parquet, is_pattern
from recsys_plugins.data.reading.folders import YAML_SUFFIXES, describe_folder
from recsys_plugins.data.reading.sides import read_side
from recsys_plugins.data.reading.spec import DatasetSource, DatasetSpec, read_dataset_yaml
from recsys_plugins.errors import UserError
from recsys_plugins.settings import merge, validate

__all__ = ["DEFAULT_DATASET", "DatasetSource", "describe_source", "is_table", "load_data"]


def load_data(source: DatasetSource, overrides: Mapping[str, Any]) -> Data:
    """Read and check a dataset.

    Args:
        source: A known name, a DataFrame, or the path of a table, a folder or a dataset YAML. A path may be a pattern,
            such as `logs/*.csv`.
        overrides: Keys of a dataset YAML, which replace those that `source` gives.

    Returns:
        The events and features, ready for `make_split`.
    """
    spec = validate(DatasetSpec, merge(describe_source(source), overrides), "dataset")
    interactions = open_interactions(spec.interactions, spec)
    data = read_events(interactions, spec)
    return replace(
        data,
        users=read_side("user", spec, interactions, data.events["user_id"].cat.categories),
        items=read_side("item", spec, interactions, data.events["item_id"].cat.categories),
        candidates=None if spec.candidates is None else read_candidates(spec.candidates, spec),
    )


def is_table(source: DatasetSource) -> bool:
    """Return whether `source` is a bare table of interactions, which brings no settings on how to read it.

    A dataset YAML, a dataset's folder and a known name are not bare tables. The file does not have to exist.
    """
    if isinstance(source, pd.DataFrame) or is_pattern(path := Path(source).expanduser()):
        return True
    if path.is_dir():
        return is_parquet(path)
    return path.suffix.lower() not in YAML_SUFFIXES if path.suffix else path.is_file()


def describe_source(source: DatasetSource) -> dict[str, Any]:
    """Return the keys of a dataset YAML that would describe the same dataset as `source`."""
    if isinstance(source, pd.DataFrame):
        return {"name": "dataframe", "interactions": source}
    if not isinstance(source, str | Path) or not str(source).strip():
        raise UserError("The dataset must be a name, the path of a file or folder, or a pandas DataFrame.")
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
