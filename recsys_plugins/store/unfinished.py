"""A marker file that says that the last training command in an output folder has not saved a run.

Commands such as `export` work on the latest experiment. If the last `run` failed on new data, the latest experiment is
an older one. The marker lets those commands notice this, instead of silently using the older data.
"""

from contextlib import suppress
from pathlib import Path

from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.urls import hide_passwords, without_passwords

_FILE = "unfinished.json"


def mark_unfinished(out: Path | str, dataset: object) -> None:
    """Write the marker if `out` has older runs. Call this before the work, since a killed command can write nothing."""
    if any(Path(out).glob("*/runs")):
        unnamed = "its dataset" if dataset is None else "a table"
        name = hide_passwords(str(without_passwords(dataset))) if isinstance(dataset, str | Path) else unnamed
        write_document(Path(out) / _FILE, {"dataset": name})


def clear_unfinished(out: Path | str) -> None:
    with suppress(OSError):
        (Path(out) / _FILE).unlink()


def unfinished_dataset(out: Path | str) -> str | None:
    """Return the dataset of the last training command if that command failed or is still running, or else None."""
    try:
        return read_document(Path(out) / _FILE)["dataset"]
    except FileNotFoundError:
        return None
