from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recsys_plugins.bridge.weights import capture
from recsys_plugins.core.histories import Histories
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.models.bayesian_pmf import gibbs, posterior
from recsys_plugins.models.bayesian_pmf.diagnostics import bound_failures, chain_failures
from recsys_plugins.models.bayesian_pmf.likelihoods import Counts
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.rating_checks import RatingChecks
from recsys_plugins.workflows.training import train_and_test, train_and_validate
from tests.helpers import clustered_events, python, query_of, split_of
from tests.models.bayesian_pmf.planted import NOISE, fitted, planted_events, with_parity


def job(model="BayesianPMF", seed=0, **settings):
    return plan_jobs([model], {f"{model}.{key}": value for key, value in settings.items()}, seed)[0]


def predictions(trained, query, items):
    return trained.model.predict_ratings(query, np.zeros(len(items), int), items)


@pytest.fixture(scope="module")
def split():
    return split_of(with_parity(planted_events()), "ratings")


@pytest.fixture(scope="module")
def trained(split):
    return fitted(split)


def test_planted_ratings_are_recovered_with_honest_intervals(split, trained):
    checks = RatingChecks(trained, split)
    report = checks.report(("train",))
    assert checks.metrics("test")["rmse"] < 1.25 * NOISE < 0.8 * report.baseline_test["rmse"]
    assert all(abs(point.coverage - point.level) < 0.08 for point in report.calibration)
    assert trained.model.notes == []


def test_movielens_ratings_and_ranking(ml100k_ratio):
    jobs = job(epochs=80, exposure_epochs=50), job("ItemKNN")
    ours, neighbours = (train_and_validate(ml100k_ratio, each).metrics for each in jobs)
    assert ours["ndcg@10"] > 0.9 * neighbours["ndcg@10"]
    assert 0.87 < ours["interval_coverage"] < 0.93


def test_gaussian_draws_have_the_right_mean_and_covariance():
    rng = np.random.default_rng(0)
    root, shift = rng.normal(size=(4, 4)), rng.normal(size=4)
    precision = root @ root.T + np.eye(4)
    normals = np.column_stack([np.zeros(4), np.eye(4)])
    draws = gibbs.gaussian_draws(np.dstack([precision] * 5), np.column_stack([shift] * 5), normals)
    np.testing.assert_allclose(draws[:, 0], np.linalg.solve(precision, shift))
    steps = draws[:, 1:] - draws[:, :1]
    np.testing.assert_allclose(steps @ steps.T, np.linalg.inv(precision))


@pytest.mark.parametrize("protocol", ["cold-users", "cold-items"])
def test_newcomers_start_from_their_kind(protocol):
    split = split_of(with_parity(planted_events()), protocol)
    told, blind = (RatingChecks(fitted(split, use_features=use), split).metrics("test") for use in (True, False))
    assert told["rmse"] < 0.85 * blind["rmse"]
    assert told["interval_coverage"] > 0.8 and blind["interval_coverage"] > 0.8


@pytest.mark.parametrize("protocol", ["cold-users", "cold-items"])
def test_newcomers_are_ranked_by_their_kind(protocol):
    events = clustered_events(users=150, items=150).drop(columns="rating")
    split = split_of(with_parity(events, 3), protocol)
    stage = split.stage("test")
    told, blind = (
        mean_metrics(fitted(split, use_features=use).lists(stage, stage.users, 10), stage, [10])["ndcg@10"]
        for use in (True, False)
    )
    assert told > 1.5 * blind


def test_a_new_user_s_ratings_give_the_posterior_of_a_trained_one(split, trained):
    known, items = trained.dataset.query(np.array([1])), np.arange(1, split.item_ids.size)
    new = replace(known, users=np.array([0]))
    unrated = replace(new, history=Histories.single(known.history.items))
    exact, folded, guessed = (predictions(trained, query, items) for query in (known, new, unrated))
    assert np.abs(folded["rating"] - exact["rating"]).mean() < 0.06
    assert np.mean(folded["high"] - folded["low"]) < 0.8 * np.mean(guessed["high"] - guessed["low"])


def test_blocks_change_no_prediction(split, trained, monkeypatch):
    query = trained.dataset.query(np.array([5, 0, 3]))
    rows, items = np.array([2, 0, 1, 0, 2]), np.array([1, 2, 3, 4, 5])
    together = trained.model.predict_ratings(query, rows, items)
    monkeypatch.setattr(posterior, "_BLOCK_CELLS", 1)
    for name, values in trained.model.predict_ratings(query, rows, items).items():
        np.testing.assert_allclose(values, together[name], rtol=1e-6)


