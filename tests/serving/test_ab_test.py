"""`recsys ab-test`, on a server's log, on a log whose figures are known, and on simulated users."""

import gc
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from scipy import stats

from recsys_plugins.ab_testing import statistics
from recsys_plugins.ab_testing.analysis import compare_arms
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.list_log import ListLog
from recsys_plugins.serving.traffic import TrafficSplit
from recsys_plugins.serving.watching import WatchedBundle
from tests.helpers import recsys
from tests.retrieval.shop import ids

EVEN = "a=0.5,b=0.5"


def write_log(*lists):
    """Each list is (user, bundle, hour of 1 March, items), and optionally its split."""
    Path("log").mkdir(exist_ok=True)
    with Path("log/lists.jsonl").open("a") as file:
        for user, bundle, hour, items, *split in lists:
            line = {"time": f"2024-03-01T{hour:02}:00:00Z", "user_id": user, "bundle": bundle, "items": list(items)}
            line |= {"split": split[0] if split else EVEN, "similar_to": None}
            print(json.dumps(line | dict.fromkeys(["request_id", "exported", "source"], "")), file=file)


def ab_test(*options):
    return recsys("ab-test", "--log", "log", "--dataset", "later.csv", *options)


def means(result):
    return {arm["name"]: [arm["users"], *(e["mean"] for e in arm["measures"].values())] for arm in result["arms"]}


def test_a_planted_gain_is_found_in_a_servers_log(bundle_of):
    bundles = [WatchedBundle(bundle_of(model), name=model) for model in ("Pop", "ALS")]
    app = create_app(*bundles, split=TrafficSplit.parse("Pop=0.5,ALS=0.5"), log=ListLog(Path("log")))
    requests = [{"user_id": f"visitor-{number}", "history": ["i1"]} for number in range(250)]
    replies = TestClient(app).post("/recommend/batch", json={"requests": requests}).json()["results"]
    rng, later = np.random.default_rng(0), int(pd.Timestamp.now("UTC").timestamp()) + 60
    users = pd.DataFrame({"user_id": [r["user_id"] for r in requests], "arm": [r["bundle"] for r in replies]})
    users["item_id"] = [ids(reply)[3] for reply in replies]
    users["buys"] = rng.random(len(users)) < users["arm"].map({"Pop": 0.2, "ALS": 0.5})
    users.loc[users["buys"], ["user_id", "item_id"]].assign(timestamp=later, price=4).to_csv("later.csv", index=False)

    result = ab_test("--json").json
    expected = {
        arm: [len(buys), buys.mean(), buys.mean(), 4 * buys.mean()] for arm, buys in users.groupby("arm")["buys"]
    }
    assert means(result) == {arm: pytest.approx(figures) for arm, figures in expected.items()}
    assert result["verdict"].count("ALS is better than Pop") == 3 and not result["warnings"]
    printed = ab_test().stdout
    assert result["verdict"] in printed and "ALS minus Pop: +" in printed and "Revenue per user" in printed


ORDERS = """user_id,item_id,time,event,quantity,price
ann,x,2024-03-01 09:00,purchase,1,100
ann,z,2024-03-01 11:00,purchase,3,10
ann,z,2024-03-01 15:00,purchase,-1,10
bob,x,2024-03-01 11:00,view,1,100
cat,y,2024-03-01 11:00,purchase,1,7
dan,x,2024-03-01 11:00,purchase,1,100
dan,x,2024-03-01 12:00,purchase,-1,100
eve,y,2024-03-01 11:00,purchase,2,7
zoe,x,2024-03-01 11:00,purchase,1,100
"""


@pytest.fixture
def orders():
    """Ann bought x before it was listed, and Cat bought y between her lists, of which only the second held it."""
    Path("later.csv").write_text(ORDERS)
    write_log(("ann", "a", 10, "xy"), ("bob", "a", 10, "x"), ("cat", "a", 10, "x"), ("cat", "a", 12, "y"))
    write_log(("dan", "b", 10, "x"), ("eve", "b", 10, "xy", "b=0.5,a=0.5"), ("fay", "b", 10, ""))


def test_only_what_followed_a_list_counts_and_returns_are_taken_off(orders):
    assert means(ab_test("--json").json) == {
        "a": pytest.approx([3, 1 / 3, 3 / 3, 27 / 3]),
        "b": pytest.approx([3, 1 / 3, 1 / 3, 14 / 3]),
    }
    purchases = ab_test("--json", "--set", "protocol.target_events=purchase").json
    assert means(purchases)["a"] == pytest.approx([3, 0, 2 / 3, 27 / 3])
    assert purchases["verdict"].startswith("No arm differs clearly from a")


def test_lists_outside_the_latest_test_and_damaged_lines_are_counted_and_left_out(orders):
    before = means(ab_test("--json").json)
    write_log(("zoe", "b", 8, "x", "a=0.9,b=0.1"), ("zoe", "b", 9, "x", None), ("zoe", "b", 20, "x", "a=0,b=1"))
    write_log((None, "a", 9, "x", None))
    whole = Path("log/lists.jsonl").read_text().splitlines()[0]
    Path("log/other.jsonl").write_text(f"{whole.replace('03-01', '03-09').replace('ann', 'gus')}\n{whole[:40]}")
    result = ab_test("--json").json
    assert means(result) == before
    for counted in ("latest --split: 3.", "without a user_id: 1.", "damaged: 1.", "after the last event: 1."):
        assert counted in " ".join(result["notes"])


