"""Scores that are the dot product of a user's vector and an item's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import rows_at_once
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.index import IndexKind, ItemIndex, open_index
from recsys_plugins.pipeline.scorers.base import Contributions, Scorer
from recsys_plugins.pipeline.scorers.vector_search import TILE_ITEMS, best_in_tiles, vector_lengths


class Encoder:
    """Computes users' vectors for a `VectorScorer`. A subclass needs to define only `vectors`."""

    def vectors(self, query: Query) -> np.ndarray:
        """Compute a vector for each user of the query.

        Args:
            query: The users' numbers, histories and features, with one row for each user.

        Returns:
            A float32 array of shape (rows, dimensions).
        """
        raise NotImplementedError

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        """Return what `Scorer.contributions` describes, or None if the vector is not a sum over the history."""
        return None


@dataclass(frozen=True, eq=False)
class ItemVectors:
    """Item vectors, and the search for those with the highest dot product.

    Attributes:
        vectors: The items' vectors as float32, of shape (item numbers, dimensions).
        kind: The FAISS index that searches them. With None they are searched by NumPy and FAISS is never imported,
            which suits a process that has torch loaded.
        faiss: The serialised index, if it is an approximate one.
    """

    vectors: np.ndarray
    kind: IndexKind | None = None
    faiss: np.ndarray | None = None

    @cached_property
    def index(self) -> ItemIndex:
        return open_index(self.kind or "flat", self.vectors, self.faiss)

    def best(self, queries: np.ndarray, k: int, eligible: Eligible) -> Lists:
        """Return the best k eligible items for each vector in `queries`, which has the shape (rows, dimensions)."""
        # For many rows, one product of matrices is several times faster than an exact search for each.
        if self.kind is None or (len(queries) > 1 and (self.kind == "flat" or eligible.exact)):
            return self._best_by_products(queries, k, eligible)
        search = self.index.search_exactly if eligible.exact else self.index.search
        found = [search(query, k, eligible.mask(row, len(self.vectors))) for row, query in enumerate(queries)]
        return Lists.of_rows(found)

    @property
    def fills_tiles(self) -> bool:
        """Whether there are so many items that searching them tile by tile is faster than scoring them all."""
        return len(self.vectors) > 2 * TILE_ITEMS and self.vectors.dtype == np.float32

    def _best_by_products(self, queries: np.ndarray, k: int, eligible: Eligible) -> Lists:
        """Search exactly with NumPy. Scores that may not be finite are left to `rank`, which reports a NaN."""
        step = rows_at_once(len(self.vectors))
        worthwhile = self.fills_tiles and len(queries) > step and 4 * k <= TILE_ITEMS and not eligible.masks_each_row
        if worthwhile and queries.dtype == np.float32 and vector_lengths(queries).max() * self._lengths.max() < 1e38:
            return best_in_tiles(queries, self.vectors, self._lengths, self._by_length, k, eligible)
        return eligible.in_blocks(
            lambda rows, filters: filters.best((queries if rows is None else queries[rows]) @ self.vectors.T, k), step
        )

    @cached_property
    def _lengths(self) -> np.ndarray:
        return vector_lengths(self.vectors)

    @cached_property
    def _by_length(self) -> np.ndarray:
        return 1 + np.argsort(-self._lengths[1:])


@dataclass(frozen=True, eq=False)
class VectorScorer(Scorer):
    """Scores an item by the dot product of its vector and the user's.

    Attributes:
        items: The items' vectors.
        encoder: Computes a user's vector. It is None if the model can serve only the users in `user_vectors`.
        user_vectors: The vectors of the snapshot's users, computed at export. Shape (user numbers, dimensions).
    """

    form = "vectors"

    items: ItemVectors
    encoder: Encoder | None
    user_vectors: np.ndarray | None = None

    def scores(self, query: Query) -> np.ndarray:
        return self.vectors(query) @ self.items.vectors.T

    @property
    def needs_dense_rows(self) -> bool:
        return False

    def best(self, query: Query, k: int, eligible: Eligible) -> Lists:
        return self.items.best(self.vectors(query), k, eligible)

    def contributions(self, query: Query, items: np.ndarray) -> Contributions | None:
        return self.encoder.contributions(query, items) if self.encoder else None

    def vectors(self, query: Query) -> np.ndarray:
        """Return each row's user vector. A stored vector is used if there is one, and otherwise the encoder."""
        if self.encoder and (self.user_vectors is None or query.stored is None):
            return self.encoder.vectors(query)
        assert self.user_vectors is not None
        return self.user_vectors[query.users if query.stored is None else query.stored]
