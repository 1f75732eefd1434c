"""Write files so that a crash or a second process cannot damage them, and check their format version on reading."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from safetensors import SafetensorError

from recsys_plugins.errors import UserError

# Matches the start of text that a spreadsheet would run as a formula.
FORMULA_START = r"^\s*[=+@-]"


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a draft path to write to, and replace `target` with it in one step if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{uuid4().hex}")
    try:
        yield draft
        draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)  # `atomic_folder` makes the draft a folder.
        draft.unlink(missing_ok=True)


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
        raise UserError(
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
