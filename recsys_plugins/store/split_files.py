"""A split on disk. A damaged one is refused, since a missing part would let users be offered items that they have."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.core.ids import Ids, read_rows, write_rows
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.data.split import PARTS, STAGES, Split, SplitInfo
from recsys_plugins.errors import UserError
from recsys_plugins.storage import fingerprint, reading
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.migrations import version_1

_REPAIR = "To repair it, repeat a 'recsys run' with the same data and protocol."


class _Description(NamedTuple):
    info: SplitInfo
    features: dict[str, Any]
    checksums: dict[str, str | None]  # by file name; None in version 1


def split_fingerprint(split: Split) -> str:
    """Changes with anything that could change a figure."""
    frames = [*split.parts.values(), *split.negatives.values(), split.low_rated]
    columns = [frame[name].values for frame in frames for name in frame]
    features = [
        [table.columns.model_dump(), table.frame.to_csv()] for table in (split.users, split.items, split.unsold)
    ]
    ids = [split.user_ids.index.tolist(), split.item_ids.index.tolist()]
    return fingerprint(split.info.model_dump(), ids, features, *columns)


def save_split(split: Split, folder: Path) -> None:
    folder.mkdir()
    save_ids(split, folder)
    frames = split.parts | {f"{stage}_negatives": rows for stage, rows in split.negatives.items()}
    for name, rows in (frames | {"low_rated": split.low_rated}).items():
        write_rows(folder / f"{name}.parquet", [rows], split.user_ids, split.item_ids)
    tables = {"users": split.users, "items": split.items, "unsold": split.unsold}
    for name, table in tables.items():
        table.frame.to_parquet(folder / f"{name}.parquet", index=True)
    columns = {name: table.columns.model_dump() for name, table in tables.items()}
    checksums = {file.name: _checksum(file) for file in sorted(folder.iterdir())}
    write_document(folder / "split.json", split.info.model_dump() | {"features": columns, "checksums": checksums})


def repair_split(split: Split, folder: Path) -> None:
    """Write the split again if its files in `folder` are damaged. The runs beside it stay valid."""
    try:
        _require_whole(folder, _read_description(folder).checksums)
    except UserError:
        logger.info(f"Repairing {folder}.")
        folder.mkdir(exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=folder.parent) as drafts:
            save_split(split, draft := Path(drafts) / "split")
            for file in draft.iterdir():
                file.replace(folder / file.name)


def save_ids(split: Split, folder: Path) -> None:
    split.user_ids.save(folder / "user_ids.parquet")
    split.item_ids.save(folder / "item_ids.parquet")


def load_split_info(folder: Path) -> SplitInfo:
    """What a split is of, without reading its rows."""
    return _read_description(folder).info


def _read_description(folder: Path) -> _Description:
    try:
        info = read_document(folder / "split.json", version_1.upgrade_split)
    except FileNotFoundError:
        raise UserError(f"{folder / 'split.json'} is missing. {_REPAIR}") from None
    features, checksums = info.pop("features"), info.pop("checksums")
    return _Description(SplitInfo(**info), features, checksums)


def _require_whole(folder: Path, checksums: dict[str, str | None]) -> None:
    for name, checksum in checksums.items():
        if not (path := folder / name).is_file():
            raise UserError(f"{path} is missing, so the split is damaged. {_REPAIR}")
        if checksum not in (None, _checksum(path)):
            raise UserError(f"{path} is damaged: it has changed since it was saved. {_REPAIR}")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_split(folder: Path) -> Split:
    info, columns, checksums = _read_description(folder)
    _require_whole(folder, checksums)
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
        read_features("unsold") if "unsold" in columns else FeatureTable(),
    )
