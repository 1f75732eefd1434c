"""How well ratings are predicted, beside a baseline of user and item biases."""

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

# From rows with `user` and `item` and an interval's level to `rating` and, if there is one, `low` and `high`.
Predictor = Callable[[pd.DataFrame, float], dict[str, np.ndarray]]


class CalibrationPoint(Settings):
    level: float
    coverage: float


class RatingReport(Settings):
    """What is kept beside the rating metrics of validation and test."""

    liked_rating: float
    test_ratings: int
    train: dict[str, float]
    baseline_train: dict[str, float]
    baseline_test: dict[str, float]
    calibration: list[CalibrationPoint]  # on test; empty for a model without intervals


def rated(rows: pd.DataFrame) -> pd.DataFrame:
    """An interaction without a rating is neither fitted nor graded as one."""
    return rows[rows["rating"].notna()] if "rating" in rows else rows[:0].assign(rating=0.0)


def liked_rating(ratings: pd.Series) -> float:
    """4 of 5, 7 of 10 or 70 of 100. On an open scale, such as counts, the upper quartile."""
    top = ratings.max()
    if 1 <= top <= 10 or top == 100:
        return float(min(math.ceil(_LIKED_SHARE_OF_SCALE * top - 1e-9), top))
    return float(ratings.quantile(_LIKED_QUANTILE))


def rating_metrics(rows: pd.DataFrame, predict: Predictor, liked: float) -> dict[str, float]:
    """A figure that the rows leave undefined, such as precision with nothing predicted as liked, is left out."""
    if rows.empty:
        return {}
    truth, predicted = _truth(rows), predict(rows, INTERVAL_LEVEL)
    errors = predicted["rating"] - truth
    is_liked, called_liked = truth >= np.float32(liked), predicted["rating"] >= np.float32(liked)
    metrics = {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}
    if "low" in predicted:
        metrics["interval_coverage"] = _coverage(truth, predicted)
        metrics["interval_width"] = np.mean(predicted["high"] - predicted["low"])
    if called_liked.any():
        metrics["liked_precision"] = is_liked[called_liked].mean()
    if is_liked.any():
        metrics["liked_recall"] = called_liked[is_liked].mean()
    return {name: round(float(value), DECIMALS) for name, value in metrics.items()}


def rating_report(
    train: pd.DataFrame, test: pd.DataFrame, predict: Predictor, baseline: Predictor, liked: float
) -> RatingReport:
    train, checked = _sample(train), _sample(test)
    intervals = {level: predict(checked, level) for level in CALIBRATION_LEVELS if len(checked)}
    return RatingReport(
        liked_rating=liked,
        test_ratings=len(test),
        train=rating_metrics(train, predict, liked),
        baseline_train=rating_metrics(train, baseline, liked),
        baseline_test=rating_metrics(test, baseline, liked),
        calibration=[
            CalibrationPoint(level=level, coverage=_coverage(_truth(checked), predicted))
            for level, predicted in intervals.items()
            if "low" in predicted
        ],
    )


def bias_baseline(rows: pd.DataFrame, shape: tuple[int, int], shrinkage: float) -> Predictor:
    """The mean plus a bias for each user and item number, by ridge regression."""
    users, items, ratings = rows["user"].to_numpy(np.intp), rows["item"].to_numpy(np.intp), _truth(rows)
    mean, user_biases, item_biases = ratings.mean(), np.zeros(shape[0]), np.zeros(shape[1])
    user_counts, item_counts = np.bincount(users, minlength=shape[0]), np.bincount(items, minlength=shape[1])
    for _ in range(_BIAS_PASSES):
        item_biases = np.bincount(items, ratings - mean - user_biases[users], shape[1]) / (item_counts + shrinkage)
        user_biases = np.bincount(users, ratings - mean - item_biases[items], shape[0]) / (user_counts + shrinkage)

    def predict(asked: pd.DataFrame, level: float) -> dict[str, np.ndarray]:
        predicted = mean + user_biases[asked["user"]] + item_biases[asked["item"]]
        return {"rating": np.clip(predicted, ratings.min(), ratings.max())}

    return predict


def best_shrinkage(train: pd.DataFrame, valid: pd.DataFrame, shape: tuple[int, int]) -> float:
    """Chosen on validation, so that the baseline is a fair rival."""
    if train.empty or valid.empty:
        return float(np.median(_BIAS_SHRINKAGES))

    def squared_error(shrinkage: float) -> float:
        predicted = bias_baseline(train, shape, shrinkage)(valid, INTERVAL_LEVEL)
        return np.sum((predicted["rating"] - _truth(valid)) ** 2)

    return min(_BIAS_SHRINKAGES, key=squared_error)


def _truth(rows: pd.DataFrame) -> np.ndarray:
    """As precise as the ratings that models are given, or the end of a scale could fall outside it."""
    return rows["rating"].to_numpy(np.float32).astype(np.float64)


def _coverage(truth: np.ndarray, predicted: dict[str, np.ndarray]) -> float:
    return float(np.mean((predicted["low"] <= truth) & (truth <= predicted["high"])))


def _sample(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(SAMPLE_SIZE, random_state=0) if len(rows) > SAMPLE_SIZE else rows
