"""The JSON files of an experiment. They share one format version."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from recsys_plugins.storage import reading, without_version, write_json

FORMAT_VERSION = 2

Document = dict[str, Any]


def write_document(path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, content, FORMAT_VERSION)


def read_document(path: Path, from_version_1: Callable[[Document], Document] = dict) -> Document:
    """A file's content in today's format. `from_version_1` is needed where the file differed in that version."""
    with reading(path):
        saved = json.loads(path.read_bytes())
    content = without_version(saved, FORMAT_VERSION, path)
    return from_version_1(content) if saved["format_version"] == 1 else content
