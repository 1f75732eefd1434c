"""GraphFilter: a low-pass filter on the normalised graph of users and items, after GF-CF (Shen et al., 2021)."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.scorers.graph_filter import GraphFilterScorer
from recsys_plugins.pipeline.scorers.item_matrix import popularity_bias
from recsys_plugins.pipeline.similarity import SHARED_USERS, InteractionSimilarity
from recsys_plugins.settings import Settings

_MAX_DEFAULT_RANK = 384
# By default, the singular vectors of all users and items hold at most this many numbers, which take 400 MB.
_MAX_DEFAULT_CELLS = 100_000_000


class GraphFilterSettings(Settings):
    # No fixed values suit both dense and sparse data, so `defaults_for` chooses those that are None.
    rank: PositiveInt | None = Field(
        None,
        description="How many of the graph's strongest patterns (eigenvectors) are boosted. By default it is 2 "
        "sqrt(n), up to n / 10 and 384, where n is the smaller of the numbers of users and items. To bound memory, it "
        "is also at most 100 million divided by their sum.",
    )
    boost: float | None = Field(
        None,
        ge=0,
        le=100,
        description="This is added to the weight of those patterns. By default it is 0.15 + 0.25 / m, where m is an "
        "item's mean number of users.",
    )
    shrink: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="This is added to each item's number of users, to lower the weight of rare items. By default it "
        "is 2 m, up to 12.",
    )
    history_power: float = Field(
        0.25, ge=-1, le=1, description="An item in a history is divided by its popularity to this power."
    )
    popularity_power: float | None = Field(
        None,
        ge=-1,
        le=1,
        description="A score is multiplied by the item's popularity to this power. Lower it to list rarer items. By "
        "default it is 0.4 + 0.3 / m.",
    )


class GraphFilter(FittedPlugin):
    """Spreads a history over the graph of users and items. It suits large, sparse data without an order."""

    Settings = GraphFilterSettings
    settings: GraphFilterSettings
    capabilities = Capabilities(history=True)
    search_space: ClassVar[SearchSpace] = {
        "rank": Range(low=16, high=512, log=True),
        "boost": Range(low=0.02, high=1.0, log=True),
        "shrink": Range(low=1.0, high=100.0, log=True),
        "history_power": Range(low=0.0, high=0.5),
        "popularity_power": Range(low=0.1, high=0.7),
    }
    # `GraphFilterScorer` describes these three.
    other_parameter_name: ClassVar[list[str]] = ["graph", "patterns", "gains"]
    graph: sparse.csr_matrix
    patterns: np.ndarray
    gains: np.ndarray

    def fit(self) -> None:
        """Divide each edge by the roots of its two ends' degrees, and find the strongest patterns of that graph."""
        graph = self.dataset.histories.matrix(self.n_items).T.tocsr()
        item_degrees, user_degrees = graph.getnnz(axis=1), graph.getnnz(axis=0)
        users, items = int(np.count_nonzero(user_degrees)), int(np.count_nonzero(item_degrees))
        values = defaults_for(users, items, graph.nnz) | self.settings.model_dump(exclude_none=True)
        values["rank"] = min(values["rank"], users, items)
        self.settings = self.settings.model_copy(update=values)

        graph.data /= np.sqrt(np.repeat(item_degrees + values["shrink"], item_degrees) * user_degrees[graph.indices])
        patterns, strengths, _ = randomized_svd(
            graph, values["rank"], n_oversamples=16, n_iter=4, random_state=self.config["seed"]
        )
        # The largest eigenvalue is scaled to 1, so that `boost` means the same whatever the data and `shrink`.
        graph.data /= strengths[0]
        eigenvalues = (strengths / strengths[0]) ** 2
        self.graph, self.patterns = graph, np.ascontiguousarray(patterns)
        # All patterns get the same weight, or the first few, which mostly reflect popularity, would drown the others.
        self.gains = eigenvalues[-1] + values["boost"] - eigenvalues

    def export(self) -> GraphFilterScorer:
        values = self.settings.model_dump()
        degrees = (self.graph.getnnz(axis=1) + values["shrink"]).clip(min=1).astype(np.float32)
        history_weights, item_weights = degrees ** -values["history_power"], degrees ** values["popularity_power"]
        bias = popularity_bias(self.dataset.popularity)
        return GraphFilterScorer(self.graph, self.patterns, self.gains, history_weights, item_weights, bias)

    def similarity_measure(self) -> InteractionSimilarity:
        return InteractionSimilarity(
            SHARED_USERS, self.dataset.histories.matrix(self.n_items), self.settings.shrink or 0
        )


def defaults_for(users: int, items: int, pairs: int) -> dict[str, Any]:
    """Return the settings that follow the data, from the numbers of users, items and distinct pairs in training."""
    dimensions, users_per_item = min(users, items), pairs / items
    # If nearly all of a small graph's patterns had the same weight, the filter would only return the history.
    rank = min(round(2 * dimensions**0.5), dimensions // 10)
    # Where most items have one or two users, shared users say little, so broad patterns and popularity count more.
    return {
        "rank": max(min(rank, _MAX_DEFAULT_RANK, _MAX_DEFAULT_CELLS // (users + items)), 1),
        "boost": 0.15 + 0.25 / users_per_item,
        "shrink": min(2 * users_per_item, 12.0),
        "popularity_power": 0.4 + 0.3 / users_per_item,
    }
