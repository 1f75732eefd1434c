"""RecBole's Config, filled from typed settings."""

from functools import cache
from pathlib import Path
from typing import Any

import recbole
import torch
from recbole.config import Config as StockConfig
from recbole.utils import InputType

from recsys_plugins.settings import Settings, read_yaml

RECBOLE_FOLDER = Path(recbole.__file__).parent


@cache
def stock_defaults(name: str) -> dict[str, Any]:
    """One of RecBole's own files of defaults, such as `model/BPR`."""
    path = RECBOLE_FOLDER / "properties" / f"{name}.yaml"
    return read_yaml(path) if path.is_file() else {}


@cache
def stock_descriptions(name: str) -> dict[str, str]:
    """What the comments in one of those files say about its keys. A line reads `key: value  # (type) Words.`"""
    path = RECBOLE_FOLDER / "properties" / f"{name}.yaml"
    lines = path.read_text("utf-8").splitlines() if path.is_file() else []
    commented = {line.partition(":")[0]: line.partition("#")[2].strip() for line in lines}
    return {key: words.partition(") ")[2] or words for key in stock_defaults(name) if (words := commented.get(key))}


def negative_settings(arguments: Any) -> Any:
    """RecBole's `train_neg_sample_args` without the keys that it adds for features that are off, or None."""
    if not isinstance(arguments, dict):
        return None if arguments == "None" else arguments
    if str(arguments.get("distribution", "uniform")).lower() == "none":
        return None
    off = () if arguments.get("dynamic") else ("dynamic", "candidate_num")
    return {key: value for key, value in arguments.items() if key not in off}


class Config(StockConfig):
    """Skips the stock constructor, which evaluates text, reads `sys.argv` and sets CUDA_VISIBLE_DEVICES."""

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
