"""A trained model as a member of a pipeline."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.models.base import Embeddings, Scoring, as_array
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.base import Columns, Contributions, Scorer
from recsys_plugins.pipeline.scorers.vectors import ItemVectors
from recsys_plugins.pipeline.similarity import Similarity, VectorSimilarity, unit_vectors
from recsys_plugins.pipeline.snapshot import DataSnapshot

_SAMPLED_USERS = 256


@dataclass(frozen=True, eq=False)
class LiveScorer(Scorer):
    """Asks the model itself, for one that exports nothing. A bundle holds its lists instead."""

    trained: TrainedModel

    def scores(self, query: Query) -> np.ndarray:
        return self.trained.scores(query)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        model = self.trained.model
        return model.contributions(self.trained.as_model_sees(query), items) if isinstance(model, Scoring) else None

    def details(self, query: Query, items: np.ndarray) -> Columns:
        if not self.trained.capabilities.ratings:
            return {}
        return self.trained.model.predict_ratings(query, np.zeros(len(items), int), items)

    @property
    def can_explore(self) -> bool:
        return self.trained.capabilities.uncertainty

    def explore(self, query: Query, k: int, factor: float, hidden: np.ndarray) -> Columns:
        return self.trained.model.explore(query, k, factor, hidden)


def as_member(name: str, trained: TrainedModel, snapshot: DataSnapshot) -> Member:
    everyone = Query(np.arange(snapshot.user_ids.size), snapshot.histories, snapshot.codes)
    return Member(
        name=name,
        scorer=trained.exported or LiveScorer(trained),
        inputs=trained.capabilities,
        user_sources=trained.sources(everyone).astype(np.int8),
        fallback=trained.fallback,
        measure=partial(similarity_of, trained),
    )


def similarity_of(trained: TrainedModel) -> Similarity | None:
    """The model's own measure; else the cosine of its embeddings; else how alike it scores two items."""
    model = trained.model
    if isinstance(model, Scoring) and (own := model.similarity_measure()):
        return own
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
    """The item vectors at unit length, with zeros for an item that the model knows nothing of."""
    return unit_vectors(as_array(trained.item_vectors) * _known_items(trained)[:, None]).astype(np.float32, copy=False)


def _known_items(trained: TrainedModel) -> np.ndarray:
    """An item without training rows has only its random starting weights, unless the model reads features."""
    known = (trained.dataset.popularity > 0) | trained.capabilities.new_items
    known[0] = False
    return known


def _score_profiles(trained: TrainedModel) -> np.ndarray | None:
    """For each item, its scores for a sample of users. None if the model tells no users apart."""
    if trained.capabilities.anyone:
        return None
    users = np.flatnonzero(trained.dataset.trained_users)[:_SAMPLED_USERS]  # numbers follow a hash, so this is a sample
    scores = np.nan_to_num(trained.scores(trained.dataset.query(users)), posinf=0, neginf=0).astype(np.float32)
    if (scores == scores[0]).all():
        return None
    # What is left after users' and items' overall levels is taste.
    scores -= scores[:, _known_items(trained)].mean(axis=1, keepdims=True)
    scores -= scores.mean(axis=0)
    return np.ascontiguousarray(scores.T / (scores.std() or 1))
