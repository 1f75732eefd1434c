import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import recsys_plugins as rp
from recsys_plugins.core import sparse_products
from recsys_plugins.data.split import PARTS
from recsys_plugins.models import covisitation
from tests.helpers import clicks, query_of, split_of
from tests.models.fitting import fit


def split_of_clicks(events):
    return split_of(events, repeats=True)


def plain_weights(split, window, hop_neighbours):
    """The documented formula with the default weights, by plain loops and dense matrices."""
    rows, size = split.rows(*PARTS), split.item_ids.size
    recency = 0.5 ** ((1 - rows["timestamp"].rank(pct=True)) / 0.5)
    followers, together = np.zeros((2, size, size))
    for _, session in rows.assign(weight=recency / recency.mean()).groupby("user"):
        for (first, a), (second, b) in combinations(enumerate(session.itertuples()), 2):
            followers[a.item, b.item] += a.weight / (second - first) ** 1.5 * (second - first <= window)
        distinct = session.drop_duplicates("item")
        for (first, a), (second, b) in combinations(enumerate(distinct.itertuples()), 2):
            together[[a.item, b.item], [b.item, a.item]] += a.weight / len(distinct) ** 0.5 * (second - first <= window)

    def shares(counts, shrink=5):
        return counts / (counts.sum(axis=1, keepdims=True) + shrink)

    repeat_rates = shares(followers).diagonal()
    np.fill_diagonal(followers, 0)
    after, before, together = shares(followers), shares(followers.T), shares(together)
    hop = after + before / 2 + together
    hop = shares(hop * (hop >= np.sort(hop)[:, [-hop_neighbours]]), 1e-12)
    return 0.6 * after + 0.2 * before + 0.4 * together + 0.6 * hop @ hop + np.diag(0.15 + 0.3 * repeat_rates)


def test_weights_and_scores_equal_a_plain_calculation(monkeypatch):
    monkeypatch.setattr(sparse_products, "_BLOCK_PAIRS", 100)
    monkeypatch.setattr(covisitation, "_HOP_NEIGHBOURS", 6)
    split = split_of_clicks(clicks(sessions=80, items=25))
    trained, expected = fit("CoVisitation", split, PARTS, window=3), plain_weights(split, 3, 6)
    np.testing.assert_allclose(trained.model.item_weights.toarray(), expected, atol=1e-6)

    history = ["i3", "i7", "i3", "i9"]
    scores = 0.5 ** (np.array([3, 2, 1, 0]) / 1.4) @ expected[split.item_ids.numbers(history)]
    np.testing.assert_allclose(trained.scores(query_of(split, history=history))[0], scores, atol=1e-6)

    kept = fit("CoVisitation", split, PARTS, window=3, k=4).model.item_weights.toarray()
    np.testing.assert_allclose(kept, expected * (expected >= np.sort(expected)[:, [-4]]), atol=1e-6)


def test_a_visitor_gets_what_came_next_with_the_click_as_its_reason():
    sessions = [["tent", "pegs"]] * 9 + [["map", "tent"]] * 9 + [["soap", "towel"]] * 12
    rows = [(f"s{number}", item) for number, session in enumerate(sessions) for item in session]
    events = pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(timestamp=range(len(rows)))
    first, second = rp.fit("CoVisitation", events).recommend(history=["tent"], k=2, explain=True).items
    assert (first["item_id"], second["item_id"]) == ("pegs", "map")
    assert first["explanation"]["text"] == "Because of tent."


def test_a_session_four_times_as_long_takes_about_four_times_the_memory():
    def peak(length):
        bot = pd.DataFrame({"user_id": "bot", "item_id": np.arange(length).astype(str), "timestamp": range(length)})
        model = fit("CoVisitation", split_of_clicks(bot), PARTS, window=5).model
        tracemalloc.start()
        model.fit()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(4000) == pytest.approx(4 * peak(1000), rel=0.25)
