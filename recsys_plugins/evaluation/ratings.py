"""Measure how well a model predicts ratings, and compare it with a baseline of user and item biases."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from recsys_plugins.evaluation.metrics import DECIMALS
from recsys_plugins.settings import Settings

INTERVAL_LEVEL = 0.9
CALIBRATION_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
RATING_METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "interval_coverage": f"{INTERVAL_LEVEL:.0%} coverage",
    "interval_width": "Width",
    "liked_precision": "Liked precision",
    "liked_recall": "Liked recall",
}
# The train figures and the calibration curve come from a seeded sample of at most this many ratings.
SAMPLE_SIZE = 20_000

_LIKED_SHARE_OF_SCALE = 0.7
_LIKED_QUANTILE = 0.75
_BIAS_PASSES = 15
_BIAS_SHRINKAGES = (1, 2, 5, 10, 25)

# A predictor takes rows with the columns `user` and `item`, and the level of an interval, such as 0.9. It returns the
# predictions under "rating" and, if it has intervals, their ends under "low" and "high".
Predictor = Callable[[pd.DataFrame, float], dict[str, np.ndarray]]


class CalibrationPoint(Settings):
    """The share of true ratings that fall inside the predicted intervals of one level."""

    level: float
    coverage: float


class RatingReport(Settings):
    """The figures that a run saves in addition to its rating metrics on validation and test.

    Attributes:
        liked_rating: The lowest rating that counts as liked.
        test_ratings: The number of ratings in the test set.
        train: The model's rating metrics on a sample of the training ratings.
        baseline_train: The baseline's metrics on the same sample.
        baseline_test: The baseline's metrics on the test set.
        calibration: The coverage of each level of interval on test. It is empty for a model without intervals.
    """

    liked_rating: float
    test_ratings: int
    train: dict[str, float]
    baseline_train: dict[str, float]
    baseline_test: dict[str, float]
    calibration: list[CalibrationPoint]


def rated(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have a rating. Only those are used to fit and to evaluate predicted ratings."""
    return rows[rows["rating"].notna()] if "rating" in rows else rows[:0].assign(rating=0.0)


def liked_rating(ratings: pd.Series) -> float:
    """Return the lowest rating that counts as liked: 4 of 5, 7 of 10, or 70 of 100.

    On a scale without a fixed top, such as counts of plays, it is the upper quartile of the ratings.
    """
    top = ratings.max()
    if 1 <= top <= 10 or top == 100:
        return float(min(math.ceil(_LIKED_SHARE_OF_SCALE * top - 1e-9), top))
    return float(ratings.quantile(_LIKED_QUANTILE))


def rating_metrics(rows: pd.DataFrame, predict: Predictor, liked: float) -> dict[str, float]:
    """Return the `RATING_METRICS` of the predictions for these rows. Ratings of at least `liked` count as liked.

    A metric is left out if it is undefined, as precision is when no item is predicted to be liked.
    """
    if rows.empty:
        return {}
    truth, predicted = _truth(rows), predict(rows, INTERVAL_LEVEL)
    errors = predicted["rating"] - truth
    is_liked, predicted_liked = truth >= np.float32(liked), predicted["rating"] >= np.float32(liked)
    metrics = {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}
    if "low" in predicted:
        metrics["interval_coverage"] = _coverage(truth, predicted)
        metrics["interval_width"] = np.mean(predicted["high"] - predicted["low"])
    if predicted_liked.any():
        metrics["liked_precision"] = is_liked[predicted_liked].mean()
    if is_liked.any():
        metrics["liked_recall"] = predicted_liked[is_liked].mean()
    return {name: round(float(value), DECIMALS) for name, value in metrics.items()}


def rating_report(
    train: pd.DataFrame, test: pd.DataFrame, predict: Predictor, baseline: Predictor, liked: float
) -> RatingReport:
    """Measure the model's predictions and the baseline's on the training and the test ratings."""
    train, test_sample = _sample(train), _sample(test)
    intervals = {level: predict(test_sample, level) for level in CALIBRATION_LEVELS if len(test_sample)}
    return RatingReport(
        liked_rating=liked,
        test_ratings=len(test),
        train=rating_metrics(train, predict, liked),
        baseline_train=rating_metrics(train, baseline, liked),
        baseline_test=rating_metrics(test, baseline, liked),
        calibration=[
            CalibrationPoint(level=level, coverage=_coverage(_truth(test_sample), predicted))
            for level, predicted in intervals.items()
            if "low" in predicted
        ],
    )


def bias_baseline(rows: pd.DataFrame, shape: tuple[int, int], shrinkage: float) -> Predictor:
    """Fit a predictor that adds a user's bias and an item's bias to the mean rating, by ridge regression.

    Args:
        rows: The ratings to fit, with the columns `user`, `item` and `rating`.
        shape: The numbers of user numbers and of item numbers.
        shrinkage: The penalty that pulls the biases of users and items with few ratings towards 0.
    """
    users, items, ratings = rows["user"].to_numpy(np.intp), rows["item"].to_numpy(np.intp), _truth(rows)
    mean, user_biases, item_biases = ratings.mean(), np.zeros(shape[0]), np.zeros(shape[1])
    user_counts, item_counts = np.bincount(users, minlength=shape[0]), np.bincount(items, minlength=shape[1])
    for _ in range(_BIAS_PASSES):
        item_biases = np.bincount(items, ratings - mean - user_biases[users], shape[1]) / (item_counts + shrinkage)
        user_biases = np.bincount(users, ratings - mean - item_biases[items], shape[0]) / (user_counts + shrinkage)

    def predict(pairs: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        predicted = mean + user_biases[pairs["user"]] + item_biases[pairs["item"]]
        return {"rating": np.clip(predicted, ratings.min(), ratings.max())}

    return predict


def best_shrinkage(train: pd.DataFrame, valid: pd.DataFrame, shape: tuple[int, int]) -> float:
    """Return the baseline's shrinkage with the lowest error on validation, so that the comparison is fair."""
    if train.empty or valid.empty:
        return float(np.median(_BIAS_SHRINKAGES))

    def squared_error(shrinkage: float) -> float:
        predicted = bias_baseline(train, shape, shrinkage)(valid, INTERVAL_LEVEL)
        return np.sum((predicted["rating"] - _truth(valid)) ** 2)

    return min(_BIAS_SHRINKAGES, key=squared_error)


def _truth(rows: pd.DataFrame) -> np.ndarray:
    """Return the true ratings, rounded to float32 like those that models are trained on.

    Otherwise a rating at the end of the scale could fall just outside an interval that is clipped to the scale.
    """
    return rows["rating"].to_numpy(np.float32).astype(np.float64)


def _coverage(truth: np.ndarray, predicted: dict[str, np.ndarray]) -> float:
    """Return the share of true ratings that lie inside their predicted interval."""
    return float(np.mean((predicted["low"] <= truth) & (truth <= predicted["high"])))


def _sample(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(SAMPLE_SIZE, random_state=0) if len(rows) > SAMPLE_SIZE else rows
