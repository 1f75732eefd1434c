"""Writing that a kill or a second process cannot damage, and reading that checks the format version."""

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


def _draft_beside(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".draft-{uuid4().hex}")


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `target` in one step. Raises OSError if `target` holds anything."""
    draft = _draft_beside(target)
    draft.mkdir()
    try:
        yield draft
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a draft path that replaces `target` in one step."""
    draft = _draft_beside(target)
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any], version: int) -> None:
    with atomic_file(path) as draft:
        draft.write_text(json.dumps({"format_version": version, **content}, indent=1), encoding="utf-8")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name a saved file that cannot be parsed. JSON and Arrow both raise a ValueError."""
    try:
        yield
    except (ValueError, SafetensorError) as error:
        raise UserError(f"{path} is damaged: {str(error).rstrip('.')}.") from None


def read_json(path: Path, version: int) -> dict[str, Any]:
    with reading(path):
        content = json.loads(path.read_bytes())
    return without_version(content, version, path)


def without_version(content: Any, version: int, path: Path) -> dict[str, Any]:
    """`content` less its `format_version`, which must be one that this release reads."""
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise UserError(f"{path} has no format_version: it is damaged, or recsys did not write it.")
    if content["format_version"] > version:
        raise UserError(
            f"{path} has format version {content['format_version']}, newer than the {version} "
            "that this release reads. Upgrade recsys-plugins."
        )
    return {key: value for key, value in content.items() if key != "format_version"}


def fingerprint(*parts: Any) -> str:
    """A short digest of arrays and JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:12]
