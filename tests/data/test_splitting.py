import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_plugins import Experiment, UserError
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.data.protocols import PRESETS, load_protocol
from recsys_plugins.data.split import PARTS
from recsys_plugins.data.splitting.making import require_all_stages
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.store.split_files import split_fingerprint
from recsys_plugins.workflows.jobs import split_dataset
from tests.helpers import clustered_events, pairs, query_of, split_of

COLUMNS = ["user_id", "item_id", "rating", "timestamp"]
EVENTS = clustered_events()

any_events = st.lists(
    st.tuples(st.sampled_from("abcde"), st.sampled_from("12345678"), st.floats(3, 5), st.integers(0, 12)), min_size=1
).map(lambda rows: pd.DataFrame(rows, columns=COLUMNS))


def table(*rows, columns=COLUMNS):
    return pd.DataFrame(rows, columns=columns)


@given(any_events, st.sampled_from([name for name in PRESETS if not PRESETS[name].get("repeats")]))
def test_every_pair_is_in_exactly_one_part_and_every_row_is_counted(events, protocol):
    split = split_of(events, protocol)
    distinct = set(zip(events["user_id"], events["item_id"], strict=True))
    assert pairs(split, *PARTS) == distinct
    assert sum(map(len, split.parts.values())) == len(distinct) == split.info.summary.interactions
    assert split.info.summary.rows_read == len(events)


@given(any_events)
def test_leave_one_out_matches_a_plain_calculation(events):
    expected = {"train": set(), "valid": set(), "test": set()}
    for user, user_events in events.groupby("user_id"):
        items = list(
            dict.fromkeys(row.item_id for row in sorted(user_events.itertuples(), key=lambda row: row.timestamp))
        )
        for part in ("test", "valid"):
            if len(items) > 1:
                expected[part].add((user, items.pop()))
        expected["train"] |= {(user, item) for item in items}
    split = split_of(events, ties="file")
    assert {part: pairs(split, part) for part in expected} == expected


@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000_000_000_000])
def test_times_one_tick_apart_keep_their_order(start):
    split = split_of(table(*[("u", item, 5, start + tick) for item, tick in zip("abcd", [3, 0, 2, 1], strict=True)]))
    assert (pairs(split, "valid"), pairs(split, "test")) == ({("u", "c")}, {("u", "a")})


@given(any_events)
def test_nothing_in_train_is_as_late_as_a_held_out_row(events):
    train, valid, test = (rows["timestamp"] for rows in split_of(events, "time").parts.values())
    assert not (train.max() >= valid.min() or train.max() >= test.min() or valid.max() >= test.min())


