"""Recognise the files of a dataset in a folder."""

from pathlib import Path
from shlex import quote
from typing import Any

from recsys_plugins.data.reading.files import COMPRESSED_SUFFIXES, PARQUET_SUFFIXES, SHEET_SUFFIXES, is_parquet
from recsys_plugins.data.reading.spec import SIDES, read_dataset_yaml
from recsys_plugins.errors import UserError

YAML_SUFFIXES = (".yaml", ".yml")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".jsonl", *COMPRESSED_SUFFIXES, *PARQUET_SUFFIXES, *SHEET_SUFFIXES)
_LAYOUTS = (
    {"interactions": "u.data", "users": "u.user", "items": "u.item"},
    {"interactions": "ratings.dat", "users": "users.dat", "items": "movies.dat"},
    {"interactions": "bx-book-ratings.csv", "users": "bx-users.csv", "items": "bx-books.csv"},
    {"interactions": "ratings.csv", "users": "users.csv", "items": "books.csv"},
    {"interactions": "ratings.csv", "items": "movies.csv"},
)
_CAVEATS = {"ml-1m-rebuilt": "A rebuilt copy of ML-1M: 17.7% of its timestamps are estimates."}


def describe_folder(folder: Path) -> dict[str, Any]:
    """Return the keys of the folder's dataset YAML or, if it has none, keys that describe the files in it."""
    # Skip hidden files, which start with a dot, and Excel's lock files, which start with a tilde.
    entries = {path.name.lower(): path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~"))}
    for suffix in YAML_SUFFIXES:
        if yaml := entries.get(f"dataset{suffix}"):
            return read_dataset_yaml(yaml)
    name = folder.resolve().name
    return {"name": name, "caveat": _CAVEATS.get(name, ""), **_recognise_files(folder, entries)}


def _recognise_files(folder: Path, entries: dict[str, Path]) -> dict[str, Any]:
    """Return the YAML keys, such as `interactions`, for a folder's `entries`, which are keyed by lower-case name."""
    stems = dict.fromkeys(name.split(".")[0] for name in entries if name.endswith(".inter"))
    layouts = [*_LAYOUTS, *(_atomic_layouts(*stems) if len(stems) == 1 else [])]
    present = [{key: entries[name] for key, name in layout.items() if name in entries} for layout in layouts]
    if files := max((files for files in present if "interactions" in files), key=len, default=None):
        if "test" not in files and (test := entries.get("test.csv")):
            raise UserError(f"{folder} holds {test.name}. Say what it is in a dataset.yaml there (see docs/data.md).")
        return {key: {"file": path} if key in SIDES else path for key, path in files.items()}

    tables = [
        path
        for name, path in entries.items()
        if name.endswith((*_TABLE_SUFFIXES, ".inter")) and not name.startswith(("readme", "license", "licence"))
    ]
    if len(tables) == 1:
        return {"interactions": tables[0]}
    if not tables and len(inner := [path for path in entries.values() if path.is_dir()]) == 1:
        # Unpacking an archive often leaves a folder inside a folder.
        return {"interactions": inner[0]} if is_parquet(inner[0]) else describe_folder(inner[0])
    held = f"several tables: {', '.join(path.name for path in tables[:20])}" if tables else "no table"
    several = (
        f" If they are parts of one log, use --dataset {quote(str(folder / f'*{tables[0].suffix}'))}. If one has each "
        "order's user and another its items, join them first."
        if tables
        else ""
    )
    raise UserError(
        f"{folder} holds {held}. Name the file of interactions with --dataset FILE, or put a dataset.yaml in the "
        f"folder with a line such as 'interactions: events.csv'.{several}"
    )


def _atomic_layouts(stem: str) -> list[dict[str, str]]:
    """Return the names of RecBole's atomic files for the dataset `stem`, both unsplit and already split."""
    sides = {"users": f"{stem}.user", "items": f"{stem}.item"}
    given = {"interactions": f"{stem}.train.inter", "valid": f"{stem}.valid.inter", "test": f"{stem}.test.inter"}
    return [{"interactions": f"{stem}.inter", **sides}, given | sides]
