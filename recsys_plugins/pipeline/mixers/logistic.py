"""Mix ranked lists by a logistic regression on the members' ranks and scores."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from recsys_plugins.core.lists import Lists
from recsys_plugins.pipeline.mixers.pool import Pool, Votes, Voting
from recsys_plugins.settings import DEFAULT_SEED, Settings

# Leaving out misses at random moves only the intercept, which no ranking needs.
MISSES_PER_HIT = 100
INVERSE_PENALTY = 0.1


class Coefficients(Settings):
    """Of what one member says about an item. All three features are 0 for an item that it does not list."""

    listed: float = Field(0, description="Of a constant 1.")
    rank: float = Field(0, description="Of log(depth / rank).")
    score: float = Field(0, description="Of the score above the list's last, in the list's standard deviations.")

    @property
    def vector(self) -> list[float]:
        return [self.listed, self.rank, self.score]


class Logistic(Voting):
    """An item's score is its log-odds of being the user's target, up to a constant."""

    method: Literal["logistic"] = "logistic"
    coefficients: dict[str, Coefficients] = Field(description="By member.")

    @model_validator(mode="after")
    def _someone_has_a_say(self) -> Self:
        if not self._heard:
            raise ValueError("at least one coefficient must differ from zero")
        return self

    @property
    def members(self) -> list[str]:
        return list(self.coefficients)

    @property
    def _heard(self) -> list[str]:
        return [model for model, own in self.coefficients.items() if any(own.vector)]

    def pruned(self) -> Self:
        """The same mix, without the members whose coefficients are all zero."""
        return self.model_copy(update={"coefficients": {model: self.coefficients[model] for model in self._heard}})

    def describe(self) -> str:
        heard = self._heard
        return f"logistic regression on {', '.join(heard)}" if len(heard) > 1 else f"{heard[0]} alone"

    def votes(self, pool: Pool) -> Votes:
        # A matrix product would round a row differently depending on how many rows there are.
        return {
            model: (features(pool.lists[model], self.depth) * self.coefficients[model].vector).sum(axis=2)
            for model in self._heard
        }


def features(lists: Lists, depth: int) -> np.ndarray:
    """Rows by slots by `Coefficients`. Each list is scaled by itself, so the scale of a model's scores is no matter."""
    listed = lists.items > 0
    scores = np.where(listed, np.nan_to_num(lists.scores), 0).astype(float)
    lengths = np.maximum(listed.sum(axis=1, keepdims=True), 1)
    above_last = (scores - np.take_along_axis(scores, lengths - 1, axis=1)) * listed
    mean = above_last.sum(axis=1, keepdims=True) / lengths
    spread = np.sqrt(((above_last - mean) ** 2 * listed).sum(axis=1, keepdims=True) / lengths)
    ranks = np.log(depth / np.arange(1, listed.shape[1] + 1))
    return np.stack([listed, ranks * listed, above_last / np.where(spread > 0, spread, 1)], axis=2)


class Examples:
    """A pool's hits and a sample of its misses, as a regression's rows."""

    def __init__(self, pool: Pool, hits: np.ndarray, depth: int) -> None:
        self._members, self._depth = list(pool.lists), depth
        misses = np.flatnonzero((pool.items > 0) & ~hits)
        wanted = min(len(misses), MISSES_PER_HIT * int(hits.sum()))
        cells = np.concatenate(
            [np.flatnonzero(hits), np.random.default_rng(DEFAULT_SEED).choice(misses, wanted, False)]
        )
        self._rows, self._hit = cells // hits.shape[1], hits.ravel()[cells]
        columns = []
        for model, lists in pool.lists.items():
            by_cell = np.zeros((hits.size, len(Coefficients.model_fields)), np.float32)
            by_cell[pool.cells[model]] = features(lists, depth)
            columns.append(by_cell[cells])
        self._features = np.hstack(columns, dtype=float)

    def fit(self, rows: np.ndarray) -> Logistic | None:
        """On the pool's rows in the mask `rows`. None if they leave nothing to learn."""
        from sklearn.linear_model import LogisticRegression

        chosen = rows[self._rows]
        if len(np.unique(self._hit[chosen])) < 2:
            return None
        # Lighter rows are a stronger penalty, whose own parameter has different names in scikit-learn's releases.
        regression = LogisticRegression(solver="newton-cholesky")
        regression.fit(self._features[chosen], self._hit[chosen], sample_weight=INVERSE_PENALTY)
        learnt = regression.coef_.reshape(len(self._members), -1).round(4)
        coefficients = {
            model: Coefficients(listed=listed, rank=rank, score=score)
            for model, (listed, rank, score) in zip(self._members, learnt.tolist(), strict=True)
        }
        return Logistic(coefficients=coefficients, depth=self._depth) if learnt.any() else None
