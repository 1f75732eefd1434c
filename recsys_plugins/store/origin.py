"""Where an experiment's data came from. A report needs this to print its commands, and an export to read newer data."""

import json
from collections.abc import Mapping
from contextlib import suppress
from os import fspath
from typing import Any, NamedTuple

from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.migrations import version_2
from recsys_plugins.urls import without_passwords

_FILE = "origin.json"


class DataOrigin(NamedTuple):
    """The `dataset` as the user named it, and the `dataset.*` settings, nested as in a dataset YAML."""

    dataset: str
    settings: dict[str, Any]


def save_origin(experiment: Experiment, dataset: Any, settings: Mapping[str, Any]) -> None:
    """Save the origin, unless an earlier command has. Passwords are left out, and nothing is saved for a DataFrame."""
    if not (experiment.path / _FILE).exists():
        with suppress(TypeError):
            text = json.dumps(without_passwords({"dataset": dataset, "settings": settings}), default=fspath)
            write_document(experiment.path / _FILE, json.loads(text))


def load_origin(experiment: Experiment) -> DataOrigin | None:
    """Return the experiment's origin, or None if none was saved."""
    path = experiment.path / _FILE
    return DataOrigin(**read_document(path, from_version_2=version_2.upgrade_origin)) if path.is_file() else None
