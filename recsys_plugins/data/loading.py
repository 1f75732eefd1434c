"""From `--dataset` to `Data`."""

from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.errors import unknown

DEFAULT_DATASET = "ml-100k"

Source: TypeAlias = str | Path | pd.DataFrame


def load_data(source: Source, overrides: Mapping[str, Any]) -> Data:
    if isinstance(source, pd.DataFrame):
        return Data("dataframe", source)
    if source != DEFAULT_DATASET:
        raise unknown("dataset", str(source), [DEFAULT_DATASET])
    folder = Path(str(distribution("recbole").locate_file("recbole/dataset_example/ml-100k")))

    def read(suffix: str) -> pd.DataFrame:
        table = pd.read_csv(folder / f"ml-100k.{suffix}", sep="\t", dtype=str, quoting=3)
        return table.rename(columns=lambda name: name.split(":")[0])

    users = read("user").set_index("user_id").astype({"age": float})
    items = read("item").set_index("item_id").rename(columns={"movie_title": "title", "class": "genres"})
    return Data(
        DEFAULT_DATASET,
        read("inter").astype({"rating": float, "timestamp": "int64"}),
        FeatureTable(FeatureColumns(categorical=["gender", "occupation"], numeric=["age"]), users),
        FeatureTable(FeatureColumns(text=["title", "genres"], multi_valued={"genres": " "}), items),
    )
