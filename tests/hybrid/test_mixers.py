from math import comb, log
from statistics import pstdev

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_plugins.core.lists import Lists
from recsys_plugins.pipeline.mixers import pool
from recsys_plugins.pipeline.mixers.fusion import Fusion
from recsys_plugins.pipeline.mixers.logistic import Coefficients, Logistic
from recsys_plugins.pipeline.mixers.shares import Shares, all_divisions

NAMES = ["A", "B", "C"]
DEPTH = 12

one_list = st.lists(st.integers(1, 16), unique=True, max_size=DEPTH)
users = st.lists(st.fixed_dictionaries(dict.fromkeys(NAMES, one_list)), min_size=1, max_size=4)
ks = st.integers(1, DEPTH)


def by_member(values):
    return st.fixed_dictionaries(dict.fromkeys(NAMES, values))


shares = (
    by_member(st.integers(0, 11)).filter(lambda values: any(values.values())).map(lambda values: Shares(shares=values))
)
fusions = st.builds(
    lambda weights, constant: Fusion(weights=weights, constant=constant, depth=DEPTH),
    by_member(st.sampled_from([0, 0.3, 1, 2])).filter(lambda values: any(values.values())),
    st.sampled_from([0, 5, 60]),
)
coefficient = st.sampled_from([0, -0.4, 0.3, 1.1])
logistics = (
    by_member(st.builds(Coefficients, listed=coefficient, rank=coefficient, score=coefficient))
    .filter(lambda values: any(any(c.vector) for c in values.values()))
    .map(lambda values: Logistic(coefficients=values, depth=DEPTH))
)


def scores_of(items):
    return sorted((float(item**2) for item in items), reverse=True)


def as_lists(rows):
    """No wider than each member's longest list, as when lists are loaded."""
    lists = {name: Lists.empty(len(rows), max(1, *(len(row[name]) for row in rows))) for name in NAMES}
    for number, row in enumerate(rows):
        for name, items in row.items():
            lists[name].items[number, : len(items)] = items
            lists[name].scores[number, : len(items)] = scores_of(items)
    return lists


def slots(mixed, row):
    return [(item, mixed.members[s]) for item, s in zip(mixed.items[row], mixed.sources[row], strict=True) if item]


def plain_shares(row, shares, k):
    queues, taken = {name: row[name][:k] for name in shares if shares[name]}, {}
    while any(queues.values()):
        for name, queue in queues.items():
            added = 0
            while queue and added < shares[name]:
                if (item := queue.pop(0)) not in taken:
                    taken[item] = name
                    added += 1
    return list(taken.items())[:k]


def plain_votes(row, mixer):
    votes = {}
    for name, items in row.items():
        scores = scores_of(items)
        for place, item in enumerate(items):
            if isinstance(mixer, Fusion) and mixer.weights[name]:
                votes.setdefault(item, {})[name] = mixer.weights[name] / (mixer.constant + place + 1)
            elif isinstance(mixer, Logistic) and any((values := mixer.coefficients[name]).vector):
                standard = (scores[place] - scores[-1]) / (pstdev(scores) or 1)
                vote = values.listed + values.rank * log(DEPTH / (place + 1)) + values.score * standard
                votes.setdefault(item, {})[name] = vote
    return votes


def test_shares_take_turns_and_a_taken_item_gives_way():
    row = {"A": [1, 2, 3, 4, 5], "B": [2, 9], "C": []}
    mixed = Shares(shares={"A": 2, "C": 3, "B": 1}).mix(as_lists([row]), 5)
    assert slots(mixed, 0) == [(1, "A"), (2, "A"), (9, "B"), (3, "A"), (4, "A")]


@given(users, shares, ks)
def test_shares_equal_a_plain_implementation(rows, mixer, k):
    mixed = mixer.mix(as_lists(rows), k)
    assert [slots(mixed, n) for n in range(len(rows))] == [plain_shares(row, mixer.shares, k) for row in rows]


@given(users, fusions | logistics, ks)
def test_voting_mixers_equal_a_plain_implementation(rows, mixer, k):
    mixed = mixer.mix(as_lists(rows), k)
    for number, row in enumerate(rows):
        votes, chosen = plain_votes(row, mixer), slots(mixed, number)
        best = sorted((sum(values.values()) for values in votes.values()), reverse=True)[:k]
        assert len({item for item, _ in chosen}) == len(best)
        assert [sum(votes[item].values()) for item, _ in chosen] == pytest.approx(best, abs=1e-5)
        assert mixed.scores[number, : len(best)] == pytest.approx(best, abs=1e-5)
        assert all(votes[item][name] == pytest.approx(max(votes[item].values()), abs=1e-5) for item, name in chosen)


@given(users, shares | fusions | logistics, ks)
def test_a_row_depends_neither_on_other_rows_nor_on_k(rows, mixer, k):
    lists = as_lists(rows)
    together = mixer.mix(lists, DEPTH)
    assert all(np.array_equal(lists[name].items, fresh.items) for name, fresh in as_lists(rows).items())
    for number, row in enumerate(rows):
        alone = mixer.mix(as_lists([row]), k)
        assert slots(alone, 0) == slots(together, number)[:k]
        assert np.array_equal(alone.scores[0], together.scores[number, :k])


def test_rows_beyond_one_block_are_mixed_alike(monkeypatch):
    rng = np.random.default_rng(0)
    lists = as_lists([{name: (rng.permutation(16)[:9] + 1).tolist() for name in NAMES} for _ in range(7)])
    mixer = Fusion(weights={"A": 1, "B": 0.5, "C": 0.2}, depth=DEPTH)
    whole = mixer.mix(lists, 5)
    monkeypatch.setattr(pool, "_ROWS_AT_ONCE", 3)
    assert mixer.mix(lists, 5).frame().equals(whole.frame())


def test_a_tie_goes_to_the_lower_item_number_whichever_member_lists_it():
    mixer = Fusion(weights=dict.fromkeys(NAMES, 1), depth=DEPTH)
    assert mixer.mix(as_lists([{"A": [9], "B": [4], "C": [6]}]), 3).items.tolist() == [[4, 6, 9]]


@pytest.mark.parametrize("scores", [[np.inf, 1, 0], [3e38, 0, -3e38], [0, 0, 0]])
def test_logistic_takes_extreme_and_constant_scores(scores):
    lists = {"A": Lists(np.array([[5, 3, 4]], np.int32), np.array([scores], np.float32))}
    mixed = Logistic(coefficients={"A": Coefficients(rank=1, score=1)}, depth=3).mix(lists, 3)
    assert mixed.items.tolist() == [[5, 3, 4]]
    assert np.isfinite(mixed.scores).all()


def test_every_division_of_the_slots_is_listed_once():
    splits = list(all_divisions(10, 4))
    assert len(set(splits)) == len(splits) == comb(13, 3)
    assert all(sum(split) == 10 and min(split) >= 0 for split in splits)
