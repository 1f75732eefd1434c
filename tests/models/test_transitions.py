import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from recsys_plugins.core import sparse_products
from recsys_plugins.data.split import PARTS
from tests.helpers import purchases, split_of
from tests.models.fitting import fit

SETTINGS = {"half_life": 2, "window": 5, "regularization": 3}


def weights_of(split, **settings):
    return fit("Transitions", split, PARTS, **SETTINGS | settings).model.item_weights.toarray()


def regression_data(split, by_basket):
    """One row for each event or basket, by plain loops."""
    histories, inputs, targets = split.histories(*PARTS), [], []
    for user in range(len(histories)):
        events = histories.take(np.array([user]))
        steps = events.times if by_basket else np.arange(len(events.items))
        for step in np.unique(steps):
            inputs.append(np.zeros(split.item_ids.size))
            for age, item in enumerate(events.items[steps < step][::-1][:5]):
                inputs[-1][item] += 0.5 ** (age / 2)
            targets.append(np.bincount(events.items[steps == step], minlength=split.item_ids.size))
    return np.array(inputs), np.array(targets)


@pytest.mark.parametrize("protocol", ["loo", "next-basket"])
def test_the_weights_are_a_ridge_regression(protocol, monkeypatch):
    monkeypatch.setattr(sparse_products, "_BLOCK_PAIRS", 500)
    split = split_of(purchases(), protocol, ties="file")
    inputs, targets = regression_data(split, by_basket=protocol == "next-basket")
    expected = Ridge(alpha=3, fit_intercept=False).fit(inputs, targets).coef_.T
    np.testing.assert_allclose(weights_of(split), expected, atol=1e-5)


def test_rare_items_are_solved_alone():
    split = split_of(purchases(), ties="file")
    inputs, targets = regression_data(split, by_basket=False)
    expected = inputs.T @ targets / ((inputs**2).sum(axis=0)[:, None] + 3)
    np.testing.assert_allclose(weights_of(split, joint_items=0), expected, atol=1e-5)
    joint = np.argsort(-targets.sum(axis=0), kind="stable")[:10]
    expected[joint] = Ridge(alpha=3, fit_intercept=False).fit(inputs[:, joint], targets).coef_.T
    np.testing.assert_allclose(weights_of(split, joint_items=10), expected, atol=1e-5)


def test_the_k_largest_weights_towards_each_item_are_kept():
    split = split_of(purchases(), ties="file")
    every, kept = weights_of(split), weights_of(split, k=4)
    np.testing.assert_array_equal(kept[kept != 0], every[kept != 0])
    np.testing.assert_array_equal(np.sort(np.abs(kept), axis=0)[-4:], np.sort(np.abs(every), axis=0)[-4:])
    assert np.count_nonzero(kept, axis=0).max() == 4


@pytest.mark.parametrize("protocol", ["loo", "next-basket"])
def test_the_order_of_tied_events_leaves_no_trace(protocol):
    split = split_of(purchases(), protocol)
    train = split.parts["train"].sample(frac=1, random_state=0).sort_values(["user", "timestamp"], kind="stable")
    reordered = replace(split, parts=split.parts | {"train": train})
    assert (reordered.histories("train").items != split.histories("train").items).any()
    first, second = (fit("Transitions", version).model.item_weights for version in (split, reordered))
    np.testing.assert_array_equal(first.toarray(), second.toarray())


@pytest.mark.parametrize("ties", ["seeded", "file"])
def test_tied_events_have_a_direction_only_in_file_order(ties):
    rows = [(f"u{user}", item, time) for user in range(9) for item, time in zip("abcd", [1, 1, 2, 3], strict=True)]
    split = split_of(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), ties=ties)
    weights, (a, b) = fit("Transitions", split).model.item_weights, split.item_ids.numbers(["a", "b"])
    assert weights[a, b] > 0
    assert weights[b, a] == pytest.approx(weights[a, b] if ties == "seeded" else 0)


def test_memory_stays_far_below_a_dense_matrix():
    size, rng = 20_000, np.random.default_rng(0)
    events = {"user_id": rng.integers(5000, size=4 * size), "item_id": rng.integers(size, size=4 * size)}
    split = split_of(pd.DataFrame(events).astype(str).assign(timestamp=np.arange(4 * size)))
    tracemalloc.start()
    fit("Transitions", split, joint_items=100, k=50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * size * size * 4
