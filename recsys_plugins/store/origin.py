"""The options that gave an experiment its data, kept so that a report can say how to repeat it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import fspath
from typing import Any

from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import Experiment

_FILE = "origin.json"


def save_origin(experiment: Experiment, dataset: Any, overrides: Mapping[str, Any]) -> None:
    """`overrides` has the keys of a dataset YAML. The first command's spelling stays."""
    if not (experiment.path / _FILE).exists():
        with suppress(TypeError):  # a DataFrame, which no command line can name
            options = ["--dataset", fspath(dataset), *set_options("dataset", overrides)]
            write_document(experiment.path / _FILE, {"options": options})


def dataset_options(experiment: Experiment) -> list[str] | None:
    path = experiment.path / _FILE
    return read_document(path)["options"] if path.is_file() else None


def set_options(scope: str, values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        yield from ("--set", f"{scope}.{key}={value_text(value)}")


def value_text(value: Any) -> str:
    """The reverse of `settings.parse_value`."""
    plain = json.loads(json.dumps(value, default=fspath))
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
