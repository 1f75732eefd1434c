"""Returns, dislikes, raised ratings and target events: what each stage, and the bundle, may know."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import recsys_plugins as rp
from recsys_plugins import Experiment, UserError
from recsys_plugins.automatic.protocol import graded_events
from recsys_plugins.data.loading import load_data
from recsys_plugins.data.split import PARTS
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.watching import WatchedBundle
from recsys_plugins.store.split_files import split_fingerprint
from recsys_plugins.workflows.jobs import split_dataset
from tests.helpers import pairs, purchases, query_of, recsys, split_of

WEIGHTS = {"view": 1, "purchase": 3}
CUTS = {"valid_from": 10, "test_from": 20}
# These rows keep every part of a split by time filled.
FILLER = [("z", f"z{time}", "purchase", 1, time) for time in (0, 12, 22)]


def log(rows, **settings):
    """Rows of user, item, event, quantity and time, as a dataset in which every unit costs 2."""
    table = pd.DataFrame(rows, columns=["user", "item", "event", "quantity", "timestamp"]).assign(price=2)
    return load_data(table, {"check_plausibility": False, **settings})


def one_user(*events):
    """The log of the user u, from texts such as "view a", at the times 1, 2, 3 and so on."""
    rows = [(*text.split()[::-1], time) for time, text in enumerate(events, start=1)]
    rows = [("u", i, "purchase", -1, t) if kind == "return" else ("u", i, kind, 1, t) for i, kind, t in rows]
    return log(rows)


def named(split, rows, *columns):
    ids = split.user_ids.text(rows["user"]), split.item_ids.text(rows["item"])
    return sorted(zip(*ids, *(rows[name] for name in columns), strict=True))


def marked(split, matrix):
    return set(named(split, dict(zip(("user", "item"), matrix.nonzero(), strict=True))))


def replay(rows, until):
    """Go through the rows before a time, and return the events that still stand and the pairs that were disliked."""
    standing, disliked = [], set()
    for user, item, kind, quantity, time in sorted(rows, key=lambda row: row[-1]):
        if time >= until or kind == "impression":
            continue
        if kind == "dislike":
            standing = [event for event in standing if event[:2] != (user, item)]
            disliked.add((user, item))
        elif quantity > 0:
            standing.append((user, item, WEIGHTS[kind], time))
        elif bought := [event for event in standing if event[:3] == (user, item, 3)]:
            standing.remove(bought[-1])
    return standing, disliked


KINDS = [("view", 1), ("purchase", 1), ("purchase", 1), ("purchase", -1), ("dislike", 1), ("impression", 1)]
any_log = st.lists(
    st.tuples(st.sampled_from("uv"), st.sampled_from("ab"), st.sampled_from(KINDS), st.integers(1, 29)),
    min_size=6,
    max_size=20,
    unique_by=lambda row: row[-1],
).map(lambda rows: [(user, item, *kind, time) for user, item, kind, time in rows] + FILLER)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("target_events", [[], ["purchase"]])
@settings(max_examples=20, derandomize=True, deadline=None)
@given(any_log)
def test_each_stage_sees_what_a_replay_up_to_its_cut_leaves(repeats, target_events, rows):
    split = split_of(log(rows), "time", repeats=repeats, target_events=target_events, **CUTS)
    assert split.info.summary.rows_read == len(rows) and min(split.info.summary.dropped.values(), default=1) > 0
    catalogue, had = set(split.item_ids.index), set()
    for parts, start, end in [(["train"], 0, 10), (["train", "valid"], 10, 20), (PARTS, 20, 30)]:
        standing, disliked = replay(rows, end)
        known, by_pair = standing, pd.DataFrame(standing).groupby([0, 1], as_index=False)
        if not (repeats or target_events):
            known = by_pair.agg({2: "max", 3: "min"}).itertuples(index=False, name=None)
        assert named(split, split.rows(*parts), "rating", "timestamp") == sorted(known)
        assert split.histories(*parts).items.tolist() == split.rows(*parts)["item"].tolist()
        graded = [event for event in standing if event[2] == 3 or not target_events]
        if start:
            lines = [event[:2] for event in graded if event[3] >= start]
            assert pairs(split, parts[-1]) == set(lines) - had
            assert named(split, split.line_values[parts[-1]], "value") == sorted((*line, 2) for line in lines)
        had = set() if repeats else {event[:2] for event in graded}
        if end < 30:
            hidden = split.stage("valid" if end == 10 else "test").seen
        else:
            snapshot = DataSnapshot.of(split)
            sets = snapshot.hidden(snapshot.query(np.arange(split.user_ids.size)))
            hidden = np.zeros((split.user_ids.size, split.item_ids.size))
            hidden[np.repeat(np.arange(len(hidden)), np.diff(sets.indptr)), sets.indices] = 1
        assert marked(split, hidden) == had | {pair for pair in disliked if pair[1] in catalogue}


@pytest.mark.parametrize("protocol", ["loo", "time", "ratings", "cold-users"])
def test_such_a_split_ignores_the_order_of_rows_and_opens_unchanged(protocol):
    rng, shop = np.random.default_rng(0), purchases(users=12, items=6, baskets=4)
    shop["event"] = rng.choice(["view", "purchase", "dislike"], len(shop), p=[0.45, 0.5, 0.05])
    shop = shop.assign(quantity=rng.choice([1, 2, 3, -1, -2], len(shop)), price=rng.integers(1, 9, len(shop)))
    keys = {"dataset.check_plausibility": False, "protocol.negatives": 2}
    keys["protocol.target_events"] = "purchase" if protocol == "loo" else []
    split, shuffled = (split_dataset(rows, protocol, keys) for rows in (shop, shop.sample(frac=1, random_state=0)))
    assert split_fingerprint(split) == split_fingerprint(shuffled)
    assert split_fingerprint(split) == split_fingerprint(Experiment(Experiment.create(split).path).split)
    for name, negatives in split.negatives.items():
        assert not set(named(split, negatives)) & (marked(split, split.stage(name).seen) | pairs(split, name))


def test_a_return_takes_back_the_purchase_of_its_quantity_and_a_partial_one_lowers_the_value():
    lines = [("a", 5, 1), ("a", 2, 2), ("a", -5, 3), ("b", 4, 21), ("b", -1, 22), ("b", 1, 23), ("never", -1, 24)]
    rows = [("u", item, "purchase", quantity, time) for item, quantity, time in lines]
    split = split_of(log(rows + FILLER), "time", repeats=True, **CUTS)
    assert named(split, split.parts["train"], "timestamp") == [("u", "a", 2), ("z", "z0", 0)]
    assert named(split, split.line_values["test"], "value") == [("u", "b", 2), ("u", "b", 6), ("z", "z22", 2)]
    assert split.info.summary.dropped == {"return (negative quantity)": 3, "undone by a later return or dislike": 1}


def test_under_leave_one_out_a_return_counts_from_the_users_next_cut():
    events = ["purchase a", "purchase b", "purchase c", "return a", "purchase d", "return b", "purchase e", "return c"]
    split = split_of(one_user(*events))
    known = [{item for _, item in pairs(split, *parts)} for parts in (["train"], ["train", "valid"], PARTS)]
    assert known == [set("bc"), set("cd"), set("de")]


def test_under_next_click_a_return_reaches_the_session_of_its_purchase_but_no_held_out_click():
    visits = {1: ["purchase a", "purchase b"], 4: ["purchase a", "view c"], 7: ["view a", "return a"]}
    visits |= {12: ["view d", "view e", "dislike d", "return b"], 22: ["view f", "view g"]}
    rows = [(*text.split(), start + step) for start, texts in visits.items() for step, text in enumerate(texts)]
    rows = [("u", i, "purchase", -1, t) if kind == "return" else ("u", i, kind, 1, t) for kind, i, t in rows]
    split = split_of(log(rows, session_gap=2), "next-click", **CUTS)
    known = ["".join(i for _, i in named(split, split.rows(*p))) for p in (["train"], ["valid"], ["train", "valid"])]
    assert known == ["abca", "de", "acae"]
    assert split.item_ids.text(split.stage("valid").history.items) == ["d"]
    assert split.info.summary.rows_read == len(rows)


@pytest.mark.parametrize(("ties", "left"), [("seeded", ""), ("file", "a")])
def test_without_times_only_the_files_order_can_put_a_return_before_a_purchase(ties, left):
    table = pd.DataFrame({"household_id": "u", "item": list("aabb"), "Qty": [-1, 1, 1, -1]})
    assert pairs(split_dataset(table, "loo", {"protocol.ties": ties}), *PARTS) == {("u", item) for item in left}


def test_a_single_purchase_is_graded_from_the_views_before_it():
    split = split_of(one_user("view a", "view b", "purchase a", "view c"), target_events="purchase")
    stage = split.stage("test")
    assert pairs(split, "test") == {("u", "a")} and not stage.seen.nnz
    assert split.item_ids.text(stage.history.items) == ["a", "b"] and len(split.rows(*PARTS)) == 4

    events = ["view a", "purchase a", "view b", "purchase a", "purchase b", "view c"]
    split = split_of(one_user(*events), target_events="transaction")
    assert (pairs(split, "valid"), pairs(split, "test")) == ({("u", "a")}, {("u", "b")})
    assert split.item_ids.text(split.stage("test").history.items) == list("aaba")


@pytest.mark.parametrize(
    ("data", "protocol", "kinds", "message"),
    [
        (purchases(), "time", "purchase", "dataset.columns.event"),
        (None, "time", "purchse", "Did you mean 'purchase'"),
        (None, "ratio", "purchase", "target_events needs a split that follows time"),
    ],
)
def test_target_events_that_cannot_work_are_refused(data, protocol, kinds, message):
    with pytest.raises(UserError, match=message):
        split_of(one_user("view a", "purchase a") if data is None else data, protocol, target_events=kinds)


def test_auto_says_which_events_it_grades():
    data = one_user("view a", "transaction a", "view b")
    assert "--set protocol.target_events=transaction" in graded_events(split_of(data))
    assert "Only purchase events are graded" in graded_events(split_of(data, target_events="purchase"))
    assert not graded_events(split_of(one_user("view a", "like b")))


@pytest.fixture(scope="module")
def funnel():
    """Each user views four neighbouring items, and then buys the first."""
    steps = [(0, "view"), (1, "view"), (2, "view"), (3, "view"), (0, "purchase")]
    rows = [(f"u{n}", f"P{(n + step) % 12}", kind) for n in range(36) for step, kind in steps]
    return pd.DataFrame([*rows, ("u0", "P4", "dislike")], columns=["user", "item", "event"]).assign(ts=range(181))


def test_a_stored_user_equals_a_visitor_with_the_same_events(funnel):
    model, own = rp.fit("CosineCF", funnel), funnel[funnel["user"] == "u0"]
    events = [{"item_id": row.item, "event": row.event} for row in own.itertuples()]
    assert query_of(model.split, "u0").history.ratings.tolist() == [3, 1, 1, 1]
    assert model.recommend("u0").items == model.recommend(history=events).items
    assert "P4" not in [item["item_id"] for item in model.recommend("u0").items]


def test_a_viewed_item_is_listed_and_a_bought_or_disliked_one_is_not(funnel):
    rp.export(rp.fit("BuyAgain", funnel, settings={"protocol.target_events": "purchase"}), "bundle")
    pipeline = Bundle("bundle").pipeline

    def listed(user=None, **kinds):
        history = [{"item_id": item, "event": kind} for item, kind in kinds.items()]
        return [item["item_id"] for item in pipeline.recommend(user, history, k=12).items]

    assert set(listed("u0")[:3]) == {"P1", "P2", "P3"} and not {"P0", "P4"} & set(listed("u0"))
    assert listed(P7="view")[0] == "P7" and listed("u0", P7="impression") == listed("u0")
    assert all("P1" not in listed("u0", P1=kind) for kind in ("purchase", "Transaction", "dislike", None))
    with pytest.raises(UserError, match=r"Unknown kind of event 'veiw'\. Did you mean 'view'"):
        listed(P7="veiw")
    client = TestClient(create_app(WatchedBundle(Path("bundle"))))
    viewed, unknown = ({"history": [{"item_id": "P7", "event": kind}]} for kind in ("view", "veiw"))
    assert client.post("/recommend", json=viewed).json()["items"][0]["item_id"] == "P7"
    assert client.post("/recommend", json=unknown).status_code == 422
    answer = recsys("recommend", "./bundle", "--history", "P7,P8", "--events", "view,purchase", "--explain", "--json")
    first, *others = answer.json["items"]
    assert first["item_id"] == "P7" and "Bought" not in first["explanation"]["text"]
    assert "P8" not in [item["item_id"] for item in others]


def test_a_user_without_a_standing_row_gets_popular_items_but_not_the_disliked_one(funnel):
    hater = pd.DataFrame({"user": ["hater"], "item": "P1", "event": "dislike", "ts": 181})
    rp.export(rp.fit("TwoTower", pd.concat([funnel, hater]), epochs=1), "bundle")
    answer = Bundle("bundle").pipeline.recommend("hater", candidates=["P1", "P2"])
    assert answer.source == "popularity" and [item["item_id"] for item in answer.items] == ["P2"]


@pytest.mark.parametrize(("real", "placeholder"), [("{}", "0"), ("{}.0", "0.0"), ("C{}", "(not set)"), ("C{}", "C0")])
def test_a_placeholder_is_named_with_a_setting_that_drops_it(real, placeholder):
    users = [real.format(n % 30 + 1) for n in range(90)] + [placeholder] * 40
    pd.DataFrame({"Customer ID": users, "item": np.arange(130) % 17}).to_csv("orders.csv", index=False)
    warning = next(
        line for line in recsys("data", "--dataset", "orders.csv").stderr.splitlines() if "placeholder" in line
    )
    assert "31%" in warning
    without = recsys("data", "--dataset", "orders.csv", "--json", *shlex.split(warning.partition("those rows:")[2]))
    assert without.json["users"] == 30 and "placeholder" not in without.stderr


def test_order_lines_give_titles_only_from_a_column_that_describes_the_item():
    lines = pd.DataFrame({"user": list("uuvvw"), "sku": list("ababa"), "name": ["Ann", "Ann", "Vic", "Vic", "Wim"]})
    assert load_data(lines, {}).items.frame.empty
    described = load_data(lines.assign(Description=["Axe", "Bag", "Axe", "Bag", None]), {})
    assert described.items.frame["Description"].to_dict() == {"a": "Axe", "b": "Bag"}


def test_stars_in_a_column_called_label_are_ratings():
    table = pd.DataFrame({"user": "u", "item": list("abc"), "label": [1, 3, 5]})
    assert load_data(table, {}).events["rating"].tolist() == [1, 3, 5]


def test_an_unreadable_quantity_stops_the_run_only_if_it_hides_returns():
    table = pd.DataFrame({"user": "u", "item": ["a", "b"], "quantity": ["2 kg", "1 kg"], "price": ["$1", "$2"]})
    assert list(load_data(table, {}).events) == ["user_id", "item_id"]
    with pytest.raises(UserError, match=r"dataset\.columns\.quantity=none"):
        load_data(table.assign(quantity=["2 kg", "-1 kg"]), {})
