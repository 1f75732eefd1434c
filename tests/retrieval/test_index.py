import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys_plugins.core.ranking import rank
from recsys_plugins.indexing.synthetic import grow_catalogue
from recsys_plugins.pipeline.index import INDEXES, ItemIndex, open_index
from recsys_plugins.retrieval import calibration
from recsys_plugins.retrieval.calibration import Probe, RecallTest, build_index, indexed

APPROXIMATE = ["ivf", "hnsw"]


def cloud(count, seed, dimensions=16, least_spread=0.2):
    """As in learnt embeddings, a few directions hold most of the spread."""
    spreads = np.geomspace(1, least_spread, dimensions, dtype=np.float32)
    return np.random.default_rng(seed).standard_normal((count, dimensions), np.float32) * spreads


def eligible(index, hidden=()):
    return ~np.isin(np.arange(index.size + 1), [0, *hidden])


def search(index, user, k, hidden=()):
    return index.search(user, k, eligible(index, hidden))


def probes(count, seed):
    return [Probe(vector, np.zeros(0, int)) for vector in cloud(count, seed)]


@pytest.fixture(scope="module")
def vectors():
    """Lengths vary, so the nearest item is not the one with the largest inner product."""
    return cloud(4001, 0) * np.random.default_rng(1).uniform(0.5, 1.5, (4001, 1)).astype(np.float32)


@pytest.fixture(scope="module")
def indexes(vectors):
    built = {kind: build_index(vectors, probes(200, 2), kind)[1] for kind in APPROXIMATE}
    return {kind: open_index(kind, vectors, built.get(kind)) for kind in INDEXES}


@given(st.integers(0, 10_000), st.integers(1, 80), st.integers(1, 90), st.floats(0, 1))
def test_flat_search_follows_the_rules_of_ranking_even_among_ties(seed, n_items, k, hidden_share):
    rng = np.random.default_rng(seed)
    items = rng.integers(-1, 2, (n_items + 1, 3)).astype(np.float32)
    user, hidden = rng.integers(-1, 2, 3).astype(np.float32), rng.random(n_items + 1) < hidden_share
    expected = rank((items @ user)[None], k, sparse.csr_matrix(hidden))
    found, scores = search(ItemIndex(items), user, k, np.flatnonzero(hidden))
    assert found.tolist() == np.trim_zeros(expected.items[0]).tolist()
    assert scores.tolist() == expected.scores[0, : len(found)].tolist()


@pytest.mark.parametrize("kind", INDEXES)
def test_neither_padding_nor_no_result_becomes_an_item(kind):
    """RecBole's pad vector is not zero, and its id2token takes FAISS's -1 for the last item."""
    items = np.abs(cloud(6, 0))
    items[0] = 100
    index = INDEXES[kind](items)
    assert sorted(search(index, items[1], 10, np.array([5]))[0]) == [1, 2, 3, 4]
    assert len(search(index, items[1], 10, np.arange(1, 6))[0]) == 0


@pytest.mark.parametrize("kind", INDEXES)
def test_every_index_scores_by_inner_product(vectors, indexes, kind):
    user = cloud(1, 3)[0]
    found, scores = search(indexes[kind], user, 10)
    assert scores == pytest.approx(vectors[found] @ user, rel=1e-5)
    assert len(set(found) & set(np.argsort(-vectors @ user)[:10])) >= 8


@pytest.mark.parametrize("kind", INDEXES)
@pytest.mark.parametrize(("n_hidden", "k"), [(2000, 10), (2000, 1000), (3995, 10), (3500, 1000)])
def test_a_user_whose_best_items_are_all_hidden_still_gets_the_next_best(vectors, indexes, kind, n_hidden, k):
    user = cloud(1, 4)[0]
    order = np.argsort(-vectors[1:] @ user) + 1
    found = search(indexes[kind], user, k, order[:n_hidden])[0]
    assert len(set(found)) == len(found) == min(k, 4000 - n_hidden)
    assert set(found) <= set(order[n_hidden:])
    assert len(set(found) & set(order[n_hidden : n_hidden + k])) >= 0.9 * len(found)


@pytest.mark.parametrize("kind", INDEXES)
def test_a_choice_among_candidates_is_exact(vectors, indexes, kind):
    user, among = cloud(1, 5)[0], np.arange(1, 4001, 40)
    index, allowed = indexes[kind], np.isin(np.arange(4001), among)
    assert index.search_exactly(user, 7, allowed)[0].tolist() == among[np.argsort(-vectors[among] @ user)[:7]].tolist()
    assert len(index.search_exactly(user, 7, np.zeros(4001, bool))[0]) == 0


@pytest.mark.parametrize("kind", APPROXIMATE)
def test_the_chosen_effort_is_saved_and_reaches_the_target_for_other_users(vectors, indexes, kind):
    index, users = open_index(kind, vectors, indexes[kind].serialise()), cloud(300, 6)
    truth = np.argsort(-users @ vectors[1:].T)[:, :10] + 1
    found = [len(set(search(index, user, 10)[0]) & set(best)) for user, best in zip(users, truth, strict=True)]
    assert 0.95 <= np.mean(found) / 10 < 1
    assert index.effort == indexes[kind].effort < index.full_effort / 4
    assert RecallTest(indexes["flat"], probes(300, 6)).recalls(index) == pytest.approx(np.array(found) / 10)


def test_auto_is_exact_up_to_the_crossover_and_wherever_clusters_do_not_help(vectors, monkeypatch):
    assert indexed(vectors, lambda: probes(50, 2), "auto")[0].kind == "flat"
    monkeypatch.setattr(calibration, "FLAT_UP_TO", 1000)
    assert indexed(vectors, lambda: probes(200, 2), "auto")[0].kind == "ivf"
    shapeless = [Probe(vector, np.zeros(0, int)) for vector in cloud(50, 2, 256, 1)]
    assert build_index(cloud(2000, 0, 256, 1), shapeless, "auto") == ("flat", None, 1)


def test_a_synthetic_catalogue_keeps_the_real_items_and_their_shape_without_clumps():
    real = cloud(501, 0) + 1
    grown = grow_catalogue(real, 5000)
    assert grown.shape == (5001, 16) and np.array_equal(grown[:501], real)
    assert grown[501:].mean(axis=0) == pytest.approx(real.mean(axis=0), abs=0.15)
    assert grown[501:].std(axis=0) == pytest.approx(real.std(axis=0), rel=0.15)
    real_gap, synthetic_gap = (np.median(faiss.knn(vectors, vectors, 2)[0][:, 1]) for vectors in (real, grown))
    assert 0.3 * real_gap < synthetic_gap < real_gap
