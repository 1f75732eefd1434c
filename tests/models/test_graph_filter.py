import tracemalloc

import numpy as np
import pandas as pd
import pytest

import recsys_plugins as rp
from recsys_plugins.data.split import PARTS
from recsys_plugins.models.candidates import suitable_models
from recsys_plugins.models.graph_filter import defaults_for
from tests.helpers import clustered_events, query_of, split_of
from tests.models.fitting import fit, valid_ndcg


def dense_filter(split, rank, boost, shrink, history_power, popularity_power):
    """The documented formula, by a full eigendecomposition of the dense item-to-item matrix."""
    rows, interactions = split.rows(*PARTS), np.zeros((split.user_ids.size, split.item_ids.size))
    interactions[rows["user"], rows["item"]] = 1
    interactions = interactions[1:]
    degrees = np.maximum(interactions.sum(axis=0) + shrink, 1)
    normalised = interactions / np.sqrt(np.outer(interactions.sum(axis=1), degrees))
    values, vectors = np.linalg.eigh(normalised.T @ normalised)
    values /= values[-1]
    values[-rank:] = values[-rank] + boost
    return np.diag(degrees**-history_power) @ vectors @ np.diag(values) @ vectors.T @ np.diag(degrees**popularity_power)


@pytest.mark.parametrize(
    "settings",
    [
        {"rank": 3, "boost": 0.15, "shrink": 12, "history_power": 0.25, "popularity_power": 0.4},
        {"rank": 7, "boost": 0, "shrink": 0, "history_power": 0.5, "popularity_power": -0.2},
    ],
)
def test_scores_and_their_terms_equal_a_dense_calculation(settings):
    split = split_of(clustered_events(users=40, items=18, per_user=5))
    trained, expected = fit("GraphFilter", split, PARTS, **settings), dense_filter(split, **settings)
    everyone = trained.dataset.query(np.arange(1, split.user_ids.size))
    scores = trained.scores(everyone)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, everyone.history.matrix(len(expected)) @ expected, atol=1e-4)

    # A repeated item counts once.
    visitor, items = query_of(split, history=["i3", "i7", "i3"]), np.arange(1, len(expected))
    history = np.sort(split.item_ids.numbers(["i3", "i7"]))
    np.testing.assert_allclose(trained.scores(visitor)[0], expected[history].sum(axis=0), atol=1e-4)
    found = trained.contributions(visitor, items)
    np.testing.assert_array_equal(found.numbers, history)
    np.testing.assert_allclose(found.terms, expected[np.ix_(history, items)], atol=1e-4)


def test_a_bundle_serves_a_visitor_with_reasons_and_finds_similar_items(tmp_path):
    baskets = [["tent", "pegs"]] * 9 + [["tent", "map"]] * 3 + [["soap", "towel"]] * 12
    rows = [(f"u{number}", item) for number, basket in enumerate(baskets) for item in basket]
    rp.export(rp.fit("GraphFilter", pd.DataFrame(rows, columns=["user_id", "item_id"])), tmp_path / "bundle")
    pipeline = rp.Bundle(tmp_path / "bundle").pipeline
    first, second = pipeline.recommend(history=["tent"], k=2, explain=True).items
    assert (first["item_id"], second["item_id"]) == ("pegs", "map")
    assert first["explanation"]["text"] == "Because of tent."
    assert [item["item_id"] for item in pipeline.similar("tent").items] == ["pegs", "map"]


def test_the_rank_follows_the_data_and_never_exceeds_it():
    sizes = [(3, 3), (60, 48), (6040, 3600), (10**5, 10**5), (9 * 10**6, 10**6)]
    assert [defaults_for(users, items, 5 * items)["rank"] for users, items in sizes] == [1, 4, 120, 384, 10]
    split = split_of(clustered_events(users=10))
    assert fit("GraphFilter", split, rank=10**9).model.settings.rank == 10


def test_four_times_the_items_take_about_four_times_the_memory_even_if_one_user_has_them_all():
    def peak(items):
        users = ["bot"] * items + [f"u{item // 4}" for item in range(items)]
        split = split_of(pd.DataFrame({"user_id": users, "item_id": np.tile(np.arange(items), 2).astype(str)}))
        model, visitor = fit("GraphFilter", split, PARTS, rank=8).model, query_of(split, user="bot")
        tracemalloc.start()
        model.fit()
        model.score(visitor)
        model.contributions(visitor, np.arange(1, 11))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(4000) == pytest.approx(4 * peak(1000), rel=0.25)


def test_auto_runs_it_and_leaves_out_ease_where_that_is_too_large():
    assert {"GraphFilter", "EASE"} <= set(suitable_models(split_of(clustered_events()), True))
    items = np.arange(24_000)
    wide = pd.DataFrame({"user_id": (items // 10).astype(str), "item_id": items.astype(str)})
    assert {"GraphFilter", "EASE"} & set(suitable_models(split_of(wide), True)) == {"GraphFilter"}


def test_its_defaults_beat_item_neighbours_on_real_ratings(ml100k_ratio):
    assert valid_ndcg("GraphFilter", ml100k_ratio) > 1.05 * valid_ndcg("CosineCF", ml100k_ratio)
