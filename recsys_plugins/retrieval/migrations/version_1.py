"""Read a bundle of format version 1 as a current pipeline, without changing its files."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pydantic import TypeAdapter
from safetensors.numpy import load_file
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import ItemSets
from recsys_plugins.data.features import Feature
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.index import IndexKind, vectors_in
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.base import Scorer
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.scorers.onnx_encoder import OnnxEncoder
from recsys_plugins.pipeline.scorers.ridge import Ridge
from recsys_plugins.pipeline.scorers.stored_lists import StoredLists
from recsys_plugins.pipeline.scorers.vectors import Encoder, ItemVectors, VectorScorer
from recsys_plugins.pipeline.similarity import MatrixSimilarity, Similarity, VectorSimilarity
from recsys_plugins.pipeline.snapshot import DataSnapshot

_ARRAYS = "arrays.safetensors"
_BASIS = "the model's own measure"  # Version 1 did not record how similarity was measured.


def upgrade_manifest(old: dict[str, Any]) -> dict[str, Any]:
    """Convert a manifest of version 1 to the current format."""
    members = [
        {key: member[key] for key in ("model", "run", "capabilities", "index", "recall")}
        | {"scorer": "vectors" if member["index"] else "stored lists"}
        for member in old["members"]
    ]
    return {key: old[key] for key in ("model", "dataset", "exported", "refit", "users", "items")} | {"members": members}


def load_pipeline(folder: Path, manifest: dict[str, Any]) -> Pipeline:
    """Build the pipeline from the data folder and the unconverted manifest of a version 1 bundle."""
    snapshot = load_snapshot(folder, manifest)
    members = [_member(folder / f"member-{place}", info, snapshot) for place, info in enumerate(manifest["members"])]
    mixer = manifest["mixer"] and TypeAdapter[Mixer](Mixer).validate_python(manifest["mixer"]).pruned()
    return Pipeline(manifest["model"], snapshot, members, mixer, manifest["mixed_depth"])


def load_snapshot(folder: Path, manifest: dict[str, Any]) -> DataSnapshot:
    """Read the ids and histories. Version 1 stored no ratings or feature values, so those are marked as missing."""
    arrays, user_ids = load_file(folder / _ARRAYS), Ids.load(folder / "user_ids.parquet")
    items, features = arrays["histories.items"], [Feature(**feature) for feature in manifest["features"]]
    return DataSnapshot(
        user_ids=user_ids,
        item_ids=Ids.load(folder / "item_ids.parquet"),
        histories=Histories(arrays["histories.offsets"], items, np.broadcast_to(np.float32("nan"), len(items))),
        features=features,
        codes={feature.name: np.broadcast_to(0, (user_ids.size, 1)) for feature in features},
        low_rated=ItemSets(arrays["low_rated.offsets"], arrays["low_rated.items"]),
        min_rating=None,
        titles=pq.ParquetFile(folder / "titles.parquet").read()["title"].to_pylist(),
        item_features=[],
        item_values={},
    )


def _member(folder: Path, info: dict[str, Any], snapshot: DataSnapshot) -> Member:
    arrays = load_file(folder / _ARRAYS)
    scorer: Scorer
    if info["index"]:
        items = _item_vectors(folder / "index.faiss", info["index"])
        scorer = VectorScorer(items, _encoder(folder, info["tower"], arrays, snapshot), arrays["user_vectors"])
    else:
        scorer = StoredLists(Lists(arrays["list_items"], arrays["list_scores"]))

    similarity: Similarity | None = None
    if info["similar"] == "stored":
        similar, scores = arrays["similar_items"], arrays["similar_scores"]
        rows, places = np.nonzero(similar)
        matrix = sparse.csr_matrix((scores[rows, places], (rows, similar[rows, places])), (len(similar), len(similar)))
        similarity = MatrixSimilarity(_BASIS, matrix)
    elif info["similar"] == "same index":
        similarity = VectorSimilarity(_BASIS, items)
    elif info["similar"]:
        similarity = VectorSimilarity(_BASIS, _item_vectors(folder / "similar.faiss", info["similar"]))
    inputs, fallback = Capabilities(**info["capabilities"]), Popularity(arrays["popularity"])
    return Member(info["model"], scorer, inputs, arrays["sources"], fallback, similarity)


def _item_vectors(path: Path, kind: IndexKind) -> ItemVectors:
    serialised = np.fromfile(path, np.uint8)
    return ItemVectors(vectors_in(serialised), kind, None if kind == "flat" else serialised)


def _encoder(folder: Path, tower: str | None, arrays: dict[str, np.ndarray], snapshot: DataSnapshot) -> Encoder | None:
    if tower == "onnx":
        return OnnxEncoder((folder / "tower.onnx").read_bytes(), [feature.name for feature in snapshot.features])
    return Ridge(arrays["item_factors"], arrays["gram"], float(arrays["confidence"])) if tower == "ridge" else None
