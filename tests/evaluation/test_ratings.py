import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

from recsys_plugins import Experiment
from recsys_plugins.evaluation.ratings import bias_baseline, liked_rating, rating_metrics
from recsys_plugins.workflows.rating_checks import RatingChecks
from recsys_plugins.workflows.saved_models import reopen
from tests.helpers import clustered_events, recsys, split_of

RUN = ("run", "BayesianPMF", "--dataset", "shop.csv", "--set", "BayesianPMF.epochs=40")


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 6, 200).astype(float)
    guess = truth + rng.normal(size=200)
    columns = {"rating": guess, "low": guess - 1, "high": guess + 1}
    assert rating_metrics(pd.DataFrame({"rating": truth}), lambda rows, level: columns, 4) == pytest.approx(
        {
            "rmse": sklearn_metrics.root_mean_squared_error(truth, guess),
            "mae": sklearn_metrics.mean_absolute_error(truth, guess),
            "interval_coverage": np.mean(abs(truth - guess) <= 1),
            "interval_width": 2,
            "liked_precision": sklearn_metrics.precision_score(truth >= 4, guess >= 4),
            "liked_recall": sklearn_metrics.recall_score(truth >= 4, guess >= 4),
        }
    )


def test_undefined_figures_are_left_out():
    rows, predict = pd.DataFrame({"rating": [1.0, 2.0]}), lambda rows, level: {"rating": np.ones(2)}
    assert list(rating_metrics(rows, predict, 4)) == ["rmse", "mae"]
    assert rating_metrics(rows[:0], predict, 4) == {}


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [([1, 5], 4), ([0.5, 5], 4), ([1, 10], 7), ([0, 1], 1), ([0, 100], 70), ([1, 1, 2, 3, 9000], 3)],
)
def test_liked_follows_the_scale(ratings, liked):
    assert liked_rating(pd.Series(ratings)) == liked


def test_the_baseline_is_ridge_regression():
    rows = split_of(clustered_events()).parts["train"]
    design, mean = np.hstack([np.eye(61)[rows["user"]], np.eye(49)[rows["item"]]]), rows["rating"].mean()
    biases = np.linalg.solve(design.T @ design + 5 * np.eye(110), design.T @ (rows["rating"] - mean))
    predicted = bias_baseline(rows, (61, 49), 5)(rows, 0.9)["rating"]
    np.testing.assert_allclose(predicted, mean + design @ biases, atol=1e-4)


def test_validation_figures_come_from_before_the_refit_and_test_ones_from_the_saved_model():
    clustered_events().to_csv("shop.csv", index=False)
    once = recsys(*RUN, "--protocol", "ratings", "--set", "protocol.refit=false", "--json").json["results"][0]
    refitted = recsys(*RUN, "--protocol", "ratings", "--json").json["results"][0]
    assert refitted["valid"] == once["valid"]
    assert refitted["test"]["rmse"] != once["test"]["rmse"]
    run = Experiment.latest().run("BayesianPMF")
    checks = RatingChecks(reopen(run), run.experiment.split)
    assert checks.metrics("test").items() <= refitted["test"].items()
    assert checks.report(run.record.trained_on) == run.record.ratings


def test_the_table_shows_ratings_beside_the_baseline():
    clustered_events().to_csv("shop.csv", index=False)
    shown = recsys(*RUN, "--protocol", "ratio", "--set", "protocol.liked_rating=5").stdout
    record = Experiment.latest().run("BayesianPMF").record
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    for start in (
        f"BayesianPMF train {record.ratings.train['rmse']:.4f}",
        f"BayesianPMF test {record.test['rmse']:.4f}",
        f"Biases only test {record.ratings.baseline_test['rmse']:.4f}",
        "BayesianPMF: fits and grades only ratings from 3 up.",
    ):
        assert any(line.startswith(start) for line in lines), start
    assert "liked from 5" in shown
    assert "RMSE" not in recsys("run", "Pop", "--dataset", "shop.csv").stdout


def test_intervals_that_miss_their_level_are_noted():
    events = clustered_events(users=200)
    events["part"] = np.where(events.index % 5, "train", "test")
    events.loc[events["part"] == "test", "rating"] += 10
    for part, rows in events.groupby("part"):
        rows.drop(columns="part").to_csv("shop.csv" if part == "train" else "later.csv", index=False)
    notes = recsys(*RUN, "--protocol", "ratings", "--set", "dataset.test=later.csv", "--json").json["results"][0][
        "notes"
    ]
    assert "its 90% intervals hold 0.0% of test ratings: too narrow." in notes
