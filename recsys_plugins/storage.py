"""Write files so that a crash or a second process cannot damage them, and check their format version on reading."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from safetensors import SafetensorError

from recsys_plugins.errors import NewerFormatError, UserError
from recsys_plugins.nesting import nested_too_deeply

# Matches the start of text that a spreadsheet would run as a formula.
FORMULA_START = r"^\s*[=+@-]"
_DRAFT = re.compile(r"\.draft-[0-9a-f]{32}")


class WriteError(OSError, UserError):
    """A file could not be written, as on a full disk. The message names the file and the cause."""


@contextmanager
def writing(target: Path | str) -> Iterator[None]:
    """Turn a failure to write into a WriteError that names `target`. The system's error names a draft, or nothing."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if number else getattr(error, "strerror", None) or str(error).rstrip(".")
        failure = WriteError(f"{target} could not be written: {reason}. Make room there, or choose another place.")
        failure.strerror = reason
        raise failure from None


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Yield an unused path in a hidden folder beside `target`. The folder is removed when the block ends.

    The folder is locked while it is in use. The system releases the lock of a killed process, which tells the next
    writer that the folder was abandoned.
    """
    from filelock import FileLock  # A server writes no drafts, and may lack this package.

    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_drafts(target.parent)
        folder = target.with_name(f".draft-{uuid4().hex}")
        lock = FileLock(f"{folder}.lock")
        try:
            with suppress(NotImplementedError):  # Some network file systems have no locks, and so keep their drafts.
                lock.acquire()
            folder.mkdir()
            yield folder / "draft"
        finally:
            _remove_draft(folder)
            lock.release()


def remove_abandoned_drafts(folder: Path, pattern: str = ".draft-*") -> None:
    """Remove the drafts that killed commands have left in `folder`, or wherever `pattern` matches below it."""
    from filelock import FileLock

    for draft in list(folder.glob(pattern)):
        if _DRAFT.fullmatch(draft.name):
            # A lock that is held raises Timeout, which is an OSError.
            with suppress(OSError, NotImplementedError), FileLock(f"{draft}.lock", blocking=False):
                _remove_draft(draft)


def _remove_draft(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    for file in (draft, Path(f"{draft}.lock")):  # Earlier releases left drafts that are files.
        with suppress(OSError):
            file.unlink()


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a draft path to write to, and replace `target` with it in one step if the block succeeds."""
    with draft_of(target) as draft:
        yield draft
        draft.replace(target)


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield an empty draft folder, and rename it to `target` if the block succeeds.

    Raises:
        OSError: If `target` exists and is not empty.
    """
    with atomic_file(target) as draft:
        draft.mkdir()
        yield draft


def write_json(path: Path, content: Mapping[str, Any], version: int) -> None:
    """Save `content` as JSON, with `version` under the key `format_version`."""
    with atomic_file(path) as draft:
        draft.write_text(json.dumps({"format_version": version, **content}, indent=1), encoding="utf-8")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to parse the saved file `path` into a UserError that names the file.

    It catches ValueError, because that is what both the JSON parser and Arrow raise.
    """
    try:
        yield
    except (ValueError, SafetensorError) as error:
        raise UserError(f"{path} is damaged: {str(error).rstrip('.')}.") from None
    except RecursionError:
        raise nested_too_deeply(str(path)) from None


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Load what `write_json` saved. `version` is the newest format version that the caller understands."""
    with reading(path):
        content = json.loads(path.read_bytes())
    return without_version(content, version, path)


def without_version(content: Any, version: int, path: Path) -> dict[str, Any]:
    """Return `content` without its `format_version`. Raise a UserError if that is missing or newer than `version`."""
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise UserError(f"{path} has no format_version: it is damaged, or recsys did not write it.")
    if content["format_version"] > version:
        raise NewerFormatError(
            f"{path} has format version {content['format_version']}, newer than the {version} "
            "that this release reads. Upgrade recsys-plugins."
        )
    return {key: value for key, value in content.items() if key != "format_version"}


def fingerprint(*parts: Any) -> str:
    """Return a hash of 12 hexadecimal digits over the `parts`, which are arrays or values that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:12]
