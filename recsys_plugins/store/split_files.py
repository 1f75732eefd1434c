"""A split on disk. A damaged one is refused, since without some rows, users could be offered items they have seen."""

import hashlib
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.core.ids import Ids, read_rows, write_rows
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.data.split_info import SplitInfo
from recsys_plugins.data.stage import STAGES
from recsys_plugins.errors import UserError
from recsys_plugins.storage import draft_of, fingerprint, reading
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.migrations import version_1

_REPAIR = "To repair it, repeat a 'recsys run' with the same data and protocol."


def split_fingerprint(split: Split) -> str:
    """Return a digest of everything in the split."""
    frames = [*split.parts.values(), *split.negatives.values(), split.low_rated, *_optional_tables(split).values()]
    columns = [frame[name].values for frame in frames for name in frame]
    tables = (split.users, split.items, split.unsold)
    features = [[table.columns.model_dump(), table.frame.to_csv()] for table in tables]
    ids = [split.user_ids.index.tolist(), split.item_ids.index.tolist()]
    return fingerprint(split.info.model_dump(), ids, features, *columns)


def _optional_tables(split: Split) -> dict[str, pd.DataFrame]:
    """Return the tables that only some splits have, under the names of their files, such as `valid_known_after`."""
    tables = {f"{part}_{name}": rows for name in Split.TABLES_BY_PART for part, rows in getattr(split, name).items()}
    return tables if split.baskets is None else tables | {"baskets": split.baskets}


def save_split(split: Split, folder: Path) -> None:
    folder.mkdir()
    save_ids(split, folder)
    frames = split.parts | {f"{stage}_negatives": rows for stage, rows in split.negatives.items()}
    for stage in STAGES if split.grades_clicks else ():
        write_rows(folder / f"{stage}.parquet", [split.graded(stage)], split.list_ids(stage), split.item_ids)
        frames[f"{stage}_sessions"] = frames.pop(stage)
    for name, rows in (frames | _optional_tables(split) | {"low_rated": split.low_rated}).items():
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
        _require_undamaged(folder)
    except UserError:
        logger.info(f"Repairing {folder}.")
        folder.mkdir(exist_ok=True)
        with draft_of(folder) as draft:
            save_split(split, draft)
            for file in draft.iterdir():
                file.replace(folder / file.name)


def save_ids(split: Split, folder: Path) -> None:
    split.user_ids.save(folder / "user_ids.parquet")
    split.item_ids.save(folder / "item_ids.parquet")


def load_split_info(folder: Path) -> SplitInfo:
    """Return a stored split's dataset name, protocol and summary, without reading its rows."""
    return _read_description(folder)[0]


def _read_description(folder: Path) -> tuple[SplitInfo, dict[str, Any], dict[str, str | None]]:
    """Return what `split.json` holds: the summary, the columns of each feature table, and each file's checksum."""
    try:
        info = read_document(folder / "split.json", version_1.upgrade_split)
    except FileNotFoundError:
        raise UserError(f"{folder / 'split.json'} is missing. {_REPAIR}") from None
    features, checksums = info.pop("features"), info.pop("checksums")
    return SplitInfo(**info), features, checksums


def _require_undamaged(folder: Path) -> None:
    """Raise a `UserError` if a file is missing or has changed. Format version 1 saved no checksums to compare."""
    _, _, checksums = _read_description(folder)
    for name, checksum in checksums.items():
        if not (path := folder / name).is_file():
            raise UserError(f"{path} is missing, so the split is damaged. {_REPAIR}")
        if checksum not in (None, _checksum(path)):
            raise UserError(f"{path} is damaged: it has changed since it was saved. {_REPAIR}")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_split(folder: Path) -> Split:
    _require_undamaged(folder)
    info, columns, _ = _read_description(folder)
    user_ids, item_ids = Ids.load(folder / "user_ids.parquet"), Ids.load(folder / "item_ids.parquet")

    def read_features(name: str) -> FeatureTable:
        with reading(path := folder / f"{name}.parquet"):
            return FeatureTable(FeatureColumns(**columns[name]), pd.read_parquet(path))

    def read_those_present(names: tuple[str, ...], suffix: str) -> dict[str, pd.DataFrame]:
        paths = {name: folder / f"{name}{suffix}.parquet" for name in names}
        return {name: read_rows(path, user_ids, item_ids) for name, path in paths.items() if path.exists()}

    # Under next-click, valid.parquet and test.parquet hold only the graded clicks, which follow from the sessions.
    sessions, negatives = read_those_present(STAGES, "_sessions"), read_those_present(STAGES, "_negatives")
    parts = read_those_present(tuple(part for part in PARTS if part not in sessions), "") | sessions
    low_rated = read_rows(folder / "low_rated.parquet", user_ids, item_ids)
    unsold = read_features("unsold") if "unsold" in columns else FeatureTable()
    users, items = read_features("users"), read_features("items")
    later = {name: read_those_present(PARTS, f"_{name}") for name in Split.TABLES_BY_PART}
    baskets = read_those_present(("baskets",), "").get("baskets")
    return Split(info, user_ids, item_ids, users, items, parts, negatives, low_rated, unsold, baskets=baskets, **later)
