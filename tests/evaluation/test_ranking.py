import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from recsys_plugins import UserError
from recsys_plugins.evaluation.ranking import rank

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


def test_nan_is_an_error_unless_it_is_the_padding():
    assert rank(np.array([[np.nan, 1.0, 2.0]]), 1).items.tolist() == [[2]]
    with pytest.raises(UserError, match="NaN"):
        rank(np.array([[0.0, np.nan, 2.0]]), 1)
