"""The fast fits against PyMC's posterior of the declared models, and PyMC's own fits."""

import arviz
import numpy as np
import pytensor
import pytest
from scipy import sparse, stats

from recsys_plugins.errors import UserError
from recsys_plugins.models.bayesian_pmf import exposure, pymc_fits
from recsys_plugins.models.bayesian_pmf.declarations import exposure_model, rating_model
from recsys_plugins.models.bayesian_pmf.diagnostics import split_r_hat
from recsys_plugins.models.bayesian_pmf.likelihoods import likelihood_of
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.workflows.rating_checks import RatingChecks
from tests.helpers import clustered_events, split_of
from tests.models.bayesian_pmf.planted import fitted, planted_events, with_parity

SHORT_ADVI = {"ranking": "rating", "epochs": 60, "learning_rate": 0.05, "train_batch_size": 512}


def all_pairs(trained):
    """The draws of the predictor for every user and item, new ones among them."""
    posterior, dataset = trained.model.scorer.posterior, trained.dataset
    users = posterior.users(dataset.query(np.arange(1, dataset.user_num)))
    return np.concatenate([posterior.predictor(user[None], np.arange(1, dataset.item_num)) for user in users])


def test_gibbs_has_the_posterior_that_nuts_finds():
    split = split_of(with_parity(planted_events(users=10, items=8, per_user=7)), "ratings")
    shared = {"embedding_size": 1, "taste_size": 0, "ranking": "rating", "draws": 2000}
    gibbs, nuts = fitted(split, epochs=4000, **shared), fitted(split, inference="nuts", epochs=2000, **shared)
    ours, theirs = all_pairs(gibbs), all_pairs(nuts)
    assert np.abs((ours.mean(axis=1) - theirs.mean(axis=1)) / theirs.std(axis=1)).mean() < 0.08
    assert ours.std(axis=1).mean() == pytest.approx(theirs.std(axis=1).mean(), rel=0.04)
    for name in ("noise", "user_noise", "user_scales", "item_scales"):
        medians = [np.median(trained.model.scorer.posterior.arrays[name]) for trained in (gibbs, nuts)]
        assert medians[0] == pytest.approx(medians[1], rel=0.08), name
    assert not any("R-hat" in note for note in gibbs.model.notes + nuts.model.notes)


def test_r_hat_is_arviz_s():
    chain = np.random.default_rng(0).normal(size=(100, 5)).cumsum(axis=0)
    # ArviZ wants two chains, so it is given the halves.
    halves = arviz.convert_to_dataset(chain.reshape(2, 50, 5))
    np.testing.assert_allclose(split_r_hat(chain), arviz.rhat(halves, method="identity")["x"])


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"inference": "nuts"}, "NUTS.* Gibbs"),
        ({"likelihood": "poisson"}, "ADVI.* Gibbs"),
        ({"exposure_inference": "advi"}, "ADVI.*exposure_inference=cavi"),
    ],
)
def test_without_a_compiler_pymc_is_refused(settings, advice):
    with pytensor.config.change_flags(cxx=""), pytest.raises(UserError, match=f"compiler for {advice}"):
        fitted(split_of(clustered_events()), **settings)


def test_nuts_refuses_large_data(monkeypatch):
    monkeypatch.setattr(pymc_fits, "MAX_NUTS_RATINGS", 100)
    with pytest.raises(UserError, match="NUTS is for up to 100 ratings"):
        fitted(split_of(clustered_events()), inference="nuts")


def test_advi_gives_calibrated_intervals_for_overdispersed_counts():
    events = planted_events()
    means = np.exp((events["rating"] - 12) / 3 + 3)
    events["rating"] = np.random.default_rng(0).negative_binomial(5, 5 / (5 + means)).astype(float)
    split = split_of(events, "ratings")
    checks = RatingChecks(fitted(split, likelihood="negative-binomial", **SHORT_ADVI), split)
    metrics, report = checks.metrics("test"), checks.report(("train",))
    assert metrics["rmse"] < report.baseline_test["rmse"]
    assert 0.86 < metrics["interval_coverage"] < 0.96


