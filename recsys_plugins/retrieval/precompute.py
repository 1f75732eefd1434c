"""All that a model can say ahead of any request."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys_plugins.console import track
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import rank
from recsys_plugins.models.capabilities import Source
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.directory import Directory
from recsys_plugins.retrieval.calibration import PROBES, Probe, sample
from recsys_plugins.retrieval.index import require_finite

_BLOCK = 128


@dataclass(frozen=True, eq=False)
class KnownUsers:
    """A model's view of every user, with all that they ever touched. Row 0 is a user of whom nothing is known."""

    scorer: TrainedModel
    directory: Directory

    @cached_property
    def everyone(self) -> Query:
        return Query(np.arange(self.directory.user_ids.size), self.directory.histories, self.directory.codes)

    @cached_property
    def hidden(self) -> sparse.csr_matrix:
        """`Directory.hidden` for all users at once."""
        n_items = self.directory.item_ids.size
        return self.directory.histories.matrix(n_items) + self.directory.low_rated.matrix(n_items)

    @cached_property
    def sources(self) -> np.ndarray:
        return self.scorer.sources(self.everyone).astype(np.int8)

    @cached_property
    def served(self) -> np.ndarray:
        return np.flatnonzero(self.sources != Source.POPULARITY)

    def vectors(self, users: np.ndarray) -> np.ndarray:
        blocks = map(self.everyone.take, _blocks(users))
        vectors = np.concatenate([self.scorer.user_vectors(block).cpu().numpy() for block in blocks], dtype=np.float32)
        require_finite(vectors)
        return vectors

    def vector_table(self) -> np.ndarray:
        """By user number."""
        table = np.zeros((len(self.everyone), self.scorer.item_vectors.shape[1]), np.float32)
        table[self.served] = self.vectors(self.served)
        return table

    def probes(self, count: int = PROBES) -> list[Probe]:
        users = sample(self.served, count)
        return list(map(Probe, self.vectors(users), (row.indices for row in self.hidden[users])))

    def lists(self, depth: int) -> Lists:
        """By user number."""
        n_items = self.directory.item_ids.size
        lists = Lists.empty(len(self.everyone), min(depth, n_items))
        for users in track(_blocks(self.served), "Lists"):
            ranked = rank(self.scorer.scores(self.everyone.take(users)), depth, self.hidden[users])
            lists.items[users], lists.scores[users] = ranked.items, ranked.scores
        return lists


def _blocks(users: np.ndarray) -> list[np.ndarray]:
    return np.split(users, range(_BLOCK, len(users), _BLOCK))
