import numpy as np
import pytest

from recsys_plugins.errors import UserError
from recsys_plugins.models.bayesian_pmf.exploration import pick_in_steps
from tests.helpers import split_of
from tests.models.bayesian_pmf.planted import fitted, planted_events


@pytest.fixture(scope="module")
def split():
    return split_of(planted_events(per_user=8))


@pytest.fixture(scope="module")
def trained(split):
    return fitted(split, epochs=100, ranking="rating")


def explore(trained, factor, k=10, **options):
    return trained.model.explore(trained.dataset.query(np.array([1])), k, factor, **options)


def test_a_factor_of_0_lists_the_best_unseen_ratings(trained):
    query = trained.dataset.query(np.array([1]))
    unseen = [item for item in np.argsort(-trained.scores(query)[0]) if item and item not in query.history.items]
    found = explore(trained, 0)
    assert found["item"].tolist() == unseen[:10]
    np.testing.assert_allclose(found["regret"], found["rating"][0] - found["rating"])
    assert not found["promoted"].any()


def test_uncertainty_promotes_items(trained):
    plain, bold = explore(trained, 0), explore(trained, 10)
    np.testing.assert_allclose(bold["score"], bold["rating"] + 10 * bold["uncertainty"])
    np.testing.assert_allclose(bold["regret"], plain["rating"][0] - bold["rating"], atol=1e-9)
    assert (np.diff(bold["score"]) <= 0).all()
    assert bold["promoted"].any()
    assert bold["promoted"].tolist() == [item not in plain["item"] for item in bold["item"]]


def test_only_regret_past_the_threshold_earns_the_bonus(split):
    found = explore(fitted(split, epochs=100, ranking="rating", regret_threshold=1), 1, k=60)
    assert ((found["score"] > found["rating"] + 1e-9) == (found["regret"] >= 1)).all()
    assert 0 < (found["regret"] >= 1).mean() < 1


def test_hidden_items_are_left_out_even_if_none_remain(trained):
    assert sorted(explore(trained, 1, hidden=np.arange(3, 61))["item"]) == [1, 2]
    assert all(len(column) == 0 for column in explore(trained, 1, hidden=np.arange(61)).values())


@pytest.mark.parametrize("factor", [-1, np.nan, np.inf])
def test_a_bad_factor_is_refused(trained, factor):
    with pytest.raises(UserError, match="must be between 0"):
        explore(trained, factor)


def test_the_lookahead_does_not_learn_one_thing_twice():
    first, second = np.random.default_rng(0).normal(size=(2, 500))
    arguments = np.array([first, first, 0.8 * second]), np.zeros(3), np.full(3, 0.1), np.ones(3), 2
    assert pick_in_steps(*arguments, lookahead=False)[0].tolist() == [0, 1]
    assert pick_in_steps(*arguments, lookahead=True)[0].tolist() == [0, 2]


def test_the_lookahead_is_gaussian_conditioning():
    rng = np.random.default_rng(0)
    draws, noise = rng.normal(size=(6, 3)) @ rng.normal(size=(3, 50)), rng.uniform(0.2, 1, 6)
    picks, uncertainty = pick_in_steps(draws, np.zeros(6), noise, np.ones(6), 4, lookahead=True)
    covariance, (*rated, last) = np.cov(draws, bias=True), picks
    shared = covariance[last, rated]
    explained = shared @ np.linalg.solve(covariance[np.ix_(rated, rated)] + np.diag(noise[rated]), shared)
    assert uncertainty[-1] ** 2 == pytest.approx(covariance[last, last] - explained)
