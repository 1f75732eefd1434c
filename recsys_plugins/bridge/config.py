"""RecBole's Config, filled from typed settings."""

from functools import cache
from pathlib import Path
from typing import Any

import recbole
import torch
from recbole.config import Config as StockConfig
from recbole.utils import InputType

from recsys_plugins.settings import Settings, parse_yaml

RECBOLE_FOLDER = Path(recbole.__file__).parent


@cache
def stock_defaults(name: str) -> dict[str, Any]:
    """Return the contents of one of RecBole's YAML files of defaults, such as `model/BPR`, or {} if it is missing."""
    path = RECBOLE_FOLDER / "properties" / f"{name}.yaml"
    return (parse_yaml(path.read_bytes(), str(path)) or {}) if path.is_file() else {}


@cache
def stock_descriptions(name: str) -> dict[str, str]:
    """Return each key's description from the comments in one of RecBole's YAML files of defaults.

    A line of such a file reads `key: value  # (type) Description.`
    """
    path = RECBOLE_FOLDER / "properties" / f"{name}.yaml"
    lines = path.read_text("utf-8").splitlines() if path.is_file() else []
    commented = {line.partition(":")[0]: line.partition("#")[2].strip() for line in lines}
    return {key: words.partition(") ")[2] or words for key in stock_defaults(name) if (words := commented.get(key))}


def negative_settings(arguments: Any) -> Any:
    """Convert RecBole's `train_neg_sample_args` to the form that our settings accept.

    The result is None if no negatives are sampled. The keys of dynamic sampling, which RecBole always adds, are dropped
    unless that feature is on.
    """
    if not isinstance(arguments, dict):
        return None if arguments == "None" else arguments
    if str(arguments.get("distribution", "uniform")).lower() == "none":
        return None
    off = () if arguments.get("dynamic") else ("dynamic", "candidate_num")
    return {key: value for key, value in arguments.items() if key not in off}


class Config(StockConfig):
    """RecBole's Config for one model: RecBole's general defaults, overridden by the model's validated settings.

    RecBole's constructor is not called, because it passes text to `eval`, reads `sys.argv` and sets
    CUDA_VISIBLE_DEVICES.
    """

    def __init__(self, model_class: type[Any], settings: Settings, seed: int) -> None:
        self.settings: Any = settings
        self.model_class = model_class
        self.parameters: dict[str, list[str]] = {}
        self.final_config_dict = {
            **stock_defaults("overall"),
            **stock_defaults("dataset/sample"),
            **settings.model_dump(by_alias=True),
            "model": model_class.__name__,
            "MODEL_TYPE": model_class.type,
            "MODEL_INPUT_TYPE": getattr(model_class, "input_type", InputType.POINTWISE),
            "device": torch.device("cuda" if torch.cuda.is_available() else "cpu"),
            "single_spec": True,
            "seed": seed,
        }
        self["train_neg_sample_args"] = self["train_neg_sample_args"] or {"distribution": "none"}
