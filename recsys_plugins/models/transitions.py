"""Transitions: a ridge regression from a user's latest items to their next one, kept as a sparse matrix."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.sparse_products import bounded_slices
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights, ItemMatrixScorer, popularity_bias
from recsys_plugins.pipeline.scorers.neighbours import keep_largest
from recsys_plugins.pipeline.similarity import MatrixSimilarity
from recsys_plugins.settings import Settings

# The default window is this many half-lives long, after which an event has a weight of about 1%.
_WINDOW_HALF_LIVES = 6.5
_MAX_WINDOW = 200
# A matrix with a higher share of entries is multiplied faster as a dense array.
_DENSE_FROM = 0.05


class TransitionsSettings(Settings):
    half_life: PositiveFloat | None = Field(
        None,
        description="An event counts half after this many later ones. The default is 3 if the next event is the "
        "target, and otherwise 20.",
    )
    window: PositiveInt | None = Field(
        None, description="How many of the latest events count. By default, those that weigh over 1%, up to 200."
    )
    regularization: PositiveFloat = Field(300.0, description="The ridge penalty on the weights.")
    joint_items: int = Field(
        2048,
        ge=0,
        le=8192,
        description="The weights from this many of the commonest items are solved together. The rest are solved one "
        "by one, as if those items never occurred together.",
    )
    k: PositiveInt = Field(500, description="The most weights that are kept towards each item.")


class Transitions(FittedPlugin):
    """What tends to come next after the latest items, by ridge regression."""

    Settings = TransitionsSettings
    settings: TransitionsSettings
    capabilities = Capabilities(history=True)
    search_space: ClassVar[SearchSpace] = {
        "half_life": Range(low=1.0, high=30.0, log=True),
        "regularization": Range(low=10.0, high=3000.0, log=True),
    }
    other_parameter_name: ClassVar[list[str]] = ["item_weights"]
    # Row i holds what item i, when it is in a history, adds to the score of each item.
    item_weights: sparse.csr_matrix

    def fit(self) -> None:
        """Fit the item-to-item weights by regressing each event on the recency-weighted events before it."""
        grades = self.dataset.task.grades
        # The very next event follows from the last few. A basket or a period reflects a longer past.
        half_life = self.settings.half_life or (3.0 if grades == "event" else 20.0)
        window = self.settings.window or min(math.ceil(_WINDOW_HALF_LIVES * half_life), _MAX_WINDOW)
        self.settings = settings = self.settings.model_copy(update={"half_life": half_life, "window": window})
        orders = _tie_orders(self.dataset.histories, np.random.default_rng(self.config["seed"]))
        examples = [
            _RegressionData(order, self._recency, self.n_items, grades in ("basket", "period")) for order in orders
        ]
        joint = np.argsort(-self.dataset.popularity, kind="stable")[: settings.joint_items]
        self.item_weights = _solve(examples, joint, settings.regularization, settings.k)

    def export(self) -> ItemMatrixScorer:
        return ItemMatrixScorer(self.item_weights, self._recency, popularity_bias(self.dataset.popularity))

    def similarity_measure(self) -> MatrixSimilarity:
        return MatrixSimilarity("how strongly they tend to come next", self.item_weights)

    @property
    def _recency(self) -> HistoryWeights:
        assert self.settings.half_life, "fit resolves it"
        return HistoryWeights(window=self.settings.window, decay=0.5 ** (1 / self.settings.half_life))


def _tie_orders(histories: Histories, rng: np.random.Generator) -> list[Histories]:
    """Return the versions of the histories to learn from, which differ in the order of events that share a time.

    If that order is real, or no events share a time, there is one version. Otherwise there are two: a random order and
    its reverse. Each of two simultaneous events then precedes the other equally often, and the arbitrary order of the
    split has no effect.
    """
    starts = histories.instant_starts()
    if histories.ties_ordered or starts.all():
        return [histories]
    instants = np.cumsum(starts) - 1
    by_item = np.argsort(instants << 32 | histories.items, kind="stable")
    shuffled = replace(histories, items=histories.items[by_item]).shuffled_ties(rng)
    firsts = np.flatnonzero(starts)
    lasts = np.append(firsts[1:], len(starts)) - 1
    return [shuffled, replace(shuffled, items=shuffled.items[(firsts + lasts)[instants] - np.arange(len(starts))])]


@dataclass(frozen=True, eq=False)
class _RegressionData:
    """The inputs X and the targets Y of the regression, each with a row for each step and a column for each item.

    A step is one event or, with `by_basket`, all of a user's events at one time. Its row of Y marks its items, and its
    row of X holds the events before it, weighted by recency. X is too large to hold, so it is built in blocks.
    """

    histories: Histories
    recency: HistoryWeights
    n_items: int
    by_basket: bool

    def gram(self, joint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two parts of X.T @ X: the square block of the items `joint`, and the whole diagonal."""
        block, diagonal = np.zeros((len(joint), len(joint)), np.float32), np.zeros(self.n_items)
        steps = np.flatnonzero(self._ends == np.arange(len(self._ends)))
        for part in bounded_slices(self._ends[steps] - self._starts[steps]):
            inputs = self._inputs(steps[part]).tocsc()
            inputs.sum_duplicates()
            diagonal += inputs.power(2).sum(axis=0).A1
            inputs = inputs[:, joint]
            block += (inputs.T @ inputs.tocsr()).toarray()
        return block, diagonal

    def moments(self, targets: slice) -> sparse.csr_matrix:
        """Return the rows `targets` of Y.T @ X."""
        events = self._events_by_item[targets]
        sums = sparse.csr_matrix((events.data, np.arange(events.nnz), events.indptr), (events.shape[0], events.nnz))
        return sums @ self._inputs(events.indices)

    def input_sizes(self) -> np.ndarray:
        """Return, for each item, how many entries of X `moments` reads for it."""
        return np.bincount(self.histories.items, self._ends - self._starts, self.n_items)

    def _inputs(self, events: np.ndarray) -> sparse.csr_matrix:
        """Return the rows of X for these events."""
        before = replace(self.histories, times=None).between(self._starts[events], self._ends[events])
        weights = self.recency.values(before)
        return sparse.csr_matrix((weights, before.items, before.offsets), (len(events), self.n_items))

    @cached_property
    def _ends(self) -> np.ndarray:
        """For each event, the index at which its input ends. This is the index of the first event of its step."""
        places = np.arange(len(self.histories.items))
        return np.maximum.accumulate(places * self.histories.instant_starts()) if self.by_basket else places

    @cached_property
    def _starts(self) -> np.ndarray:
        """For each event, the index of the oldest event of its input."""
        return np.maximum(self.histories.offsets[self.histories.owners], self._ends - self.recency.window)

    @cached_property
    def _events_by_item(self) -> sparse.csr_matrix:
        """Y.T, with a column for each event."""
        events = np.arange(len(self.histories.items))
        ones = np.ones(len(events), np.float32)
        return sparse.csr_matrix((ones, (self.histories.items, events)), (self.n_items, len(events)))


