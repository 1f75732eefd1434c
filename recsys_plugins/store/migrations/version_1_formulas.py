"""What version 1 worked out from the data and did not save: the values of `null` settings, and some weights.

These are frozen copies of the formulas of release 0.1.0. They must not follow changes to the models.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.data.split import Split
from recsys_plugins.store.documents import Document


def resolve(model: str, settings: Document, split: Split, parts: tuple[str, ...]) -> Document:
    """Return `settings` with the values that release 0.1.0 derived when it trained `model` on these `parts`."""
    if model not in _FORMULAS:
        return settings
    return settings | _FORMULAS[model](settings, split, split.rows(*parts))


def upgrade_weights(weights: dict[str, Any], record: Any, get_split: Callable[[], Split]) -> dict[str, Any]:
    """Return a run's weights as today's models read them.

    Only NCEPLRec needs a change. Version 1 saved its users' vectors, but not the projection that makes a user's
    vector from their items, so that is worked out again.
    """
    if record.source != "NCEPLRec" or "array/projection" in weights:
        return weights
    from sklearn.utils.extmath import randomized_svd

    split, weights = get_split(), dict(weights)
    interactions = split.histories(*record.trained_on).matrix(split.item_ids.size).astype(np.float64)
    counts = interactions.getnnz(axis=0).clip(min=1)
    rarity = sparse.diags(np.log(interactions.shape[0] / counts ** record.settings["beta"]).clip(min=0))
    options = {"power_iteration_normalizer": "QR", "random_state": record.seed}
    directions = randomized_svd(interactions @ rarity, record.settings["rank"], **options)[2].T
    # Least squares gives each direction the scale and the sign that it has in the saved vectors.
    scales = np.linalg.lstsq(interactions @ directions, weights.pop("tensor/user_embeddings"), rcond=1e-6)[0]
    weights["tensor/item_embeddings"] = weights["tensor/item_embeddings"].astype(np.float32)
    return weights | {"array/projection": (directions @ scales).astype(np.float32)}


def _als(settings: Document, split: Split, rows: pd.DataFrame) -> Document:
    users, items, pairs = rows["user"].nunique(), rows["item"].nunique(), len(rows)
    alpha = settings["alpha"] or np.clip(0.45 * np.sqrt(users * items / pairs), 2, 40)
    noise = np.sqrt(pairs / users) + np.sqrt(pairs / items)
    regularization = settings["regularization"] or 0.9 * np.sqrt(alpha) * noise
    return {"alpha": float(alpha), "regularization": float(regularization)}


def _two_tower(settings: Document, split: Split, rows: pd.DataFrame) -> Document:
    """Return the values that release 0.1.0 derived from the data for the TwoTower settings that were left open."""
    users, items, pairs = rows["user"].nunique(), rows["item"].nunique(), len(rows)
    new_items, ordered = split.protocol.split == "cold-items", split.info.ordered
    use_text = new_items and any(split.items.texts) if settings["use_text"] is None else settings["use_text"]
    described = use_text or (settings["use_features"] and bool(split.items.features))
    item_ids = not (described and new_items) if settings["use_item_ids"] is None else settings["use_item_ids"]
    values = {
        "temperature": float(np.clip(1.15 * np.sqrt(items / pairs), 0.05, np.clip(7 / np.sqrt(items), 0.1, 0.2))),
        "id_dropout_prob": float(np.clip(1 - pairs / users / 200, 0.5, 0.95)) if settings["use_history"] else 0.0,
        "use_text": use_text,
        "use_item_ids": item_ids,
        "dropout_prob": 0.1 if item_ids else 0.4,
        "history_length": 128 if ordered else 400,
        "popularity_prior": 0.0 if ordered else 0.3,
        "activity_power": 0.0 if ordered else 0.5,
    }
    return {key: value for key, value in values.items() if settings[key] is None}


def _bayesian_pmf(settings: Document, split: Split, rows: pd.DataFrame) -> Document:
    """Return the inference method and the epochs that release 0.1.0 chose where they were left open."""
    inference = settings["inference"]
    if inference == "auto":
        inference = "gibbs" if (settings["likelihood"], settings["preset"]) == ("normal", "hierarchical") else "advi"
    epochs = settings["epochs"] or {"gibbs": 300, "advi": 200, "nuts": 1000}[inference]
    return {"inference": inference, "epochs": epochs}


_FORMULAS = {"ALS": _als, "TwoTower": _two_tower, "BayesianPMF": _bayesian_pmf}
