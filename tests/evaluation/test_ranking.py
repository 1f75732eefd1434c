import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from recsys_plugins import UserError
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import ItemSets, rank
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.scorers.baselines import Popularity

SHAPE = (3, 9)
tied_scores = arrays(np.float64, SHAPE, elements=st.sampled_from([-np.inf, -1.0, 0.0, 0.5, 2.0, np.inf]))


@given(tied_scores, arrays(bool, SHAPE), arrays(bool, SHAPE), st.integers(1, 12))
def test_matches_a_plain_sort_of_the_eligible_items(scores, hidden, allowed, k):
    before = scores.copy()
    lists = rank(scores, k, sparse.csr_matrix(hidden), allowed)
    for row, items in enumerate(lists.items):
        eligible = [item for item in range(1, SHAPE[1]) if allowed[row, item] and not hidden[row, item]]
        expected = sorted(eligible, key=lambda item: (-scores[row, item], item))[:k]
        assert items.tolist() == expected + [0] * (len(items) - len(expected))
    assert np.array_equal(scores, before)


@pytest.mark.parametrize("levels", [3, 300, 3000, 10**6])
@pytest.mark.parametrize("k", [1, 4, 10])
def test_a_large_catalogue_with_many_or_few_ties_matches_a_plain_sort(levels, k):
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape = 2, rng.integers(1500, 2000)
        scores, hidden = rng.integers(levels, size=shape), rng.random(shape) < 0.3
        scores[0, -1], hidden[:, 0] = levels, True
        expected = np.argsort(np.where(hidden, 1, -scores), kind="stable")[:, :k]
        assert np.array_equal(rank(scores, k, sparse.csr_matrix(hidden)).items, expected)


def test_nan_is_an_error_unless_it_is_the_padding():
    assert rank(np.array([[np.nan, 1.0, 2.0]]), 1).items.tolist() == [[2]]
    with pytest.raises(UserError, match="NaN"):
        rank(np.array([[0.0, np.nan, 2.0]]), 1)


@pytest.mark.parametrize("mask_shape", [None, (30,), (8, 30)])
@pytest.mark.parametrize("k", [1, 5, 40])
def test_popularity_finds_the_lists_of_the_ranking_rule(mask_shape, k):
    rng = np.random.default_rng(k)
    counts, hidden = rng.integers(0, 4, 30).astype(np.float32), sparse.csr_matrix(rng.random((8, 30)) < 0.3)
    allowed = mask_shape and rng.random(mask_shape) < 0.5
    query = Query(np.zeros(8, int), None, {})
    found = Popularity(counts).best(query, k, Eligible(ItemSets(hidden.indptr, hidden.indices), allowed)).resized(k)
    expected = rank(np.tile(counts, (8, 1)), k, hidden, allowed).resized(k)
    assert np.array_equal(found.items, expected.items) and np.array_equal(found.scores, expected.scores)
