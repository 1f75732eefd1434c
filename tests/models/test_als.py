import numpy as np
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from sklearn.linear_model import Ridge

from recsys_plugins.testing import planted_data
from tests.helpers import purchases, split_of
from tests.models.fitting import fit, valid_ndcg


# Histories are shorter than 16 dimensions and longer than 3, which takes both ways of solving.
@pytest.mark.parametrize(("size", "alpha"), [(3, 5), (16, 5), (16, 1)])
def test_the_fold_in_is_a_weighted_ridge_regression(size, alpha):
    trained = fit("ALS", split_of(planted_data()), embedding_size=size, alpha=alpha, regularization=2)
    query, factors = trained.dataset.query(np.array([7])), trained.item_vectors.numpy()[:, :size]
    chosen = query.history.matrix(len(factors)).toarray()[0]
    regression = Ridge(alpha=2, fit_intercept=False).fit(factors, chosen, sample_weight=np.where(chosen, alpha, 1))
    np.testing.assert_allclose(trained.scores(query)[0], regression.predict(factors), atol=1e-4)


def test_scores_are_those_of_the_library():
    trained = fit("ALS", split_of(planted_data()), embedding_size=8, alpha=3, regularization=2, epochs=5)
    matrix = trained.dataset.histories.matrix(trained.dataset.item_num)
    peer = AlternatingLeastSquares(factors=8, regularization=2, alpha=3, iterations=5, random_state=0)
    peer.fit(matrix, show_progress=False)
    expected = peer.item_factors @ peer.recalculate_user(7, matrix[[7]])
    np.testing.assert_allclose(trained.scores(trained.dataset.query(np.array([7])))[0], expected, atol=1e-4)


@pytest.mark.parametrize("alpha", [1, 3])
def test_with_repeats_the_fit_and_the_fold_in_weigh_an_item_by_its_count(alpha):
    trained = fit("ALS", split_of(purchases(), "next-basket"), embedding_size=8, alpha=alpha, regularization=2)
    histories, query = trained.dataset.histories, trained.dataset.query(np.array([7]))
    counts = sparse.csr_matrix((np.ones(len(histories.items), "f"), (histories.owners, histories.items)))
    peer = AlternatingLeastSquares(factors=8, regularization=2, alpha=alpha, iterations=10, random_state=0)
    peer.fit(counts, show_progress=False)
    expected = peer.item_factors @ peer.recalculate_user(7, counts[[7]])
    assert counts[7].max() > 1
    np.testing.assert_allclose(trained.scores(query)[0], expected, atol=1e-4)
    terms = trained.model.contributions(query, np.arange(len(expected))).terms
    np.testing.assert_allclose(terms.sum(axis=0), expected, atol=1e-4)


def test_the_defaults_suit_sparse_data():
    split = split_of(planted_data(users=600, items=4000, per_user=5))
    assert valid_ndcg("ALS", split) > 0.9 * valid_ndcg("ItemKNN", split)


def test_matches_ease_on_movielens(ml100k_ratio):
    assert valid_ndcg("ALS", ml100k_ratio) > 0.97 * valid_ndcg("EASE", ml100k_ratio)
