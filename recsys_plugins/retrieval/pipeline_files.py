"""A pipeline on disk: a JSON tree of its parts, with arrays in safetensors, ids in Parquet and graphs in ONNX.

The tags in `_CLASSES` and the names of the classes' fields are the format. Renaming a field needs a migration, and a
new field needs a default.
"""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from safetensors.numpy import load_file, save_file
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import ItemSets
from recsys_plugins.data.features import Feature
from recsys_plugins.models.bayesian_pmf.scorer import BayesianScorer
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.click_sample import ClickSample
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.mixers import MIXERS
from recsys_plugins.pipeline.mixers.context import Covisits
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.baselines import Popularity, Shuffled
from recsys_plugins.pipeline.scorers.graph_filter import GraphFilterScorer
from recsys_plugins.pipeline.scorers.history_sum import HistorySum
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights, ItemMatrixScorer
from recsys_plugins.pipeline.scorers.onnx_encoder import OnnxEncoder
from recsys_plugins.pipeline.scorers.repurchases import Repurchases
from recsys_plugins.pipeline.scorers.ridge import Ridge
from recsys_plugins.pipeline.scorers.stored_lists import StoredLists
from recsys_plugins.pipeline.scorers.user_neighbours import UserNeighbourScorer
from recsys_plugins.pipeline.scorers.vectors import ItemVectors, VectorScorer
from recsys_plugins.pipeline.similarity import InteractionSimilarity, MatrixSimilarity, VectorSimilarity
from recsys_plugins.pipeline.snapshot import DataSnapshot

Node = dict[str, Any]

TREE = "pipeline.json"
ARRAYS = "arrays.safetensors"

# Every class that a bundle can hold, by the tag under which it is saved. A tag never changes, even if its class is
# renamed. Loading builds no other class.
_CLASSES: dict[str, Any] = {
    "Pipeline": Pipeline,
    "Directory": DataSnapshot,
    "Member": Member,
    "Capabilities": Capabilities,
    "Feature": Feature,
    "Histories": Histories,
    "ClickSample": ClickSample,
    "ItemSets": ItemSets,
    "Lists": Lists,
    "VectorScorer": VectorScorer,
    "ItemVectors": ItemVectors,
    "OnnxEncoder": OnnxEncoder,
    "Ridge": Ridge,
    "HistorySum": HistorySum,
    "ItemMatrixScorer": ItemMatrixScorer,
    "UserNeighbourScorer": UserNeighbourScorer,
    "GraphFilterScorer": GraphFilterScorer,
    "HistoryWeights": HistoryWeights,
    "BayesianScorer": BayesianScorer,
    "BayesianSettings": BayesianSettings,
    "StoredLists": StoredLists,
    "Popularity": Popularity,
    "Shuffled": Shuffled,
    "Repurchases": Repurchases,
    "VectorSimilarity": VectorSimilarity,
    "MatrixSimilarity": MatrixSimilarity,
    "InteractionSimilarity": InteractionSimilarity,
    "Covisits": Covisits,
    **MIXERS,
}
_TAGS = {cls: tag for tag, cls in _CLASSES.items()}
_CSR_PARTS = ("data", "indices", "indptr")


def can_hold(part: object) -> bool:
    """Return whether a bundle can store `part` and all that it contains. It cannot store a plugin's classes."""
    if isinstance(part, dict | list):
        return all(map(can_hold, part.values() if isinstance(part, dict) else part))
    if type(part) in _TAGS:
        return not is_dataclass(part) or all(can_hold(getattr(part, field.name)) for field in fields(part))
    return sparse.issparse(part) or isinstance(part, np.ndarray | np.generic | Ids | bytes | str | int | float | None)