def test_the_sampler_is_right_in_blocks(split, monkeypatch):
    monkeypatch.setattr(gibbs, "_BLOCK_CELLS", 9 * 40)
    assert RatingChecks(fitted(split, embedding_size=2, epochs=100), split).metrics("test")["rmse"] < 1.25 * NOISE


def test_ranking_by_rating_alone_follows_the_predictions(split):
    trained = fitted(split, ranking="rating", epochs=30)
    query, items = trained.dataset.query(np.array([1])), np.arange(1, split.item_ids.size)
    scores = trained.model.scorer.posterior.likelihood.clip(trained.scores(query)[0, items])
    np.testing.assert_allclose(scores, predictions(trained, query, items)["rating"], rtol=1e-5)


RATINGS = {
    "equal": lambda ratings: ratings * 0 + 4,
    "zeros": lambda ratings: ratings * 0,
    "half stars": lambda ratings: ratings - 0.5 * (ratings.index % 2),
    "tenths": lambda ratings: ratings / 10,
    "negative": lambda ratings: ratings - 10,
    "counts": lambda ratings: 10.0 ** (3 * ratings),
    "mostly missing": lambda ratings: ratings.where(ratings.index % 9 == 0),
}


@pytest.mark.parametrize("kind", RATINGS)
def test_a_ten_user_shop_with_any_scale(kind):
    events = clustered_events(users=10, items=12, per_user=6)
    events["rating"] = RATINGS[kind](events["rating"])
    split = split_of(events)
    trained, known = fitted(split, epochs=40), split.parts["train"]["rating"].astype(np.float32)
    for user in (0, 1):
        query = trained.dataset.query(np.array([user]))
        found = predictions(trained, query, np.arange(1, split.item_ids.size))
        ordered = np.broadcast_arrays(known.min(), found["low"], found["rating"], found["high"], known.max())
        assert (np.diff(ordered, axis=0) >= 0).all()
        assert np.isfinite(trained.model.score(query)).all()
        assert np.isfinite(trained.model.explore(query, 3, 1.0)["score"]).all()


def test_interactions_without_a_rating_are_not_fitted_as_ratings():
    events = clustered_events()
    events["rating"] = np.where(events.index % 2, np.nan, 8 + events.index % 4 / 2)
    record = train_and_test(split_of(events, "ratings"), job(epochs=40)).record
    assert record.test["rmse"] < 0.7
    assert 0 < record.ratings.test_ratings < 60


@pytest.mark.parametrize("blank", [lambda e: e.drop(columns="rating"), lambda e: e.assign(rating=np.nan)])
def test_data_without_ratings_is_ranked_by_exposure(blank):
    split = split_of(blank(clustered_events()))
    record = train_and_test(split, job()).record
    assert record.test["hit@10"] > 0.7
    assert not record.capabilities.ratings and record.ratings is None and "rmse" not in record.test
    with pytest.raises(UserError, match="needs ratings"):
        fitted(split, ranking="rating")


def test_one_huge_count_does_not_take_over_the_lists():
    events = clustered_events()
    events.loc[events["item_id"] == "i0", "rating"] = 1e9
    split = split_of(events)
    trained = fitted(split, epochs=40)
    z_scores = trained.model.scorer.posterior.z_scores(trained.dataset.query(np.arange(1, 61)))
    assert z_scores.max() == 3


