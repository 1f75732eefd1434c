"""A dataset that brings its own test file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_plugins.data.loading import load_data
from recsys_plugins.workflows.jobs import split_dataset
from tests.helpers import clustered_events

EVENTS = clustered_events(users=30, per_user=20).sort_values("timestamp", ignore_index=True)
FROM_THE_END = EVENTS.groupby("user_id").cumcount(ascending=False)


def with_test(is_test, protocol, **settings):
    return split_dataset(EVENTS[~is_test], protocol, {"dataset.test": EVENTS[is_test], **settings})


@pytest.mark.parametrize(
    ("is_test", "protocol", "n_valid", "latest"),
    [
        (FROM_THE_END % 4 == 3, "loo", 4, False),
        (FROM_THE_END % 4 == 3, "time", 4, False),
        (FROM_THE_END == 9, "loo", 1, False),
        (FROM_THE_END < 5, "loo", 4, True),
        (FROM_THE_END < 5, "ratio", 4, True),
        (FROM_THE_END < 1, "ratio", 1, True),
    ],
)
def test_validation_is_held_out_as_the_test_file_was(is_test, protocol, n_valid, latest):
    split = with_test(is_test, protocol)
    train, valid = (split.parts[part].groupby("user")["timestamp"] for part in ("train", "valid"))
    assert valid.size().tolist() == [n_valid] * 30 and len(split.parts["test"]) == is_test.sum()
    share_later = np.mean(valid.min() > train.max())
    assert share_later == 1 if latest else share_later < 0.3
    assert split.protocol.refit


def test_a_protocol_that_suits_the_test_file_is_left_alone():
    assert with_test(FROM_THE_END < 1, "loo").protocol.refit is None
    assert len(with_test(FROM_THE_END < 5, "ratio", **{"protocol.valid_fraction": 0.4}).parts["valid"]) == 6 * 30


def test_low_ratings_of_a_test_file_are_dropped_only_on_request():
    is_test = FROM_THE_END % 4 == 3
    assert len(with_test(is_test, "ratio").parts["test"]) == is_test.sum()
    asked = with_test(is_test, "ratio", **{"protocol.min_rating": 3})
    assert len(asked.parts["test"]) == (EVENTS["rating"][is_test] >= 3).sum() < is_test.sum()


@pytest.mark.parametrize(("order", "has_order"), [(int, False), (str, False), (lambda item: item % 7, True)])
def test_lines_that_are_sorted_by_id_give_no_order(order, has_order):
    lines = (" ".join(map(str, [user, *sorted(range(user, user + 12), key=order)])) for user in range(9))
    Path("lines.txt").write_text("\n".join(lines))
    assert ("timestamp" in load_data("lines.txt", {"layout": "lists"}).events) == has_order
    assert "timestamp" in split_dataset("lines.txt", "loo", {"dataset.layout": "lists", "protocol.ties": "file"}).rows(
        "train"
    )


def test_a_filter_reads_its_listed_values_beside_the_dataset_yaml():
    Path("shop").mkdir()
    EVENTS.to_csv("shop/events.csv", index=False)
    pd.DataFrame({"item_id": ["i0", "i1", "gone"]}).to_csv("shop/stock.csv", index=False)
    Path("shop/dataset.yaml").write_text("{interactions: events.csv, filters: {item_id: {listed_in: stock.csv}}}")
    assert set(load_data("shop", {}).events["item_id"]) == {"i0", "i1"}
