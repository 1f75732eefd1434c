"""Each scorer's search for its best items gives the lists that ranking a dense row of scores does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from recsys_plugins import UserError
from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.core.ranking import ItemSets, rank
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers import baselines, sparse_sums, vector_search, vectors
from recsys_plugins.pipeline.scorers.baselines import Popularity
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights, ItemMatrixScorer, popularity_bias
from recsys_plugins.pipeline.scorers.repurchases import Repurchases
from recsys_plugins.pipeline.scorers.user_neighbours import UserNeighbourScorer
from recsys_plugins.pipeline.scorers.vectors import ItemVectors, VectorScorer
from recsys_plugins.pipeline.sources import AcceptedInputs, Source

N_USERS, N_ITEMS = 70, 90
# These limits make a small catalogue take the ways of a large one.
WAYS = {"compiled": {"_COMPILED_FROM": 0}, "row by row": {"_CELLS_PER_ROW": 0, "_CELLS_PER_ENTRY": 0}, "dense": {}}
VALUES = np.float32([-2, -1, -0.3, 0.1, 0.3, 1, 1, 2])  # Few values make many ties, and sums that cancel.


def shrink_limits(patch, way):
    for name, value in WAYS[way].items():
        patch.setattr(sparse_sums, name, value)
    for module in (vectors, vector_search):
        patch.setattr(module, "TILE_ITEMS", 20)
    patch.setattr(vectors, "rows_at_once", lambda _: 16)
    patch.setattr(sparse_sums, "rows_at_once", lambda _: 16)
    patch.setattr(baselines, "rows_at_once", lambda _: 16)
    patch.setattr("recsys_plugins.pipeline.members.rows_at_once", lambda _: 16)
    patch.setattr(baselines, "_SPARE_ITEMS", 0)


def random_query(rng):
    offsets = np.cumsum([0, *rng.integers(0, 7, N_USERS)])
    items, ratings = rng.integers(1, N_ITEMS, offsets[-1]), rng.choice(VALUES, offsets[-1])
    return Query(np.arange(N_USERS), Histories(offsets, items, ratings, np.arange(offsets[-1])), {})


def random_scorer(kind, rng):
    counts, density = rng.integers(0, 5, N_ITEMS).astype(np.float32), rng.choice([0.01, 0.1, 0.9])
    matrix = sparse.csr_matrix(rng.choice(VALUES, (N_ITEMS, N_ITEMS)) * (rng.random((N_ITEMS, N_ITEMS)) < density))
    bias = [None, popularity_bias(counts), rng.choice(VALUES, N_ITEMS)][rng.integers(3)]
    # Products of whole numbers are exact in any order. The items' vectors differ widely in length.
    item_vectors = np.float32(rng.integers(-2, 3, (N_ITEMS, 3)) * rng.choice([1, 1, 1, 8], (N_ITEMS, 1)))
    return {
        "popularity": Popularity(counts),
        "sparse matrix": ItemMatrixScorer(matrix, HistoryWeights(strength="raw"), bias),
        "dense matrix": ItemMatrixScorer(matrix.toarray(), HistoryWeights(strength="raw"), bias),
        "similar users": UserNeighbourScorer(abs(matrix), HistoryWeights(), 5, 1.0, popularity_bias(counts)),
        "repurchases": Repurchases(2.0, rng.choice(VALUES, N_ITEMS), Popularity(counts), 0.1),
        "vectors": VectorScorer(ItemVectors(item_vectors), None, np.float32(rng.integers(-2, 3, (N_USERS, 3)))),
    }[kind]


def best_lists(scorer, query, k, eligible):
    sources, fallback = np.full(N_USERS, Source.MODEL), Popularity(np.ones(N_ITEMS))
    member = Member("model", scorer, AcceptedInputs(anyone=True), sources, fallback, None)
    return member.best(query, k, eligible)[0].resized(k)


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *((kind, "dense") for kind in ("popularity", "vectors", "dense matrix", "sparse matrix")),
        *((kind, way) for kind in ("sparse matrix", "similar users", "repurchases") for way in list(WAYS)[:2]),
    ],
)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    k=st.sampled_from([1, 3, 5, 30, 200]),
    hidden_share=st.sampled_from([0, 0.2, 0.9]),
    mask_shape=st.sampled_from([None, None, (N_ITEMS,), (N_ITEMS,), (N_USERS, N_ITEMS)]),
)
def test_the_best_items_are_those_of_the_dense_scores(kind, way, seed, k, hidden_share, mask_shape):
    rng = np.random.default_rng(seed)
    scorer, query = random_scorer(kind, rng), random_query(rng)
    hidden = sparse.csr_matrix(rng.random((N_USERS, N_ITEMS)) < hidden_share)
    allowed = mask_shape and rng.random(mask_shape) < rng.choice([0, 0.1, 0.8, 0.8])
    expected = rank(scorer.scores(query), k, hidden, allowed).resized(k)
    with pytest.MonkeyPatch.context() as patch:
        shrink_limits(patch, way)
        found = best_lists(scorer, query, k, Eligible(ItemSets(hidden.indptr, hidden.indices), allowed))
    assert np.array_equal(found.items, expected.items) and np.array_equal(found.scores, expected.scores)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), k=st.sampled_from([1, 3, 10, 200]), hidden_share=st.sampled_from([0, 0.2, 0.9]))
def test_upper_bounds_give_the_lists_of_the_dense_scores(seed, k, hidden_share):
    rng = np.random.default_rng(seed)
    densities = rng.choice([0.02, 0.3, 1], (N_ITEMS, 1))  # Short and long rows are read in different ways.
    matrix = sparse.csr_matrix(rng.choice(VALUES, (N_ITEMS, N_ITEMS)) * (rng.random((N_ITEMS, N_ITEMS)) < densities))
    bias = [None, popularity_bias(np.float32(rng.integers(0, 5, N_ITEMS))), rng.choice(VALUES, N_ITEMS)][seed % 3]
    # Ratings can be negative here, and then there are no bounds.
    strength = "raw" if seed % 5 == 0 else "binary"
    scorer, query = ItemMatrixScorer(matrix, HistoryWeights(strength=strength, decay=0.8), bias), random_query(rng)
    hidden, allowed = sparse.csr_matrix(rng.random((N_USERS, N_ITEMS)) < hidden_share), rng.random(N_ITEMS) < 0.9
    expected = rank(scorer.scores(query), k, hidden, allowed).resized(k)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_COMPILED_FROM", "_SKIPPED_PER_PLACE", "_LEAST_SKIPPED_SHARE"):
            patch.setattr(sparse_sums, name, 0)
        found = best_lists(scorer, query, k, Eligible(ItemSets(hidden.indptr, hidden.indices), allowed))
    assert ("_bounded" in vars(scorer._sums)) == (strength == "binary")
    assert np.array_equal(found.items, expected.items) and np.array_equal(found.scores, expected.scores)


NOTHING_HIDDEN = Eligible(ItemSets(np.zeros(N_USERS + 1, int), np.zeros(0, int)))


@pytest.mark.parametrize(("kind", "way"), [("vectors", "dense"), *(("sparse matrix", way) for way in WAYS)])
def test_nan_scores_are_still_an_error(kind, way, monkeypatch):
    shrink_limits(monkeypatch, way)
    rng = np.random.default_rng(0)
    scorer = random_scorer(kind, rng)
    (scorer.items.vectors if kind == "vectors" else scorer.matrix.data)[1::2] = np.nan
    with pytest.raises(UserError, match="NaN"):
        best_lists(scorer, random_query(rng), 3, NOTHING_HIDDEN)


def test_a_subclass_is_ranked_by_the_scores_that_it_defines():
    class Reversed(ItemMatrixScorer):
        def scores(self, query):
            return -super().scores(query)

    rng = np.random.default_rng(0)
    scorer, query = Reversed(random_scorer("sparse matrix", rng).matrix), random_query(rng)
    assert np.array_equal(best_lists(scorer, query, 5, NOTHING_HIDDEN).items, rank(scorer.scores(query), 5).items)
