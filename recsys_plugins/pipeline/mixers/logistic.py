"""Mix ranked lists by a logistic regression on the members' ranks and scores."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from pydantic import Field

from recsys_plugins.core.lists import Lists
from recsys_plugins.evaluation.metrics import find_hits
from recsys_plugins.pipeline.mixers.base import Folds, TuningData
from recsys_plugins.pipeline.mixers.pool import Pool, Votes, Voting
from recsys_plugins.settings import DEFAULT_SEED, Settings

# The regression is trained on a sample of the misses. That changes only its intercept, which has no effect on ranks.
MISSES_PER_HIT = 100
# This is scikit-learn's `C`: the smaller it is, the stronger the L2 penalty.
INVERSE_PENALTY = 0.1


class Coefficients(Settings):
    """The coefficients of one member's three features. The features are 0 for an item that the member does not list."""

    listed: float = Field(0, description="Multiplies 1 for every item in the member's list.")
    rank: float = Field(0, description="Multiplies log(depth / rank).")
    score: float = Field(0, description="Multiplies the score's lead over the list's last, in standard deviations.")

    @property
    def vector(self) -> list[float]:
        return [self.listed, self.rank, self.score]

    def __bool__(self) -> bool:
        """Return whether any coefficient differs from zero."""
        return any(self.vector)


class Logistic(Voting):
    """An item's score is its log-odds of being the user's target, up to a constant."""

    weights_field = "coefficients"

    method: Literal["logistic"] = "logistic"
    coefficients: dict[str, Coefficients] = Field(description="Each member's coefficients.")

    @classmethod
    def proposals(cls, data: TuningData, folds: Folds) -> Iterator[list[Self]]:
        """Propose each member alone, and a regression that is fitted on the users outside the fold."""
        names, (table, is_hit, rows) = data.members, _training_examples(data)
        by_rank = [{name: Coefficients(rank=int(name == alone)) for name in names} for alone in names]
        for left_out in folds:
            kept = data.row_folds[rows] != left_out
            fitted = _fit(names, table[kept], is_hit[kept])
            yield [cls(coefficients=each, depth=data.depth) for each in [*by_rank, fitted] if any(each.values())]

    def describe(self) -> str:
        names = list(self.active)
        return f"logistic regression on {', '.join(names)}" if len(names) > 1 else f"{names[0]} alone"

    def votes(self, pool: Pool) -> Votes:
        # This avoids a matrix product, whose rounding would depend on how many rows are mixed at once.
        return {
            model: (features(pool.lists[model], self.depth) * coefficients.vector).sum(axis=2)
            for model, coefficients in self.active.items()
        }


def features(lists: Lists, depth: int) -> np.ndarray:
    """Return the three features that `Coefficients` describes for every slot. Shape (rows, slots, 3).

    Scores are standardised within each list, so the scale of a model's scores does not matter.
    """
    listed = lists.items > 0
    scores = np.where(listed, np.nan_to_num(lists.scores), 0).astype(float)
    lengths = np.maximum(listed.sum(axis=1, keepdims=True), 1)
    above_last = (scores - np.take_along_axis(scores, lengths - 1, axis=1)) * listed
    mean = above_last.sum(axis=1, keepdims=True) / lengths
    spread = np.sqrt(((above_last - mean) ** 2 * listed).sum(axis=1, keepdims=True) / lengths)
    ranks = np.log(depth / np.arange(1, listed.shape[1] + 1))
    return np.stack([listed, ranks * listed, above_last / np.where(spread > 0, spread, 1)], axis=2)


def _training_examples(data: TuningData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features, the label and the user's row for every hit in the members' lists and a sample of misses."""
    pool = Pool.of(data.lists, data.depth)
    hits = find_hits(pool.items, data.targets, pool.items.shape[1])[0]
    misses = np.flatnonzero((pool.items > 0) & ~hits)
    n_misses = min(len(misses), MISSES_PER_HIT * int(hits.sum()))
    cells = np.concatenate([np.flatnonzero(hits), np.random.default_rng(DEFAULT_SEED).choice(misses, n_misses, False)])
    columns = []
    for model, lists in pool.lists.items():
        by_cell = np.zeros((hits.size, len(Coefficients.model_fields)), np.float32)
        by_cell[pool.cells[model]] = features(lists, data.depth)
        columns.append(by_cell[cells])
    return np.hstack(columns, dtype=float), hits.ravel()[cells], cells // hits.shape[1]


def _fit(members: list[str], table: np.ndarray, is_hit: np.ndarray) -> dict[str, Coefficients]:
    """Fit the regression and return each member's coefficients. Without both hits and misses, there are none."""
    from sklearn.linear_model import LogisticRegression

    if len(np.unique(is_hit)) < 2:
        return {}
    # Giving every example the weight C is the same as setting C. Unlike the penalty's parameters, the weight has the
    # same name in all releases of scikit-learn.
    regression = LogisticRegression(solver="newton-cholesky").fit(table, is_hit, sample_weight=INVERSE_PENALTY)
    by_member = zip(members, regression.coef_.reshape(len(members), -1).round(4).tolist(), strict=True)
    return {model: Coefficients(listed=listed, rank=rank, score=score) for model, (listed, rank, score) in by_member}
