"""Evaluates a model's predicted ratings on one split."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import StageName
from recsys_plugins.evaluation import ratings
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL, Predictor, RatingReport, rated
from recsys_plugins.models.trained import TrainedModel

# The user gets a note if the share of ratings inside the intervals misses their level by this much more than chance
# can explain.
_COVERAGE_SLACK = 0.05


@dataclass(frozen=True, eq=False)
class RatingChecks:
    """Evaluates the ratings that a model predicts, and the intervals around them."""

    trained: TrainedModel
    split: Split

    @property
    def apply(self) -> bool:
        """Whether there are predicted ratings to evaluate. The protocol next-click evaluates only lists."""
        return self.trained.capabilities.ratings and not self.split.grades_clicks

    def metrics(self, name: StageName) -> dict[str, float]:
        """Return the rating metrics, such as RMSE, on "valid" or "test"."""
        return ratings.rating_metrics(self._rated(name), self._predictor(name), self._liked)

    def report(self, trained_on: tuple[str, ...]) -> RatingReport:
        """Return the report on the test ratings, with a baseline that is fitted on the same parts as the model."""
        shape, train = (self.split.user_ids.size, self.split.item_ids.size), self._rated(*trained_on)
        shrinkage = ratings.best_shrinkage(self._rated("train"), self._rated("valid"), shape)
        baseline = ratings.bias_baseline(train, shape, shrinkage)
        return ratings.rating_report(train, self._rated("test"), self._predictor("test"), baseline, self._liked)

    def notes(self, test_metrics: dict[str, float]) -> Iterator[str]:
        """Yield remarks for the results table if low ratings were left out, or the intervals have the wrong width."""
        lowest = self.split.protocol.min_rating
        if self.trained.capabilities.ratings and lowest is not None:
            yield f"fits and grades only ratings from {lowest:g} up. '--protocol ratings' takes the whole scale."
        if (coverage := test_metrics.get("interval_coverage")) is not None:
            chance = 3 * np.sqrt(INTERVAL_LEVEL * (1 - INTERVAL_LEVEL) / len(self._rated("test")))
            if abs(coverage - INTERVAL_LEVEL) > _COVERAGE_SLACK + chance:
                fault = "wide" if coverage > INTERVAL_LEVEL else "narrow"
                yield f"its {INTERVAL_LEVEL:.0%} intervals hold {coverage:.1%} of test ratings: too {fault}."

    def _rated(self, *parts: str) -> pd.DataFrame:
        return rated(self.split.rows(*parts))

    @property
    def _liked(self) -> float:
        """The lowest rating that counts as liking an item."""
        given = self.split.protocol.liked_rating
        return ratings.liked_rating(self._rated("train", "valid")["rating"]) if given is None else given

    def _predictor(self, name: StageName) -> Predictor:
        def predict(rows: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
            users, row = np.unique(rows["user"], return_inverse=True)
            stage = self.split.stage(name)
            query = self.trained.member(stage.history).scorer_query(self.trained.stage_query(stage, users))
            return self.trained.model.predict_ratings(query, row, rows["item"].to_numpy(), level)

        return predict
