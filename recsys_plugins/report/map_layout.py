"""Projects a model's item embeddings to two dimensions with UMAP, for the item map."""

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
# With more items than this, the dots would hide one another and the page would be slow.
MAX_ITEMS = 4000
MIN_ITEMS = 8
_NEIGHBOURS = 15
_EPOCHS = 200


class MapLayout(Settings):
    """The position of each item on a map.

    Attributes:
        items: The numbers of the items that are shown, most popular first.
        points: The x and y of each of those items.
        popularity: The number of training interactions of each of those items.
        item_columns: The item features that the model took as input, or None if the model does not declare them.
    """

    items: list[int]
    points: list[tuple[float, float]]
    popularity: list[int]
    item_columns: list[str] | None


def load_layout(run: Run, save: bool) -> MapLayout:
    """Return a run's saved layout, or compute one. With `save`, a new one is saved if the folder is writable."""
    path = _layout_path(run)
    if path.is_file():
        return MapLayout(**read_json(path, FORMAT_VERSION))
    layout = _compute_layout(run)
    if save:
        with suppress(OSError):
            write_json(path, layout.model_dump(), FORMAT_VERSION)
    return layout


def _layout_path(run: Run) -> Path:
    """Return the layout's file. It is named by the run's identity, so that an identical run reuses it.

    In format version 1, the file's name had a prefix before the identity.
    """
    folder = run.experiment.path / "maps"
    return next(folder.glob(f"*{run.identity}.json"), folder / f"{run.identity}.json")


def _compute_layout(run: Run) -> MapLayout:
    """Project the embeddings of a run's most popular items to two dimensions."""
    require_extra("demo", "umap")
    from recsys_plugins.models.item_similarity import unit_embeddings  # these import torch
    from recsys_plugins.workflows.saved_models import reopen

    trained = reopen(run)
    vectors, popularity = unit_embeddings(trained), trained.dataset.popularity
    known = np.flatnonzero(vectors.any(axis=1))
    items = known[np.argsort(-popularity[known], kind="stable")[:MAX_ITEMS]]
    if len(items) < MIN_ITEMS:
        raise UserError(f"A map needs {MIN_ITEMS} items or more, and {run.model} knows {len(items)}.")
    logger.info(f"Mapping {len(items):,} items of {run.model}. The first map takes a while, since UMAP compiles.")
    return MapLayout(
        items=items.tolist(),
        points=project(vectors[items]).astype(float).round(3).tolist(),
        popularity=popularity[items].astype(int).tolist(),
        item_columns=trained.model.item_columns,
    )


def project(vectors: np.ndarray) -> np.ndarray:
    """Return the two-dimensional UMAP projection of the rows of `vectors`."""
    from sklearn.neighbors import NearestNeighbors

    # A small catalogue gets fewer neighbours. If every item were a neighbour of all others, no cluster would show.
    count = int(np.clip(len(vectors) // 4, 3, _NEIGHBOURS))
    distances, neighbours = NearestNeighbors(n_neighbors=count, metric="cosine").fit(vectors).kneighbors(vectors)
    # UMAP warns about features that are not used here, such as adding items to an existing map.
    with warnings.catch_warnings(action="ignore"):
        from umap import UMAP

        # Passing the exact neighbours saves the time that UMAP would need to compile its neighbour search.
        nearest = (neighbours, distances.astype(np.float32))
        mapper = UMAP(count, metric="cosine", n_epochs=_EPOCHS, random_state=DEFAULT_SEED, precomputed_knn=nearest)
        return mapper.fit_transform(vectors)