def test_ratio_keeps_good_ratings_and_holds_out_a_tenth_twice(ml100k_ratio):
    assert ml100k_ratio.info.summary.interactions == 82_520
    assert ml100k_ratio.rows(*PARTS)["rating"].min() == 3
    tenth = np.maximum(ml100k_ratio.histories(*PARTS).lengths[1:] // 10, 1)
    assert all(np.array_equal(ml100k_ratio.histories(part).lengths[1:], tenth) for part in ("valid", "test"))


def test_low_ratings_leave_the_split_but_are_never_recommended():
    events = table(("u", "liked", 5, 0), ("u", "disliked", 1, 1), ("u", "gone", 1, 2), ("other", "disliked", 4, 3))
    split = Experiment(Experiment.create(split_of(events, "ratio")).path).split
    snapshot = DataSnapshot.of(split)
    assert snapshot.item_ids.text(snapshot.hidden(query_of(split, "u")).indices) == ["liked", "disliked"]


def test_ratings_keep_their_scale(ml100k_loo):
    assert sorted(ml100k_loo.parts["train"]["rating"].unique()) == [1, 2, 3, 4, 5]


def test_an_interaction_without_a_rating_is_not_a_low_rating():
    split = split_of(table(("u", "a", np.nan, 0), ("u", "b", 1, 1)), "ratio")
    assert pairs(split, *PARTS) == {("u", "a")}


@pytest.mark.parametrize("protocol", ["loo", "ratio", "ncf", "cold-users"])
def test_without_times_the_split_follows_the_seed_and_not_the_row_order(protocol):
    events = EVENTS.drop(columns="timestamp")
    split = split_of(events, protocol)
    assert split_fingerprint(split) == split_fingerprint(split_of(events.sample(frac=1, random_state=1), protocol))
    assert pairs(split, "test") != pairs(split_of(events, protocol, seed=1), "test")
    assert not split.info.ordered
    assert ("seeded random" in split.describe()) == (protocol != "ratio")


def test_a_repeat_raises_a_rating_only_before_the_next_held_out_row():
    events = table(
        *[("u", "a", 1, 0), ("u", "b", 1, 1), ("u", "a", 3, 2)],
        *[("u", "valid", 1, 3), ("u", "b", 4, 4), ("u", "valid", 2, 5)],
        *[("u", "test", 1, 6), ("u", "valid", 5, 7), ("u", "test", 4, 8)],
    )
    split = split_of(events)
    assert {part: rows["rating"].tolist() for part, rows in split.parts.items()} == {
        "train": [3, 1],
        "valid": [2],
        "test": [4],
    }
    assert split.info.summary.dropped == {"repeated pair": 5}


@pytest.mark.parametrize("protocol", ["loo", "time", "ratio"])
def test_repeats_work_with_written_dates(protocol):
    events = pd.concat([EVENTS, EVENTS.assign(timestamp=EVENTS["timestamp"] + 50, rating=5.0)])
    dated = events.assign(timestamp=pd.to_datetime(events["timestamp"], unit="s"))
    plain, written = (split_of(rows, protocol).parts["train"] for rows in (events, dated))
    assert written.drop(columns="timestamp").equals(plain.drop(columns="timestamp"))


def test_the_highest_rated_item_can_be_held_out():
    events = table(("u", "a", 5, 0), ("u", "b", 2, 1), ("u", "c", 4, 2), ("u", "d", np.nan, 3))
    split = split_of(events, hold_out="highest-rated")
    assert (pairs(split, "valid"), pairs(split, "test")) == ({("u", "c")}, {("u", "a")})
    assert not split.info.ordered


def test_a_given_test_set_is_kept_and_validation_is_carved_from_the_rest():
    rows = [("u", item, 5, time, "train") for time, item in enumerate("abc")] + [("u", i, 5, 9, "test") for i in "ade"]
    split = split_of(table(*rows, columns=[*COLUMNS, "part"]))
    assert pairs(split, "test") == {("u", "d"), ("u", "e")}
    assert pairs(split, "valid") == {("u", "c")}


@pytest.mark.parametrize("count", [5, 99])
def test_negatives_are_distinct_unseen_and_as_many_as_there_can_be(count):
    split = split_of(EVENTS, "ncf", negatives=count)
    touched = split.rows(*PARTS)[["user", "item"]]
    for negatives in split.negatives.values():
        assert not pd.concat([touched, negatives]).duplicated().any()
        assert set(negatives["user"].value_counts()) == {min(count, len(split.item_ids) - 10)}
        assert negatives["item"].nunique() > 40
    assert "sampled ranking" in split.describe()


def test_given_candidates_are_used_and_must_cover_every_test_user():
    candidates = pd.DataFrame({"user_id": EVENTS["user_id"].unique(), "item_id": "i0"})
    split = split_of(Data("test", EVENTS, candidates=candidates))
    assert set(split.item_ids.text(split.negatives["test"]["item"])) == {"i0"}
    with pytest.raises(UserError, match="1 test users have no candidates, such as 'u0'"):
        split_of(Data("test", EVENTS, candidates=candidates[1:]))


@pytest.mark.parametrize("known", [0, 3])
def test_cold_users_are_never_trained_on_and_show_only_their_known_items(known):
    split = split_of(EVENTS, "cold-users", known_items=known)
    train, valid, test = (set(split.parts[part]["user"]) for part in ("train", "valid", "test"))
    assert (len(train), len(valid), len(test), len(train | valid | test)) == (42, 6, 12, 60)
    for user in test:
        user_items = (
            EVENTS[EVENTS["user_id"] == split.user_ids.text([user])[0]].sort_values("timestamp")["item_id"].tolist()
        )
        stage = split.stage("test")
        assert split.item_ids.text(stage.history.take(np.array([user])).items) == user_items[-1 - known : -1]
        assert split.item_ids.text(stage.targets[user].indices) == user_items[-1:]


def test_cold_items_are_never_trained_on_and_rank_among_themselves():
    split = split_of(EVENTS, "cold-items")
    train, valid, test = (set(split.parts[part]["item"]) for part in ("train", "valid", "test"))
    assert (len(train), len(valid), len(test), len(train | valid | test)) == (38, 5, 5, 48)
    assert set(np.flatnonzero(split.stage("test").pool)) == test


def test_features_change_neither_the_split_nor_the_catalogue():
    frame = pd.DataFrame({"price": [1.0, np.nan, 3.0], "tags": ["x|y", None, "z"]}, index=["i1", "i2", "never sold"])
    items = FeatureTable(FeatureColumns(numeric=["price"], multi_valued={"tags": "|"}), frame)
    plain, described = split_of(EVENTS), split_of(Data("test", EVENTS, items=items))
    assert all(plain.parts[part].equals(described.parts[part]) for part in plain.parts)
    numbers = described.item_ids.numbers(["i1", "i2", "i3"])
    assert described.items.codes["tags"][numbers].tolist() == [[1, 2], [0, 0], [0, 0]]
    assert described.items.codes["price"][numbers].tolist() == [[1], [0], [0]]


@pytest.mark.parametrize("protocol", ["ncf", "cold-users", "ratio"])
def test_a_stored_split_opens_unchanged(protocol):
    odd = {"i0": "NA", "i1": "null", "i2": "[PAD]", "i3": "007", "i4": "7", "i5": "None"}
    split = split_of(EVENTS.replace({"item_id": odd}), protocol)
    path = Experiment.create(split).path
    assert split_fingerprint(Experiment(path).split) == split_fingerprint(split)
    train = pd.read_parquet(path / "split" / "train.parquet")
    assert train.columns.tolist() == COLUMNS
    assert train["item_id"].dtype == "str"
    assert set(odd.values()) <= set(train["item_id"])


def test_stored_features_open_unchanged(ml100k_loo):
    stored = Experiment(Experiment.create(ml100k_loo).path).split
    assert stored.items.titles == ml100k_loo.items.titles
    assert all(np.array_equal(stored.users.codes[name], codes) for name, codes in ml100k_loo.users.codes.items())


def test_too_little_data_names_the_empty_part():
    with pytest.raises(UserError, match="no 'valid' rows"):
        require_all_stages(split_of(table(("u", "a", 5, 0), ("u", "b", 5, 1))))


def test_a_protocol_file_sets_any_key(tmp_path):
    (tmp_path / "mine.yaml").write_text("split: random\ntopk: [5, 20]\n")
    protocol = load_protocol("mine.yaml", {"refit": "true"})
    assert (protocol.name, protocol.split, protocol.refit, protocol.lead_metric) == ("mine", "random", True, "ndcg@5")


@pytest.mark.parametrize(
    ("protocol", "settings", "message"),
    [
        ("lou", {}, "Did you mean 'loo'"),
        ("loo", {"protocol.negativs": 5}, "Did you mean 'negatives'"),
        ("loo", {"protocol.topk": "0"}, "protocol.topk"),
        ("loo", {"protocol.known_items": 5}, "cold-users"),
    ],
)
def test_a_wrong_protocol_is_named(protocol, settings, message):
    with pytest.raises(UserError, match=message):
        split_dataset("ml-100k", protocol, settings)


def test_under_a_cut_in_time_no_later_rating_reaches_train():
    others = [("v", f"i{time}", 3, time) for time in range(1, 19)]
    split = split_of(
        table(("u", "a", 1, 0), ("u", "a", 5, 16.5), ("u", "b", 3, 16.7), *others), "time", valid_fraction=0.2
    )
    assert split.parts["valid"]["timestamp"].min() < 16.5
    assert split.parts["train"].query("timestamp == 0")["rating"].tolist() == [1]


@pytest.mark.parametrize("scope", ["dataset", "protocol"])
def test_items_rated_too_low_for_the_split_stay_hidden(scope):
    split = split_dataset(EVENTS, "loo", {f"{scope}.min_rating": 4})
    snapshot, low = DataSnapshot.of(split), EVENTS[EVENTS["rating"] < 4].iloc[0]
    assert low["item_id"] in split.item_ids.text(snapshot.hidden(query_of(split, low["user_id"])).indices)


def test_held_out_pairs_that_train_also_has_are_counted_or_refused():
    def given(**items):
        rows = [("u", item, 5, 0, part) for part, names in items.items() for item in names]
        return split_of(table(*rows, columns=[*COLUMNS, "part"]))

    dropped = given(train="aabc", valid="cd", test="ade").info.summary.dropped
    assert dropped == {"repeated pair": 1, "held-out pair that an earlier file of the split also has": 3}
    with pytest.raises(UserError, match="Every pair of the dataset's valid file"):
        given(train="abc", valid="c", test="d")


def test_given_candidates_decide_how_many_negatives_validation_has():
    candidates = pd.DataFrame({"user_id": EVENTS["user_id"].unique(), "item_id": "i0"})
    split = split_of(Data("test", EVENTS, candidates=candidates), "ncf")
    assert set(split.negatives["valid"]["user"].value_counts()) == {1}
    with pytest.raises(UserError, match="Remove 'candidates'"):
        split_of(Data("test", EVENTS, candidates=candidates), "cold-items")


def test_a_fraction_under_leave_one_out_is_refused():
    with pytest.raises(UserError, match="not a fraction"):
        load_protocol("loo", {"test_fraction": 0.5})