def test_without_a_split_bundles_are_described_but_not_compared():
    Path("later.csv").write_text(ORDERS)
    write_log(*((user, row, 10, items, None) for user in ("cat", "eve") for row, items in (("a", "x"), ("b", "y"))))
    result = ab_test("--json").json
    assert means(result) == {"a": [2, 0, 1, 10.5], "b": [2, 1, 1, 10.5]} and "not compared" in result["verdict"]
    assert result["arms"][1]["measures"]["chose_listed"]["difference"] is None


@pytest.mark.parametrize("in_b", [0, 1, 20])
def test_sizes_that_do_not_match_the_split_get_a_warning_and_no_verdict(in_b):
    Path("later.csv").write_text(ORDERS)
    write_log(("ann", "a", 10, "z"), *((f"u{n}", "b" if n < in_b else "a", 10, "x") for n in range(99)))
    outcome = ab_test()
    assert f"b has {in_b:.1f}% instead of 50.0%" in outcome.stderr and "There is no verdict" in outcome.stdout


@pytest.mark.parametrize(
    ("later", "options", "message"),
    [
        (ORDERS.replace("2024-03-01", "2023-03-01"), [], "before the first list"),
        (ORDERS.replace("2024-03-01", "2024-02-29"), [], "before the first list"),
        ("user_id,item_id\nann,x\n", [], "has no dates"),
        ("user_id,item_id,time\nann,x,7\n", [], "has no dates"),
        ("user_id,item_id,time\n17,x,2024-03-02\n", [], "None of the log's users"),
        (ORDERS, ["--set", "protocol.repeats=true"], "has no meaning"),
        (ORDERS, ["--set", "protocol.target_events=purchse"], "Did you mean 'purchase'?"),
    ],
)
def test_data_that_cannot_measure_the_lists_is_refused(orders, later, options, message):
    Path("later.csv").write_text(later)
    outcome = ab_test(*options)
    assert outcome.code == 1 and message in outcome.stderr


def test_a_log_without_lists_or_users_is_refused():
    Path("later.csv").write_text(ORDERS)
    assert "holds no log" in ab_test().stderr
    write_log((None, "a", 9, "x", None))
    assert "no list that names a user" in ab_test().stderr
    Path("log/lists.jsonl").write_text("user,item\n")
    assert "no line that can be read (1 are damaged)" in ab_test().stderr


def test_intervals_agree_with_scipy():
    rng = np.random.default_rng(0)
    chose, first, second = rng.random(80) < 0.1, rng.exponential(1, 400), rng.exponential(1.1, 400)
    wilson = stats.binomtest(chose.sum(), 80).proportion_ci(method="wilson")
    assert statistics.mean_interval(chose) == pytest.approx(tuple(wilson))
    assert statistics.mean_interval(first) == pytest.approx(tuple(stats.ttest_1samp(first, 0).confidence_interval()))
    ours, theirs = statistics.unpaired_difference(second, first), stats.ttest_ind(second, first)
    assert ours.ci == pytest.approx(tuple(theirs.confidence_interval()), abs=0.001)
    assert ours.p_value == pytest.approx(theirs.pvalue, abs=0.005)


def simulate(split, users, buying, gain, tests):
    """Return how often a test finds a difference, how often it warns, and how often its interval holds the true gain.

    Users are assigned by the server's hash. Few buy, some buy a lot, and `gain` multiplies the buyers of arm b.
    """
    gc.freeze()  # statsmodels collects garbage for every test, which is slow if a fixture has just imported torch.
    split, rng, outcomes = TrafficSplit.parse(split), np.random.default_rng(0), []
    arms = np.array([split.arm_of(str(user)) for user in range(20 * users)])
    for _ in range(tests):
        bundle = rng.choice(arms, users)
        events = (rng.random(users) < buying * np.where(bundle == "b", gain, 1)) * rng.geometric(0.4, users)
        measures = {"chose_listed": rng.binomial(events, 0.4) > 0, "events": events.astype(float)}
        measures["revenue"] = events * rng.lognormal(3, 1, users)
        result = compare_arms(pd.DataFrame({"bundle": bundle, **measures}), split, [])
        low, high = result.arms[1].measures["events"].difference.ci
        found = "is better" in result.verdict or (gain == 1 and "is worse" in result.verdict)
        outcomes.append((found, bool(result.warnings), low <= buying * (gain - 1) / 0.4 <= high))
    return np.mean(outcomes, axis=0)


def test_equal_arms_differ_about_one_time_in_twenty():
    differ, warned, covered = simulate(EVEN, users=2000, buying=0.2, gain=1, tests=500)
    assert 0.025 <= differ <= 0.07 and warned <= 0.01 and 0.93 <= covered <= 0.97


def test_a_small_arm_with_few_buyers_does_not_differ_more_often():
    differ, warned, covered = simulate("a=0.9,b=0.1", users=1000, buying=0.03, gain=1, tests=200)
    assert differ <= 0.07 and warned <= 0.01 and covered >= 0.93


def test_a_planted_gain_is_found_and_lies_in_the_interval():
    found, _, covered = simulate(EVEN, users=4000, buying=0.2, gain=1.4, tests=60)
    assert found >= 0.9 and covered >= 0.88
