"""Ask RecBole's own Config for the values of the keys that a file leaves out. They depend on the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import unwrap
from pathlib import Path
from typing import Any

from recbole.config import Config

from recsys_plugins.settings import merge, read_yaml

# These keys decide what is graded, so the models of one command must agree on them.
_PROTOCOL_KEYS = ("eval_args", "repeatable", "metrics")


@dataclass(frozen=True)
class RecBoleDefaults:
    """RecBole's defaults for the models of one command.

    Attributes:
        by_model: Each model's defaults, by its name.
        values: The defaults of all the models, merged. The first model wins where they differ.
        conflicts: For each key of the protocol on which the models disagree, the value of each model.
    """

    by_model: dict[str, dict[str, Any]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    conflicts: dict[str, dict[str, Any]] = field(default_factory=dict)


class _DefaultsOnly(Config):
    """RecBole's Config after it has loaded its defaults.

    RecBole's constructor is not called, because it passes text to `eval`, reads `sys.argv` and sets
    CUDA_VISIBLE_DEVICES.
    """

    def __init__(self, model_class: type[Any], dataset: str) -> None:
        self.parameters: dict[str, list[str]] = {"Dataset": []}
        # `register` wraps this method to give plugins other defaults. A file must mean the same before and after that.
        unwrap(Config._load_internal_config_dict)(self, model_class.__name__, model_class, dataset)

    def _update_internal_config_dict(self, file: str) -> dict[str, Any]:
        # RecBole's own reader would change how PyYAML reads numbers in the whole process.
        self.internal_config_dict.update(values := read_yaml(Path(file)))
        return values


def load_defaults(models: Mapping[str, type[Any]], dataset: str) -> RecBoleDefaults:
    """Return RecBole's defaults for the model classes in `models`, by name, on the dataset of this name."""
    by_model = {name: _DefaultsOnly(model, dataset).internal_config_dict for name, model in models.items()}
    values: dict[str, Any] = {}
    for defaults in reversed(by_model.values()):
        # The columns that any of the models needs are loaded.
        values = defaults | {"load_col": merge(values.get("load_col", {}), defaults["load_col"])}
    conflicts = {
        key: {name: defaults[key] for name, defaults in by_model.items()}
        for key in _PROTOCOL_KEYS
        if any(defaults[key] != values[key] for defaults in by_model.values())
    }
    return RecBoleDefaults(by_model, values, conflicts)
