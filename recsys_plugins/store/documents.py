"""The JSON files of an experiment. They share one format version."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from recsys_plugins.storage import reading, without_version, write_json

FORMAT_VERSION = 3

Document = dict[str, Any]
Migration = Callable[[Document], Document]


def write_document(path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, content, FORMAT_VERSION)


def read_document(path: Path, from_version_1: Migration = dict, from_version_2: Migration = dict) -> Document:
    """Return a file's content in the current format. Each migration converts the content to the next version."""
    with reading(path):
        saved = json.loads(path.read_bytes())
    content = without_version(saved, FORMAT_VERSION, path)
    for migrate in (from_version_1, from_version_2)[max(saved["format_version"], 1) - 1 :]:
        content = migrate(content)
    return content
