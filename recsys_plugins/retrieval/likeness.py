"""Which items a model holds to be alike, by the most direct measure that it has."""

from functools import cached_property

import numpy as np

from recsys_plugins.models.base import Embeddings, Scoring
from recsys_plugins.models.evidence import Similarities, unit_vectors
from recsys_plugins.models.trained import TrainedModel

_SAMPLED_USERS = 256


class Likeness:
    """The model's own `similarities`; else the cosine of its embeddings; else how alike it scores two items."""

    def __init__(self, scorer: TrainedModel) -> None:
        self.scorer, self.model = scorer, scorer.model

    def of(self, item: int) -> Similarities | None:
        """None if the model has no notion of likeness. An item is not similar to itself."""
        found = self.model.similarities(item) if isinstance(self.model, Scoring) else None
        if found is None:
            if self.vectors is None:
                return None
            found = Similarities(self.vectors @ self.vectors[item], self._basis)
        scores = found.scores * (self._known & self._known[item])
        scores[item] = 0
        return Similarities(scores, found.basis)

    @cached_property
    def vectors(self) -> np.ndarray | None:
        """Unit vectors by item number, for a model without `similarities`. Zeros for an item it knows nothing of."""
        vectors = self.scorer.item_vectors.cpu().numpy() if isinstance(self.model, Embeddings) else self._profiles()
        return None if vectors is None else unit_vectors(vectors * self._known[:, None])

    @property
    def _basis(self) -> str:
        if isinstance(self.model, Embeddings):
            return f"nearness (cosine) in the model's embedding space of {self.model.embeddings_of}"
        return f"how alike the model scores them, over up to {_SAMPLED_USERS} users (correlation)"

    @cached_property
    def _known(self) -> np.ndarray:
        """An item without training rows has only its random starting weights, unless the model reads features."""
        known = (self.scorer.dataset.popularity > 0) | self.scorer.capabilities.new_items
        known[0] = False
        return known

    def _profiles(self) -> np.ndarray | None:
        if self.scorer.capabilities.anyone:
            return None
        dataset = self.scorer.dataset
        users = np.flatnonzero(dataset.trained_users)[:_SAMPLED_USERS]  # numbers follow a hash, so this is a sample
        scores = np.nan_to_num(self.scorer.scores(dataset.query(users)), posinf=0, neginf=0).astype(np.float32)
        if (scores == scores[0]).all():
            return None
        # What is left after users' and items' overall levels is taste.
        scores -= scores[:, self._known].mean(axis=1, keepdims=True)
        scores -= scores.mean(axis=0)
        return scores.T / (scores.std() or 1)
