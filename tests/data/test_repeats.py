"""Repeats, baskets and dates, from the split to the comparison."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys_plugins import Experiment, UserError
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.profile import profile
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.data.split import PARTS
from recsys_plugins.data.task import Task
from recsys_plugins.workflows.comparing import compare
from recsys_plugins.workflows.importing import import_lists
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.training import train_and_test
from tests.helpers import pairs, purchases, recsys, split_of

COLUMNS = ["user_id", "item_id", "timestamp", "basket"]
SHOP = purchases()


def table(*rows):
    return pd.DataFrame(rows, columns=COLUMNS[: len(rows[0])])


def items_in(split, part):
    return "".join(sorted(split.item_ids.text(split.parts[part]["item"])))


@pytest.mark.parametrize("protocol", ["loo", "next-basket", "time", "cold-users"])
@settings(max_examples=25, derandomize=True)
@given(st.lists(st.tuples(*map(st.sampled_from, ["abc", "123", range(6), [None, *"wxyz"]])), min_size=1))
def test_every_event_is_kept_and_nothing_at_or_after_a_target_precedes_it(protocol, rows):
    split = split_of(table(*rows), protocol, repeats=True)
    kept = split.rows(*PARTS)
    events = zip(split.user_ids.text(kept["user"]), split.item_ids.text(kept["item"]), kept["timestamp"], strict=True)
    assert Counter(events) == Counter(row[:3] for row in rows)
    for name in ("valid", "test"):
        for row in split.parts[name].itertuples():
            assert (split.stage(name).history.take(np.array([row.user])).times < row.timestamp).all()


def test_a_basket_is_an_order_or_else_an_instant():
    events = table(*zip("uuuuuu", "abcdae", [1, 2, 2, 3, 4, 5], [None, "x", "x", "y", "z", "z"], strict=True))
    by_order, by_instant = (split_of(rows, "next-basket") for rows in (events, events.drop(columns="basket")))
    assert [items_in(by_order, part) for part in ("train", "valid", "test")] == ["abc", "d", "ae"]
    assert [items_in(by_instant, part) for part in ("train", "valid", "test")] == ["abcd", "a", "e"]
    assert by_order.task == Task(repeats=True, grades="basket")


def test_orders_of_one_instant_are_held_out_together_unless_the_file_orders_them():
    events = table(*zip("uuuuu", "abcde", [1, 2, 3, 3, 3], "wxyzz", strict=True))
    assert items_in(split_of(events, "next-basket"), "test") == "cde"
    assert items_in(split_of(events, "next-basket", ties="file"), "test") == "de"
    assert items_in(split_of(events.drop(columns="timestamp"), "next-basket", ties="file"), "valid") == "c"


def test_an_item_bought_twice_in_a_basket_is_one_target():
    stage = split_of(table(*zip("uuuuu", "aaaab", [1, 2, 3, 3, 3], strict=True)), "next-basket").stage("test")
    assert stage.targets.data.tolist() == [1, 1] and stage.had.data.tolist() == [1] and not stage.seen.nnz
    assert stage.history.counts(3).data.tolist() == [2]


def test_with_repeats_a_users_own_items_can_be_negatives():
    split = split_of(SHOP, "next-basket", negatives=20)
    negatives = split.negatives["test"]
    assert len(negatives.merge(split.parts["train"])) and negatives.merge(split.parts["test"]).empty


@pytest.mark.parametrize("form", ["dates", "seconds", "milliseconds", "digits"])
def test_cuts_are_dates_however_the_times_are_written(form):
    dates = SHOP["timestamp"]
    seconds = dates.astype("datetime64[s]").astype("int64")
    written = {"dates": dates, "seconds": seconds, "milliseconds": seconds * 1000}
    events = SHOP.assign(timestamp=written.get(form, dates.dt.strftime("%Y%m%d").astype(int)))
    cuts = {"valid_from": "2024-02-01", "test_from": "2024-02-11", "test_until": "2024-02-21"}
    split = split_of(events, "time", repeats=True, **cuts)
    periods = pd.cut(dates, pd.to_datetime(["2020-01-01", *cuts.values()]), right=False).value_counts(sort=False)
    assert [len(rows) for rows in split.parts.values()] == periods.tolist()
    assert split.info.summary.dropped == {"at or after 2024-02-21": len(SHOP) - periods.sum()}
    assert split.task == Task(True, "period", 10)
    assert profile(split)["spans"]["test"] == {"first": "2024-02-11 00:00:00", "last": "2024-02-20 00:00:00"}


def test_data_prints_cuts_and_spans_as_dates():
    SHOP.assign(timestamp=SHOP["timestamp"].astype("datetime64[s]").astype("int64")).to_csv("shop.csv", index=False)
    shown = recsys("data", "--dataset", "shop.csv", "--protocol", "time", "--set", "protocol.test_from=2024-02-11")
    assert "test_from: 2024-02-11" in shown.stdout and "2024-01-01 to 2024-02-29" in shown.stdout


@pytest.mark.parametrize(
    ("protocol", "changes", "message"),
    [
        ("ratio", {"repeats": True}, "follows time"),
        ("loo", {"test_from": "2024-02-01"}, "belongs to the time protocol"),
        ("time", {"test_from": "1/2/2024"}, "year first"),
        ("time", {"valid_from": "2024-02-01", "test_from": "2024-02-01"}, "valid_from must be before test_from"),
        ("time", {"test_from": "2030-01-01"}, "no rows after it. The times run from 2024-01-01"),
        ("time", {"test_from": "17"}, "times are dates"),
    ],
)
def test_a_protocol_that_cannot_work_is_refused(protocol, changes, message):
    with pytest.raises(UserError, match=message):
        split_of(SHOP, protocol, **changes)


def test_data_that_cannot_give_the_protocol_is_refused():
    counted = SHOP.assign(timestamp=range(len(SHOP)))
    for data, protocol, changes, message in [
        (SHOP.drop(columns="timestamp"), "next-basket", {}, "needs times"),
        (counted, "time", {"test_from": "2024-02-01"}, "plain numbers"),
        (Data("lists", counted, times_are_positions=True), "time", {}, "only orders each user's own items"),
        (pd.concat([SHOP.assign(part="train"), SHOP[-9:].assign(part="test")]), "next-basket", {}, "later than"),
    ]:
        with pytest.raises(UserError, match=message):
            split_of(data, protocol, **changes)


def test_a_cut_in_a_protocol_file_is_read_in_utc(tmp_path):
    (tmp_path / "mine.yaml").write_text("split: time\nvalid_from: 2024-02-01\ntest_from: '2024-02-11T02:00+01:00'\n")
    assert load_protocol("mine.yaml", {}).cuts == {"valid_from": "2024-02-01", "test_from": "2024-02-11T01:00:00"}


def test_the_share_of_ungraded_repeats_matches_a_plain_count():
    split = split_of(SHOP, "time", valid_from="2024-02-01", test_from="2024-02-11")
    late = SHOP["timestamp"] >= "2024-02-11"
    share = (SHOP["timestamp"] > SHOP.groupby(["user_id", "item_id"])["timestamp"].transform("min"))[late].mean()
    assert split.info.ungraded_share == pytest.approx(share)
    assert f"{share:.1%} of the held-out events repeat" in split.notes()[-1]
    assert split_of(table(*zip("uuuuu", "abcab", range(5), strict=True))).info.ungraded_share == pytest.approx(2 / 3)
    # In the last basket, only "a" was had before. A line that is there twice repeats nothing earlier.
    assert split_of(table(*zip("uuuuuu", "abaccd", [1, 2, 3, 3, 3, 3], strict=True))).info.ungraded_share == 1 / 4
    assert split_of(table(*zip("uuuuuu", "aabbcc", [1] * 6, strict=True))).info.ungraded_share == 0


def test_imported_lists_keep_repeats_and_compare_tells_repeat_from_new_items():
    split = split_of(SHOP, "next-basket")
    had, targets = pairs(split, "train", "valid"), pairs(split, "test")
    lists = pd.DataFrame(sorted(had & targets), columns=["user_id", "item_id"]).assign(score=1.0)
    experiment = Experiment.create(split)
    import_lists(experiment, "oracle", lists)
    comparison = compare(experiment)
    assert comparison.standings[0].breakdowns["repeats"] == pytest.approx({"repeat": 1, "new": 0})
    users = {"repeat": {user for user, _ in targets & had}, "new": {user for user, _ in targets - had}}
    assert comparison.groups["repeats"] == {name: len(members) for name, members in users.items()}


@pytest.fixture(scope="module")
def noise():
    """Every basket is a random draw, and each line is in the file twice, which would give a target away."""
    events = purchases(users=300, items=100, loyalty=0, baskets=4)
    return pd.concat([events, events]).sort_values("item_id")


@pytest.mark.parametrize("protocol", ["next-basket", "loo", "time"])
@pytest.mark.parametrize("model", ["Pop", "EASE", "CosineCF", "ALS"])
def test_noise_scores_at_chance(noise, protocol, model):
    split = split_of(noise, protocol, repeats=True)
    (job,) = plan_jobs([model], {"ALS.embedding_size": 16} if model == "ALS" else {}, 0)
    error = np.sqrt(0.1 * 0.9 / split.stage("test").targets.nnz)
    assert train_and_test(split, job).record.test["recall@10"] == pytest.approx(0.1, abs=3.5 * error)