def test_the_classic_preset_learns_and_repeats_itself():
    split = split_of(planted_events().round(), "ratings")
    first, second = (fitted(split, preset="classic", **SHORT_ADVI) for _ in range(2))
    assert RatingChecks(first, split).metrics("test")["rmse"] < 0.85 * split.parts["test"]["rating"].std()
    np.testing.assert_array_equal(all_pairs(first), all_pairs(second))


def test_the_classic_preset_declares_its_priors():
    split = split_of(clustered_events(users=6, items=6, per_user=5))
    posterior = fitted(split, epochs=2, embedding_size=2, use_features=False, taste_size=0).model.scorer.posterior
    posterior.settings = BayesianSettings(preset="classic")
    posterior.likelihood = likelihood_of("poisson", posterior.ratings)
    problem, rng = posterior.problem(), np.random.default_rng(0)
    point, rows, expected = {"mean_rating_log__": np.log(3.0)}, [], stats.gamma(2, scale=2).logpdf(3)
    for (label, side), scale in zip(problem.sides.items(), (0.4, 0.7), strict=True):
        values = rng.normal(0, 0.3, (len(side), 3))
        point |= {f"{label}_rows": values, f"{label}_factor_scale_log__": np.log(scale)}
        expected += stats.halfcauchy.logpdf(scale) + stats.norm(0, scale).logpdf(values[:, 1:]).sum()
        expected += stats.norm(0, np.sqrt(1 / np.sqrt(np.bincount(side.index)))).logpdf(values[:, 0]).sum()
        rows.append(values[side.index])
    rates = 3 * np.exp(rows[0][:, 0] + rows[1][:, 0] + (rows[0] * rows[1])[:, 1:].sum(axis=1))
    expected += stats.poisson(rates).logpmf(split.parts["train"]["rating"]).sum()
    density = rating_model(problem, centred=True).compile_logp(jacobian=False, mode="FAST_COMPILE")
    assert density(point) == pytest.approx(expected)


@pytest.fixture(scope="module")
def blocks():
    """Two groups of users, each with its own items."""
    same = np.equal.outer(np.arange(24) % 2, np.arange(20) % 2)
    return sparse.csr_matrix(np.random.default_rng(0).random(same.shape) < np.where(same, 0.8, 0.05), dtype=np.float32)


def test_the_exposure_model_is_poisson_in_every_cell(blocks):
    rng = np.random.default_rng(0)
    users, items = rng.gamma(1, 0.5, (24, 2)), rng.gamma(1, 0.5, (20, 2))
    expected = stats.poisson(users @ items.T).logpmf(blocks.toarray()).sum()
    expected += stats.gamma(0.3).logpdf(np.vstack([users, items])).sum()
    density = exposure_model(blocks, 2).compile_logp(jacobian=False, mode="FAST_COMPILE")
    assert density({"user_log__": np.log(users), "item_log__": np.log(items)}) == pytest.approx(expected)


def test_fast_exposure_fits_find_the_rates_of_nuts(blocks):
    rng, settings = np.random.default_rng(0), BayesianSettings(exposure_size=2)
    draws = pymc_fits.sample_nuts(exposure_model(blocks, 2), ("user", "item"), 200, rng).posterior
    expected = np.einsum("csuk,csik->ui", draws["user"], draws["item"]) / (2 * 200)
    for fit in (exposure.fit_cavi, pymc_fits.fit_exposure_advi):
        items, _ = fit(blocks, settings, rng)
        rates = exposure.fold_in(blocks, items) @ items["means"].T
        assert np.corrcoef(rates.ravel(), expected.ravel())[0, 1] > 0.98
        assert np.abs(rates - expected).mean() < 0.12 * expected.mean()