def save_pipeline(pipeline: Pipeline, folder: Path) -> None:
    """Write the pipeline's files into the existing `folder`."""
    arrays: dict[str, np.ndarray] = {}
    # Parts may share an array, which is saved once. Each array is kept here, so that no other can reuse its `id`.
    names: dict[int, tuple[str, np.ndarray]] = {}

    def encode(value: Any, name: str) -> Any:
        """Return the JSON form of `value`. Its arrays and files are stored under names that start with `name`."""
        if isinstance(value, np.ndarray):
            name = names.setdefault(id(value), (name, value))[0]
            plain = value.view(np.int64) if value.dtype.kind == "M" else value
            arrays[name] = arrays[name] if name in arrays else np.array(plain, order="C", copy=None)
            return {"type": "array", "name": name, "dtype": value.dtype.str}
        if sparse.issparse(value):
            parts = {part: encode(getattr(value.tocsr(), part), f"{name}.{part}") for part in _CSR_PARTS}
            return {"type": "csr", "shape": list(map(int, value.shape)), **parts}
        if isinstance(value, bytes):
            (folder / name).write_bytes(value)
            return {"type": "file", "name": name}
        if isinstance(value, Ids):
            value.save(folder / f"{name}.parquet")
            return {"type": "ids", "name": f"{name}.parquet"}
        if isinstance(value, BaseModel):
            return {"type": _TAGS[type(value)], "settings": value.model_dump(mode="json")}
        if is_dataclass(value):
            values = {field.name: encode(getattr(value, field.name), f"{name}.{field.name}") for field in fields(value)}
            return {"type": _TAGS[type(value)], "fields": values}
        if isinstance(value, dict):  # A key may be any text of the user's, so files are named by its position.
            return {"type": "dict", "items": {k: encode(v, f"{name}.{at}") for at, (k, v) in enumerate(value.items())}}
        if isinstance(value, list):
            return [encode(entry, f"{name}.{at}") for at, entry in enumerate(value)]
        if isinstance(value, np.datetime64):
            return {"type": "time", "text": str(value)}
        return value.item() if isinstance(value, np.generic) else value

    (folder / TREE).write_text(json.dumps(encode(pipeline, "pipeline")), encoding="utf-8")
    save_file(arrays, folder / ARRAYS)
    # safetensors lets only the owner read, whatever the umask, and a container runs as someone else.
    (folder / ARRAYS).chmod((folder / TREE).stat().st_mode)


def load_pipeline(folder: Path, mapped: bool = False, migrate: Callable[[Node], Node] = dict) -> Pipeline:
    """Read a pipeline, and pass each JSON object through `migrate`.

    With `mapped`, the arrays stay in their file, so that processes share them. The file must then not be changed.
    """
    arrays = _mapped_arrays(folder / ARRAYS) if mapped else load_file(folder / ARRAYS)

    return _decode(json.loads((folder / TREE).read_bytes(), object_hook=migrate), folder, arrays)


def _decode(node: Any, folder: Path, arrays: dict[str, np.ndarray]) -> Any:
    """Rebuild the object that a node of the JSON tree describes."""
    # A nested function that calls itself would be a reference cycle, and keep a replaced bundle's arrays in memory.
    decode = partial(_decode, folder=folder, arrays=arrays)
    match node:
        case list():
            return list(map(decode, node))
        case {"type": "array", "name": name, "dtype": dtype}:
            return arrays[name].view(dtype)
        case {"type": "csr", "shape": shape}:
            return sparse.csr_matrix(tuple(decode(node[part]) for part in _CSR_PARTS), tuple(shape))
        case {"type": "file", "name": name}:
            return (folder / name).read_bytes()
        case {"type": "ids", "name": name}:
            return Ids.load(folder / name)
        case {"type": "time", "text": text}:
            return np.datetime64(text)
        case {"type": "dict", "items": items}:
            return {key: decode(value) for key, value in items.items()}
        case {"type": tag, "settings": settings}:
            return _CLASSES[tag].model_validate(settings)
        case {"type": tag, "fields": values}:
            return _CLASSES[tag](**{key: decode(value) for key, value in values.items()})
    return node


def _mapped_arrays(path: Path) -> dict[str, np.ndarray]:
    """Map each array into memory, where safetensors would copy it. The file holds a length, a header and the data."""
    content = np.asarray(np.memmap(path, np.uint8, "c"))
    start = 8 + int(content[:8].view("<u8")[0])
    header, arrays = json.loads(content[8:start].tobytes()), {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        width = max(int("0" + "".join(filter(str.isdecimal, entry["dtype"]))) // 8, 1)
        arrays[name] = content[start + first : start + end].view(f"u{width}").reshape(entry["shape"])
    return arrays