def test_the_seed_decides_the_fit():
    split = split_of(clustered_events())
    first, again, other = (capture(fitted(split, seed, epochs=10).model) for seed in (1, 1, 2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not np.array_equal(first["array/posterior.item_rows"], other["array/posterior.item_rows"])


def test_draws_keep_to_the_memory_bound(split):
    model = fitted(split, draws_memory_mb=0.1, epochs=60).model
    drawn = [array for name, array in model.scorer.posterior.arrays.items() if not name.endswith("_basis")]
    assert 0.08e6 < sum(array.nbytes for array in drawn) <= 0.1e6
    assert any("of 120 draws" in note for note in model.notes)
    with pytest.raises(UserError, match=r"Raise BayesianPMF\.draws_memory_mb"):
        fitted(split, draws_memory_mb=0.01)


def test_items_without_ratings_take_no_draws():
    unrated = pd.DataFrame({"user_id": [f"u{n % 60}" for n in range(3000)], "item_id": [f"x{n}" for n in range(3000)]})
    split = split_of(pd.concat([clustered_events().drop(columns="timestamp"), unrated], ignore_index=True))
    trained = fitted(split, epochs=30, draws_memory_mb=0.5, exposure_epochs=2, ranking="rating")
    assert len(trained.model.scorer.posterior.arrays["item_rows"]) <= 48
    assert trained.model.scorer.posterior._thinned_item_draws[1].nbytes <= 0.5e6


def test_an_unconverged_fit_says_so_and_runs_to_its_full_length(split):
    output = train_and_test(split, job(epochs=10, exposure_epochs=2))
    assert [note.split(" (")[0] for note in output.record.notes[:2]] == [
        "the fit has not converged",
        "the exposure fit has not converged",
    ]
    assert len(output.weights["array/posterior.mean"]) == 8


def test_a_drifting_fit_fails_its_check_and_a_steady_one_passes():
    noise, drift = np.random.default_rng(0).normal(size=(200, 50)), np.linspace(3, 0, 200)
    assert chain_failures(noise + drift[:, None]) and not chain_failures(noise)
    assert bound_failures(noise[:, 0] / 10 + drift) and not bound_failures(noise[:, 0] / 10)


def test_count_intervals_are_poisson_quantiles_in_half_stars():
    likelihood = Counts(np.array([0.5, 3, 50]))
    found = likelihood.summarise(np.log(np.full((1, 4), 10)), np.zeros(4), 0.9)
    assert [found[name][0] for name in ("low", "rating", "high")] == pytest.approx([2.5, 5, 7.5])


@pytest.mark.parametrize("ratings", [[-1, 2], [0.123, 1]])
def test_count_likelihoods_refuse_other_ratings(ratings):
    with pytest.raises(UserError, match="likelihood=normal"):
        Counts(np.array(ratings))


def test_settings_that_do_not_fit_together_are_refused():
    with pytest.raises(UserError, match="gibbs needs the normal likelihood"):
        job(inference="gibbs", likelihood="poisson")
    with pytest.raises(UserError, match="classic priors take no features"):
        job(preset="classic", use_features=True)


def test_a_visitor_s_history_steers_the_list():
    split = split_of(clustered_events())
    query = query_of(split, history=["i0", "i3", "i6"])
    best = np.argsort(-fitted(split, epochs=40).scores(query)[0, 1:])[:8] + 1
    assert {int(item[1:]) % 3 for item in split.item_ids.text(best)} == {0}


def test_a_share_of_the_rate_goes_to_the_history_s_neighbours():
    split = split_of(clustered_events().drop(columns="rating"))
    plain, mixed = (fitted(split, neighbour_share=share, exposure_epochs=5) for share in (0, 0.25))
    query = plain.dataset.query(np.array([3]))
    chosen = plain.dataset.histories.matrix(split.item_ids.size).toarray()
    lengths = np.linalg.norm(chosen, axis=0)
    cosines = chosen.T @ chosen / (np.outer(lengths, lengths) + 10)
    np.fill_diagonal(cosines, 0)
    nearness, rates = chosen[3] @ cosines, np.exp(plain.scores(query)[0])
    expected = 0.75 * rates + 0.25 * rates.sum() * nearness / nearness.sum()
    np.testing.assert_allclose(np.exp(mixed.scores(query)[0]), expected, rtol=1e-4)
    no_history = plain.dataset.query(np.array([0]))
    np.testing.assert_array_equal(mixed.model.score(no_history), plain.model.score(no_history))


def test_it_reports_its_inference_and_epochs_and_samples_sparse_data_for_longer(trained):
    assert (trained.model.settings.inference, trained.model.settings.epochs) == ("gibbs", 300)
    asked = [{}, {"epochs": 40}, {"likelihood": "poisson"}]
    resolved = [BayesianSettings(**settings).resolved(ratings_per_row=4) for settings in asked]
    assert [(each.inference, each.epochs) for each in resolved] == [("gibbs", 600), ("gibbs", 40), ("advi", 200)]


def test_the_default_fit_does_not_import_pymc():
    script = """
import sys
from tests.helpers import clustered_events, split_of
from tests.models.bayesian_pmf.planted import fitted
fitted(split_of(clustered_events()), epochs=30)
print([name for name in ("pymc", "pytensor", "arviz") if name in sys.modules])
"""
    assert python("-c", script).stdout == "[]\n"


def test_the_first_use_of_pymc_in_a_day_prints_no_notice(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # where ArviZ notes that it has warned today
    script = "from recsys_plugins.models.bayesian_pmf import model; model._require_compiler('advi', ''); import arviz"
    outcome = python("-c", script)
    assert outcome.code == 0 and "ArviZ" not in outcome.stderr
