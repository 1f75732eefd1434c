"""CosineCF: user-based and item-based collaborative filtering by cosine similarity."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt
from scipy import sparse
from sklearn.preprocessing import normalize

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.evidence import LAST_RESORT, Contributions, Similarities
from recsys_plugins.models.neighbours import Neighbours
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.settings import Settings

MAX_STORED_PAIRS = 200_000_000
_HEAVY_ROW = 50_000  # multiplications


class CosineCFSettings(Settings):
    knn_method: Literal["item", "user"] = "item"
    k: PositiveInt | None = 100  # null: all neighbours
    shrink: NonNegativeFloat = 10.0
    strength: Literal["damped", "raw", "binary"] = "damped"
    mean_centring: bool = False


class CosineCF(FittedPlugin):
    """Cosine neighbours, of items or of users, weighted by interaction strength."""

    Settings = CosineCFSettings
    settings: CosineCFSettings
    capabilities = Capabilities(history=True)
    search_space: ClassVar[SearchSpace] = {
        "knn_method": ["item", "user"],
        "k": Range(low=10, high=1000, log=True),
        "shrink": Range(low=0.1, high=300.0, log=True),
        "strength": ["damped", "raw", "binary"],
    }
    other_parameter_name: ClassVar[list[str]] = ["item_weights"]
    # Column i holds the similarities of item i's neighbours. The user form finds its neighbours when asked.
    item_weights: sparse.csr_matrix | None = None

    def fit(self) -> None:
        unrated = np.isnan(self.dataset.histories.ratings).all()
        if self.settings.mean_centring and (unrated or not self._trained.count_nonzero()):
            raise UserError("CosineCF.mean_centring needs ratings that differ within a user. Turn it off.")
        if self.settings.knn_method == "item":
            items = Neighbours(self._trained.T.tocsr(), self.settings.k, self.settings.shrink)
            if items.reach(items.rows).clip(max=self.settings.k or self.n_items).sum() > MAX_STORED_PAIRS:
                raise UserError(f"CosineCF would store over {MAX_STORED_PAIRS:,} similarities. Lower CosineCF.k.")
            self.item_weights = sparse.vstack(list(items.blocks(items.rows, np.arange(self.n_items)))).T.tocsr()

    def score(self, query: Query) -> np.ndarray:
        scores = np.concatenate([_product(weights, self._summed) for weights in self._weights(query)])
        # Popularity orders the items that no neighbour speaks for.
        return scores + self.dataset.popularity * (LAST_RESORT / self.dataset.popularity.max())

    def contributions(self, query: Query, items: np.ndarray) -> Contributions:
        of: Literal["items", "users"] = "users" if self.item_weights is None else "items"
        return Contributions.of_product(of, next(self._weights(query)), self._summed, items)

    def similarities(self, item: int) -> Similarities:
        cosines = next(self._all_items.blocks(self._all_items.rows[[item]], np.array([item])))
        return Similarities(cosines.toarray()[0], "the cosine of their interactions: the same users chose them")

    def _weights(self, query: Query) -> Iterator[sparse.csr_matrix]:
        """In blocks of users, the weight that each gives to each row of `_summed`."""
        strengths = self._strengths(query.history)
        if self.item_weights is not None:
            yield strengths
        else:
            yield from (normalize(block, "l1") for block in self._users.blocks(strengths, query.users))

    @property
    def _summed(self) -> sparse.csr_matrix:
        return self._trained if self.item_weights is None else self.item_weights

    @cached_property
    def _users(self) -> Neighbours:
        return Neighbours(self._trained, self.settings.k, self.settings.shrink)

    @cached_property
    def _all_items(self) -> Neighbours:
        return Neighbours(self._trained.T.tocsr(), None, self.settings.shrink)

    @cached_property
    def _trained(self) -> sparse.csr_matrix:
        return self._strengths(self.dataset.histories)

    @cached_property
    def _usual_rating(self) -> float:
        ratings = self.dataset.histories.ratings
        return float(np.median(ratings[ratings > 0])) if (ratings > 0).any() else 1.0

    def _strengths(self, histories: Histories) -> sparse.csr_matrix:
        """An interaction without a rating counts as one with the usual rating."""
        values = np.nan_to_num(histories.ratings, nan=self._usual_rating)
        if self.settings.strength == "damped":
            # The usual rating gives 1 and a zero 0.5. No count of plays reaches 1.5, so no binge rules.
            values = 1.5 - self._usual_rating / (values.clip(min=0) + self._usual_rating)
        elif self.settings.strength == "binary":
            values = np.ones_like(values)
        if self.settings.mean_centring:
            owners = histories.owners
            means = np.bincount(owners, values, len(histories)) / histories.lengths.clip(min=1)
            # A history without any rating has no mean to speak of: its items are simply liked.
            rated = np.bincount(owners, ~np.isnan(histories.ratings), len(histories)) > 0
            values = values - (means * rated)[owners]
        return histories.matrix(self.n_items, values.astype(np.float32))


def _product(weights: sparse.csr_matrix, matrix: sparse.csr_matrix) -> np.ndarray:
    """Row by row where each row is much work, since a sparse product then spends most of its time on structure."""
    if np.diff(matrix.indptr)[weights.indices].sum() < _HEAVY_ROW * weights.shape[0]:
        return (weights @ matrix).toarray()
    return np.stack([weights.data[a:b] @ matrix[weights.indices[a:b]] for a, b in pairwise(weights.indptr)])
