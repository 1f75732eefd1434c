import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.metrics.pairwise import cosine_similarity

from recsys_plugins.core import sparse_products
from recsys_plugins.errors import UserError
from recsys_plugins.models import cosine_cf
from recsys_plugins.models.item_neighbours import all_neighbours
from recsys_plugins.pipeline.scorers.neighbours import Neighbours
from tests.helpers import clustered_events, purchases, query_of, split_of
from tests.models.fitting import fit, fit_on_all, valid_ndcg

TEXTBOOK = {"k": None, "shrink": 0, "strength": "raw"}
# Ann (3, 4, 0), Bob (4, 0, 3) and Cy (0, 3, 4) all have length 5, and every pair has a cosine of 12/25.
# Dee (0, 0, 2) has cosines of 0, 3/5 and 4/5 with them.
BY_HAND = [
    *[("ann", "a", 3), ("ann", "b", 4), ("bob", "a", 4), ("bob", "c", 3)],
    *[("cy", "b", 3), ("cy", "c", 4), ("dee", "c", 2)],
]


def score(user, item, **settings):
    trained, split = fit_on_all("CosineCF", BY_HAND, **settings)
    return trained.scores(query_of(split, user))[0, split.item_ids.numbers([item])[0]]


def test_the_user_form_by_hand():
    textbook = TEXTBOOK | {"knn_method": "user"}
    assert score("ann", "c", **textbook) == pytest.approx((3 + 4) / 2)
    assert score("dee", "a", **textbook) == pytest.approx(0.6 * 4 / (0.6 + 0.8))
    assert score("dee", "b", **textbook | {"k": 1}) == pytest.approx(3)
    assert score("dee", "a", **textbook | {"k": 1}) == pytest.approx(0, abs=1e-9)


def test_the_item_form_by_hand():
    # a = (3, 4, 0, 0), b = (4, 0, 3, 0) and c = (0, 3, 4, 2), so a.c = b.c = 12, and |a||c| = 5 sqrt(29).
    assert score("ann", "c", **TEXTBOOK) == pytest.approx((3 + 4) * 12 / (5 * 29**0.5))
    assert score("dee", "a", **TEXTBOOK | {"shrink": 7}) == pytest.approx(2 * 12 / (5 * 29**0.5 + 7))


@pytest.mark.parametrize("mean_centring", [False, True])
@pytest.mark.parametrize("form", ["user", "item"])
@pytest.mark.parametrize("heavy_product", [0, 10**9])
def test_agrees_with_scikit_learn(form, mean_centring, heavy_product, monkeypatch):
    monkeypatch.setattr(sparse_products, "_BLOCK_PAIRS", 200)
    monkeypatch.setattr(sparse_products, "_HEAVY_PRODUCT", heavy_product)
    events = clustered_events()
    rows = events[["user_id", "item_id", "rating"]].to_numpy()
    trained, split = fit_on_all("CosineCF", rows, knn_method=form, mean_centring=mean_centring, **TEXTBOOK)
    table = events.pivot(index="user_id", columns="item_id", values="rating")
    table = table.loc[split.user_ids.index, split.item_ids.index]
    ratings = table.sub(table.mean(axis=1) * mean_centring, axis=0).fillna(0).to_numpy()
    similarity = cosine_similarity(ratings if form == "user" else ratings.T)
    np.fill_diagonal(similarity, 0)
    if form == "user":
        expected = similarity @ ratings / np.abs(similarity).sum(axis=1, keepdims=True)
    else:
        expected = ratings @ similarity
    scores = trained.scores(trained.dataset.query(np.arange(1, split.user_ids.size)))
    np.testing.assert_allclose(scores[:, 1:], expected, atol=1e-4)


@given(arrays(np.float32, (7, 5), elements=st.integers(-1, 2)), st.integers(1, 8))
def test_neighbours_are_the_k_most_similar_and_ties_go_to_the_lower_number(dense, k):
    rows, row_numbers = sparse.csr_matrix(dense), np.arange(len(dense))
    every, kept = (sparse.vstack(list(Neighbours(rows, n, 0).blocks(rows, row_numbers))).toarray() for n in (None, k))
    expected = np.zeros_like(every)
    for row, similarities in enumerate(every):
        best = np.argsort(-similarities, kind="stable")[:k]
        expected[row, best] = similarities[best].clip(min=0)
    np.testing.assert_array_equal(kept, expected)


