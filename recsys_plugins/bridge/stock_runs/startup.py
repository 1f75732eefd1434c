"""What stock RecBole needs to run on current NumPy, pandas, torch and setuptools. No result changes."""

import sys
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.evaluator import Collector
from recbole.utils import FeatureType


class _ModuleWith:
    """A stand-in for a module in which some functions are replaced. The module itself is not changed."""

    def __init__(self, module: ModuleType, **replaced: Any) -> None:
        self.module = module
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


@cache
def fix_stock_recbole() -> None:
    """Patch RecBole, once for each process, so that it runs with current versions of its dependencies."""
    # This method reads aliases that NumPy 2 removed. `bridge/__init__.py` restores those that RecBole needs.
    Config.compatibility_settings = lambda self: None
    Dataset._remap, Dataset._fill_nan = _number_tokens, _fill_missing
    vars(import_module("recbole.data.dataset.dataset"))["pd"] = _ModuleWith(pd, read_csv=_read_atomic_file)
    Collector.get_data_struct = _take_collected
    # RecBole's checkpoints are pickles of its Config, which torch no longer loads unless asked to.
    torch_loading_pickles = _ModuleWith(torch, load=partial(torch.load, weights_only=False))
    for module in (import_module("recbole.trainer.trainer"), _import_quick_start()):
        vars(module)["torch"] = torch_loading_pickles


def _import_quick_start() -> ModuleType:
    """Import RecBole's `quick_start` module, with a placeholder for Ray if Ray cannot be imported.

    The module uses Ray only to report to Ray Tune, and the version of Ray that RecBole pins needs `pkg_resources`.
    """
    if "ray" in sys.modules or (find_spec("ray") and find_spec("pkg_resources")):
        return import_module("recbole.quick_start.quick_start")
    sys.modules["ray"] = ModuleType("ray")
    vars(sys.modules["ray"])["tune"] = SimpleNamespace(report=lambda **_: None)
    try:
        return import_module("recbole.quick_start.quick_start")
    finally:
        del sys.modules["ray"]


def _read_atomic_file(*arguments: Any, **options: Any) -> pd.DataFrame:
    """Read one of RecBole's data files, with "" for missing sequences. RecBole's code for that fails under pandas 3."""
    frame = pd.read_csv(*arguments, **options)
    return frame.fillna({name: "" for name in frame if name.endswith("_seq")})


def _number_tokens(self: Dataset, columns: list[tuple[pd.DataFrame, str, FeatureType]]) -> None:
    """Number the tokens of columns that share a vocabulary from 1, in the order in which they first appear."""
    tokens = [
        np.concatenate(list(frame[field])) if kind == FeatureType.TOKEN_SEQ else frame[field].to_numpy()
        for frame, field, kind in columns
    ]
    if not tokens:
        return
    codes, vocabulary = pd.factorize(np.concatenate(tokens, dtype=object))
    names = np.array(["[PAD]", *vocabulary])
    for (frame, field, kind), numbers in zip(columns, _split_like(codes + 1, tokens), strict=True):
        self.field2id_token.setdefault(field, names)
        self.field2token_id.setdefault(field, {name: number for number, name in enumerate(names)})
        frame[field] = _split_like(numbers, frame[field]) if kind == FeatureType.TOKEN_SEQ else numbers


def _split_like(values: np.ndarray, pieces: Any) -> list[np.ndarray]:
    """Split `values` into arrays that have the lengths of `pieces`."""
    return np.split(values, np.cumsum([len(piece) for piece in pieces])[:-1])


def _fill_missing(self: Dataset) -> None:
    """Fill missing values: a token with the padding 0, a number with the mean, and a sequence with an empty one."""
    for frame in (getattr(self, name) for name in self.feat_name_list):
        for field in frame:
            match self.field2type[field]:
                case FeatureType.TOKEN:
                    frame[field] = frame[field].fillna(0).astype(np.int64)
                case FeatureType.FLOAT:
                    frame[field] = frame[field].fillna(frame[field].mean())
                case kind:
                    empty = np.zeros(0, np.int64 if kind == FeatureType.TOKEN_SEQ else float)
                    frame[field] = [cell if np.ndim(cell) else empty for cell in frame[field]]


def _take_collected(self: Collector) -> Any:
    """Return what the collector gathered, and reset it. RecBole's version fails on entries that are not tensors."""
    collected = type(self.data_struct)()
    for key, value in list(self.data_struct._data_dict.items()):
        collected.set(key, value.cpu() if isinstance(value, torch.Tensor) else value)
        if key.startswith("rec.") or key == "data.label":
            del self.data_struct[key]
    return collected
