"""A split on disk."""

from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.core.ids import Ids, read_rows, write_rows
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.data.split import PARTS, STAGES, Split, SplitInfo
from recsys_plugins.storage import fingerprint, reading
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.migrations import version_1


def split_fingerprint(split: Split) -> str:
    """Changes with anything that could change a figure."""
    frames = [*split.parts.values(), *split.negatives.values(), split.low_rated]
    columns = [frame[name].values for frame in frames for name in frame]
    features = [[table.columns.model_dump(), table.frame.to_csv()] for table in (split.users, split.items)]
    ids = [split.user_ids.index.tolist(), split.item_ids.index.tolist()]
    return fingerprint(split.info.model_dump(), ids, features, *columns)


def save_split(split: Split, folder: Path) -> None:
    folder.mkdir()
    save_ids(split, folder)
    frames = split.parts | {f"{stage}_negatives": rows for stage, rows in split.negatives.items()}
    for name, rows in (frames | {"low_rated": split.low_rated}).items():
        write_rows(folder / f"{name}.parquet", rows, split.user_ids, split.item_ids)
    tables = {"users": split.users, "items": split.items}
    for name, table in tables.items():
        table.frame.to_parquet(folder / f"{name}.parquet", index=True)
    columns = {name: table.columns.model_dump() for name, table in tables.items()}
    write_document(folder / "split.json", split.info.model_dump() | {"features": columns})


def save_ids(split: Split, folder: Path) -> None:
    split.user_ids.save(folder / "user_ids.parquet")
    split.item_ids.save(folder / "item_ids.parquet")


def load_split_info(folder: Path) -> SplitInfo:
    """What a split is of, without reading its rows."""
    return _read_description(folder)[0]


def _read_description(folder: Path) -> tuple[SplitInfo, dict[str, Any]]:
    info = read_document(folder / "split.json", version_1.upgrade_split)
    columns = info.pop("features")
    return SplitInfo(**info), columns


def load_split(folder: Path) -> Split:
    info, columns = _read_description(folder)
    user_ids, item_ids = Ids.load(folder / "user_ids.parquet"), Ids.load(folder / "item_ids.parquet")

    def read_features(name: str) -> FeatureTable:
        with reading(path := folder / f"{name}.parquet"):
            return FeatureTable(FeatureColumns(**columns[name]), pd.read_parquet(path))

    def read_those_present(names: tuple[str, ...], suffix: str) -> dict[str, pd.DataFrame]:
        paths = {name: folder / f"{name}{suffix}.parquet" for name in names}
        return {name: read_rows(path, user_ids, item_ids) for name, path in paths.items() if path.exists()}

    parts, negatives = read_those_present(PARTS, ""), read_those_present(STAGES, "_negatives")
    low_rated = read_rows(folder / "low_rated.parquet", user_ids, item_ids)
    return Split(
        info,
        user_ids,
        item_ids,
        read_features("users"),
        read_features("items"),
        parts,
        negatives,
        low_rated,
    )
