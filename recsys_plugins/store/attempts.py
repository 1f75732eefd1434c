"""A mark that the last command to train in a folder has saved nothing, so that older data is not taken for its."""

from contextlib import suppress
from pathlib import Path

from recsys_plugins.store.documents import read_document, write_document

_FILE = "unfinished.json"


def begin_attempt(out: Path | str, dataset: object) -> None:
    """Marked beforehand, since a command that is killed can mark nothing."""
    if any(Path(out).glob("*/runs")):
        named = "its dataset" if dataset is None else str(dataset) if isinstance(dataset, str | Path) else "a table"
        write_document(Path(out) / _FILE, {"dataset": named})


def end_attempt(out: Path | str) -> None:
    with suppress(OSError):
        (Path(out) / _FILE).unlink()


def unfinished_dataset(out: Path | str) -> str | None:
    """The dataset of the last attempt, if it failed or is still running."""
    try:
        return read_document(Path(out) / _FILE)["dataset"]
    except FileNotFoundError:
        return None