@pytest.mark.parametrize("form", ["user", "item"])
def test_memory_stays_far_below_a_dense_matrix(form):
    size, rng = 8000, np.random.default_rng(0)
    ids = {name: rng.integers(size, size=5 * size).astype(str) for name in ("user_id", "item_id")}
    split = split_of(pd.DataFrame(ids))
    stage = split.stage("valid")
    tracemalloc.start()
    fit("CosineCF", split, knn_method=form).lists(stage, stage.users[:1000], 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.15 * size * size * 4


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize(("k", "shrink"), [(1, 0), (4, 0), (7, 2.5), (1000, 1)])
def test_the_compiled_search_finds_the_same_neighbours(density, k, shrink):
    rng = np.random.default_rng(0)
    dense = rng.choice(np.float32([-1, 1, 1, 2]), (80, 60)) * (rng.random((80, 60)) < density)
    items = Neighbours(sparse.csr_matrix(dense), k, shrink)
    expected = sparse.vstack(list(items.blocks(items.rows, np.arange(80))))
    np.testing.assert_array_equal(all_neighbours(items, threads=2).toarray(), expected.toarray())


@pytest.mark.parametrize("users", [1, 40])
def test_long_and_short_rows_add_up_to_the_plain_product(users, monkeypatch):
    monkeypatch.setattr(sparse_products, "_HEAVY_PRODUCT", 0)
    rng, shares = np.random.default_rng(0), np.linspace(0, 1, 50) ** 4
    weights = rng.normal(size=(users, 50)) * (rng.random((users, 50)) < shares)
    matrix = rng.normal(size=(50, 30)) * (rng.random((50, 30)) < shares[:, None])
    product = sparse_products.dense_product(sparse.csr_matrix(weights), sparse.csr_matrix(matrix))
    np.testing.assert_allclose(product, weights @ matrix, atol=1e-12)


def test_large_data_gets_the_same_similarities(monkeypatch):
    split = split_of(clustered_events())
    expected = fit("CosineCF", split, k=5).model.item_weights.toarray()
    monkeypatch.setattr(cosine_cf, "_COMPILED_FROM", 0)
    np.testing.assert_array_equal(fit("CosineCF", split, k=5).model.item_weights.toarray(), expected)


def test_only_the_latest_events_of_a_huge_history_shape_similarities():
    rows = [("robot", f"i{time}", time) for time in range(12)]
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]))
    model = fit("CosineCF", split, max_user_events=3).model
    assert set(split.item_ids.text(model.item_weights.indices)) == {"i7", "i8", "i9"}
    assert model.notes == ["similarities use only the latest 3 events of 1 user."]


@pytest.mark.parametrize("form", ["user", "item"])
def test_with_repeats_an_item_counts_once_for_each_event(form):
    trained = fit("CosineCF", split_of(purchases(), "next-basket"), knn_method=form, repeat_weight=2, **TEXTBOOK)
    histories = trained.dataset.histories
    counts = np.zeros((len(histories), trained.dataset.item_num))
    np.add.at(counts, (histories.owners, histories.items), 1)
    similarity = cosine_similarity(counts if form == "user" else counts.T)
    np.fill_diagonal(similarity, 0 if form == "user" else 2)
    expected = similarity[7] @ counts / similarity[7].sum() if form == "user" else counts[7] @ similarity
    assert counts[7].max() > 1
    np.testing.assert_allclose(trained.scores(trained.dataset.query(np.array([7])))[0], expected, atol=1e-4)


def test_an_item_without_neighbours_is_ordered_by_popularity():
    rows = [("loner", "odd", 1), *((f"u{n}", f"i{item}", 1) for n in range(6) for item in range(n + 1))]
    trained, split = fit_on_all("CosineCF", rows)
    scores = trained.scores(query_of(split, "loner"))[0]
    assert (np.diff(scores[split.item_ids.numbers([f"i{item}" for item in range(6)])]) < 0).all()


@pytest.mark.parametrize("ratings", [[0, 0, 0], [-10, 3, np.nan], [np.nan] * 3])
def test_by_default_every_interaction_counts(ratings):
    trained, split = fit_on_all("CosineCF", zip(["x", "x", "y"], ["a", "b", "a"], ratings, strict=True))
    assert trained.scores(query_of(split, "y"))[0, split.item_ids.numbers(["b"])[0]] > 1e-3


def test_play_counts_do_not_drown_the_signal():
    events = clustered_events(users=2000, items=120)
    plays = split_of(events.assign(rating=np.ceil(np.random.default_rng(0).lognormal(2, 2.5, len(events)))))
    default, binary, raw = (valid_ndcg("CosineCF", plays, strength=name) for name in ("damped", "binary", "raw"))
    assert default > 0.95 * binary > raw


def test_mean_centring_needs_ratings():
    with pytest.raises(UserError, match="mean_centring needs ratings"):
        fit("CosineCF", split_of(clustered_events().drop(columns="rating")), mean_centring=True)


def test_too_many_similarities_are_refused(monkeypatch):
    monkeypatch.setattr(cosine_cf, "MAX_STORED_PAIRS", 500)
    split = split_of(clustered_events())
    assert fit("CosineCF", split, k=5).model.item_weights.nnz <= 500
    with pytest.raises(UserError, match=r"Lower CosineCF\.k"):
        fit("CosineCF", split, k=None)


def test_matches_item_knn_on_movielens(ml100k_ratio):
    assert valid_ndcg("CosineCF", ml100k_ratio) > 0.97 * valid_ndcg("ItemKNN", ml100k_ratio)