def _solve(examples: list[_RegressionData], joint: np.ndarray, regularization: float, k: int) -> sparse.csr_matrix:
    """Return the weights of the ridge regression, as a sparse matrix of input items by target items.

    Outside the items `joint`, X.T @ X is approximated by its diagonal. Little is lost by that, because those items are
    rare, so the penalty is far larger than their co-occurrences with any other item.
    """
    penalty = regularization * len(examples)
    grams, diagonals = zip(*(order.gram(joint) for order in examples), strict=True)
    gram, diagonal = np.sum(grams, axis=0), np.sum(diagonals, axis=0)
    gram[np.diag_indices(len(joint))] += penalty
    inverse = np.linalg.inv(gram)
    diagonal_inverse = (1 / (diagonal + penalty)).astype(np.float32)
    diagonal_inverse[joint] = 0
    blocks = []
    for targets in bounded_slices(examples[0].input_sizes() + len(joint)):
        moments: sparse.csr_matrix = sum(order.moments(targets) for order in examples)
        solved = _largest_of_product(moments[:, joint], inverse, k)
        moments.data *= diagonal_inverse[moments.indices]
        weights = moments + sparse.csr_matrix((solved.data, joint[solved.indices], solved.indptr), moments.shape)
        blocks.append(keep_largest(weights, k))
    return sparse.vstack(blocks).T.tocsr()


def _largest_of_product(rows: sparse.csr_matrix, matrix: np.ndarray, k: int) -> sparse.csr_matrix:
    """Return `rows @ matrix`, without the entries that are closer to zero than k others of their row."""
    product = (rows.toarray() if rows.nnz > _DENSE_FROM * math.prod(rows.shape) else rows) @ matrix
    if k >= (width := product.shape[1]):
        return sparse.csr_matrix(product)
    # Floats without a sign are in the same order as the integers with their bits, which NumPy partitions faster.
    sizes = np.abs(product).view(f"i{product.itemsize}")
    cells = np.flatnonzero(sizes >= np.partition(sizes, -k, axis=1)[:, [-k]].clip(min=1))
    offsets = np.searchsorted(cells, np.arange(len(product) + 1) * width)
    return sparse.csr_matrix((product.take(cells), cells % width, offsets), product.shape)
