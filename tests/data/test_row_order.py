"""The order of a file's rows changes nothing, unless the protocol says that it is the time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys_plugins import UserError
from recsys_plugins.core.histories import Histories
from recsys_plugins.data.protocols import PRESETS
from recsys_plugins.store.split_files import split_fingerprint
from recsys_plugins.workflows.jobs import split_dataset
from tests.helpers import pairs, recsys, split_of

VARIANTS = [(name, {}) for name in PRESETS] + [
    ("loo", {"repeats": True, "negatives": 2}),
    ("time", {"repeats": True}),
    ("next-basket", {"repeats": False}),
    ("loo", {"hold_out": "highest-rated"}),
    ("cold-users", {"known_items": 2, "negatives": 2}),
]
ROW = st.tuples(
    st.sampled_from("abcd"),
    st.sampled_from("12345678"),
    st.sampled_from([2.0, 3.0, 5.0, np.nan]),
    st.integers(0, 3),
    st.sampled_from(["train", "train", "valid", "test"]),
    st.sampled_from([None] * 4 + list("vwxyz")),
)


def outcome(events, protocol, changes):
    try:
        return split_fingerprint(split_of(events, protocol, **changes))
    except UserError as error:
        return str(error)


@pytest.mark.parametrize(("protocol", "changes"), VARIANTS)
@settings(max_examples=10)
@given(st.lists(ROW, min_size=25, max_size=40), st.sampled_from([["part"], ["part", "timestamp"], []]))
def test_the_same_rows_in_any_order_give_the_same_split(protocol, changes, rows, absent):
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp", "part", "basket"]).drop(
        columns=absent
    )
    if protocol == "next-click" and "timestamp" in absent:
        events["timestamp"] = [row[3] for row in rows]  # Without times, the file's order is that of the sessions.
    orders = [events, events[::-1], events.sort_values("item_id")]
    assert len({outcome(order, protocol, changes) for order in orders}) == 1


def test_a_feature_given_several_times_takes_its_most_frequent_value_in_any_order():
    names = ["mug", "cup", "mug", None, "vase", "pot", None]
    events = pd.DataFrame({"user_id": list("abcdabc"), "item_id": list("1111223"), "title": names})
    for rows in (events, events[::-1]):
        split = split_dataset(rows, "loo", {"dataset.items.text": "title"})
        assert [split.items.titles[item] for item in split.item_ids.numbers(list("123"))] == ["mug", "pot", ""]


@pytest.fixture
def noise():
    """Ten random items for each user, all at one time and sorted by item."""
    rng = np.random.default_rng(0)
    rows = [(f"u{user}", f"i{item:02}", 7) for user in range(600) for item in sorted(rng.choice(40, 10, False))]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def test_ties_follow_the_seed_and_differ_between_users(noise):
    split = split_of(noise)
    held = split.parts["test"]["item"].value_counts()
    assert len(held) == 40 and held.max() < 30  # 15 are expected; one order for all users gives about 150
    assert len(pairs(split, "test") & pairs(split_of(noise, seed=1), "test")) < 100


@pytest.mark.parametrize("absent", [[], ["timestamp"]])
def test_file_order_holds_out_each_users_last_line(noise, absent):
    split = split_of(noise.drop(columns=absent), ties="file")
    assert pairs(split, "test") == set(noise.groupby("user_id")["item_id"].last().items())
    assert split.info.ordered and "ties in file order" in split.describe()


def test_data_and_the_table_give_the_share_of_tied_targets(noise):
    later = noise.groupby("user_id").tail(1).index[:150]
    noise.loc[later, "timestamp"] = 8
    noise.to_csv("noise.csv", index=False)
    assert recsys("data", "--dataset", "noise.csv", "--json").json["tied_share"] == 0.75
    for command in (["data"], ["run", "Pop"]):
        assert "75.0% of the test targets" in recsys(*command, "--dataset", "noise.csv").stdout


def test_only_events_of_one_user_and_time_trade_places():
    items, times = np.arange(1, 8), np.array([1, 1, 2, 3, 3, 3, 3])
    histories = Histories(np.array([0, 0, 5, 7]), items, items.astype("f"), times)
    shuffles = [histories.shuffled_ties(np.random.default_rng(seed)) for seed in range(30)]
    reached = [{shuffled.items[place] for shuffled in shuffles} for place in range(7)]
    assert reached == [{1, 2}, {1, 2}, {3}, {4, 5}, {4, 5}, {6, 7}, {6, 7}]
    assert all(np.array_equal(shuffled.items, shuffled.ratings) for shuffled in shuffles)
    assert histories.ages().tolist() == [2, 2, 1, 0, 0, 0, 0]


def test_ties_in_file_order_are_never_reshuffled(noise):
    histories = split_of(noise, ties="file").histories("train").take(np.arange(1, 9))
    assert np.array_equal(histories.shuffled_ties(np.random.default_rng(0)).items, histories.items)
