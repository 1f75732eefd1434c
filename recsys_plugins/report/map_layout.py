"""A model's item embeddings laid out in a plane by UMAP."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError, require_extra
from recsys_plugins.settings import DEFAULT_SEED, Settings
from recsys_plugins.storage import read_json, write_json
from recsys_plugins.store.experiment import Run

FORMAT_VERSION = 1
# More dots would hide one another, and slow the page.
MAX_ITEMS = 4000
MIN_ITEMS = 8
_NEIGHBOURS = 15
_EPOCHS = 200


class MapLayout(Settings):
    items: list[int]  # their numbers, most popular first
    points: list[tuple[float, float]]
    popularity: list[int]
    item_columns: list[str] | None  # what the embeddings were made from, if the model says


def load_layout(run: Run, keep: bool) -> MapLayout:
    """The saved layout, or a new one. `keep` saves it in the experiment, if that can be written to."""
    path = _path_of(run)
    if path.is_file():
        return MapLayout(**read_json(path, FORMAT_VERSION))
    layout = _lay_out(run)
    if keep:
        with suppress(OSError):
            write_json(path, layout.model_dump(), FORMAT_VERSION)
    return layout


def _path_of(run: Run) -> Path:
    """By identity, so that a run which is repeated keeps its map. Version 1 put more before that."""
    folder = run.experiment.path / "maps"
    return next(folder.glob(f"*{run.identity}.json"), folder / f"{run.identity}.json")


def _lay_out(run: Run) -> MapLayout:
    require_extra("demo", "umap")
    from recsys_plugins.models.item_similarity import unit_embeddings  # these import torch
    from recsys_plugins.workflows.saved_models import reopen

    scorer = reopen(run)
    vectors, popularity = unit_embeddings(scorer), scorer.dataset.popularity
    known = np.flatnonzero(vectors.any(axis=1))
    items = known[np.argsort(-popularity[known], kind="stable")[:MAX_ITEMS]]
    if len(items) < MIN_ITEMS:
        raise UserError(f"A map needs {MIN_ITEMS} items or more, and {run.model} knows {len(items)}.")
    logger.info(f"Mapping {len(items):,} items of {run.model}. The first map takes a while, since UMAP compiles.")
    return MapLayout(
        items=items.tolist(),
        points=project(vectors[items]).astype(float).round(3).tolist(),
        popularity=popularity[items].astype(int).tolist(),
        item_columns=scorer.model.item_columns,
    )


def project(vectors: np.ndarray) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    # With as many neighbours as a small catalogue has items, no group could stand apart.
    count = int(np.clip(len(vectors) // 4, 3, _NEIGHBOURS))
    distances, neighbours = NearestNeighbors(n_neighbors=count, metric="cosine").fit(vectors).kneighbors(vectors)
    # UMAP warns of features that go unused here, such as placing further items later.
    with warnings.catch_warnings(action="ignore"):
        from umap import UMAP

        # Exact neighbours, found above, spare it from compiling a search of its own.
        nearest = (neighbours, distances.astype(np.float32))
        mapper = UMAP(count, metric="cosine", n_epochs=_EPOCHS, random_state=DEFAULT_SEED, precomputed_knn=nearest)
        return mapper.fit_transform(vectors)
