"""Measure which items a trained model finds similar."""

import numpy as np

from recsys_plugins.models.base import Embeddings, Scoring, as_array
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.scorers.vectors import ItemVectors
from recsys_plugins.pipeline.similarity import Similarity, VectorSimilarity, unit_vectors

_SAMPLED_USERS = 256


def similarity_of(trained: TrainedModel) -> Similarity | None:
    """Return the measure that the model defines, or else the cosine of its embeddings or of its score profiles."""
    model = trained.model
    if isinstance(model, Scoring) and (measure := model.similarity_measure()):
        return measure
    if isinstance(model, Embeddings):
        return embedding_similarity(model, unit_embeddings(trained))
    if (profiles := _score_profiles(trained)) is None:
        return None
    basis = f"how alike the model scores them, over up to {_SAMPLED_USERS} users (correlation)"
    return VectorSimilarity(basis, ItemVectors(unit_vectors(profiles * _known_items(trained)[:, None])))


def embedding_similarity(model: Embeddings, units: np.ndarray) -> VectorSimilarity:
    basis = f"nearness (cosine) in the model's embedding space of {model.embeddings_of}"
    return VectorSimilarity(basis, ItemVectors(units))


def unit_embeddings(trained: TrainedModel) -> np.ndarray:
    """Return the item vectors at unit length, with zeros for an item that the model knows nothing of."""
    return unit_vectors(as_array(trained.item_vectors) * _known_items(trained)[:, None]).astype(np.float32, copy=False)


def _known_items(trained: TrainedModel) -> np.ndarray:
    """Return a mask of the items that the model has learnt about, from training rows or from their features."""
    known = (trained.dataset.popularity > 0) | trained.capabilities.new_items
    known[0] = False
    return known


def _score_profiles(trained: TrainedModel) -> np.ndarray | None:
    """Return each item's scores for a sample of users, or None if the model gives all users the same scores."""
    if trained.capabilities.anyone:
        return None
    # User numbers follow a hash of the id, so the first users are a random sample.
    users = np.flatnonzero(trained.dataset.trained_users)[:_SAMPLED_USERS]
    scores = np.nan_to_num(trained.scores(trained.dataset.query(users)), posinf=0, neginf=0).astype(np.float32)
    if (scores == scores[0]).all():
        return None
    # Subtract each user's and each item's mean score, so that only differences in taste remain.
    scores -= scores[:, _known_items(trained)].mean(axis=1, keepdims=True)
    scores -= scores.mean(axis=0)
    return np.ascontiguousarray(scores.T / (scores.std() or 1))
