import shlex
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recsys_plugins import Experiment, backtest, run
from recsys_plugins.backtesting.periods import period_settings
from recsys_plugins.backtesting.results import saved_backtests
from recsys_plugins.backtesting.verdict import PooledOutcomes, verdict_over_periods
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.report.document import write_report
from recsys_plugins.report.reproduction import repeating_commands
from recsys_plugins.store.records import RunOutput
from tests.helpers import purchases, recsys, split_of
from tests.workflows.made_up import TOY, add_run, diary_lines

LEAD = "ndcg@10"
REPEATS = {"protocol.repeats": True}


def shop():
    purchases(users=60).to_csv("shop.csv", index=False)
    return "shop.csv"


def test_each_period_is_an_ordinary_experiment_and_the_report_shows_them_all():
    arguments = ["Pop", "BuyAgain", "--hybrid", "shares", "--dataset", shop(), "--set", "protocol.repeats=true"]
    content = recsys("backtest", *arguments, "--periods", 2, "--json").json
    periods = [(period["from"], period["until"]) for period in content["periods"]]
    assert periods[0][1] == periods[1][0] and periods[1][1] == "2024-03-01"
    tests = {(result["model"], result["period"]): result["test"][LEAD] for result in content["results"]}
    assert len(tests) == 6

    first = content["periods"][0]
    cuts = {"valid_from": first["valid_from"], "test_from": first["from"], "test_until": first["until"]}
    settings = REPEATS | {f"protocol.{key}": cut for key, cut in cuts.items()}
    (by_hand,) = run("BuyAgain", "shop.csv", "time", settings, out="by hand").runs
    assert by_hand.record.test[LEAD] == tests["BuyAgain", 0]
    assert by_hand.experiment.path.name == Path(first["experiment"]).name
    for row in content["models"]:
        figures = [tests[row["model"], period] for period in (0, 1)]
        assert (row["mean"], row["worst"]) == pytest.approx((fmean(figures), min(figures)))
        if row["difference"]:
            assert row["difference"]["mean"] == pytest.approx(row["mean"] - content["verdict"]["test"])
    assert content["verdict"].keys() == recsys("compare", "--json").json["verdict"].keys()
    assert content["verdict"]["winner"] == "BuyAgain" and "Pop" in content["verdict"]["worse"]

    files = sorted(Path("saved").rglob("*"))
    assert content["verdict"]["text"] in recsys("backtest", *arguments, "--periods", 2).stdout
    assert sorted(Path("saved").rglob("*")) == files, "neither a model nor the hybrid is run again"
    write_report(Experiment.latest(), "report.html", item_map=False)
    page = Path("report.html").read_text()
    assert "Test NDCG@10 in each period" in page and f"{tests['BuyAgain', 0]:.4f}" in page

    repeating = shlex.split(repeating_commands(Experiment(first["experiment"]))[0])
    assert recsys(*repeating[1:], "--json").json == content


def test_no_period_sees_a_later_row():
    events = purchases(users=60).assign(price=1.0, shade="red")
    later = events["timestamp"] >= "2024-02-20"
    changed = pd.concat(
        [
            events[~later],
            *[events[later].assign(item_id=events["item_id"].shift(n), shade="blue") for n in (3, 7, 11, 19, 23)],
        ]
    ).dropna()
    settings = {
        "protocol.test_from": "2024-02-20",
        "dataset.min_user_interactions": 9,
        "dataset.items.categorical": ["shade"],
    }
    splits = []
    for rows in (events, changed):
        periods = backtest("Pop", rows, 2, settings=settings | REPEATS).periods
        assert (periods[0].valid_from, periods[0].start, periods[0].until) == ("2024-01-31", "2024-02-10", "2024-02-20")
        splits.append(Experiment(periods[0].experiment).split)
    assert 0 < len(splits[0].user_ids) < 60 and splits[0].user_ids.index.equals(splits[1].user_ids.index)
    assert splits[0].rows("train", "valid", "test").equals(splits[1].rows("train", "valid", "test"))
    assert set(splits[1].items.frame["shade"]) == {"red"}
    assert splits[1].info.summary.rows_read == len(changed)


def test_a_backtest_resumes_and_a_failed_model_costs_no_other():
    settings = REPEATS | {"Toy.diary": "diary", "Toy.interrupt_at": 3}
    with pytest.raises(KeyboardInterrupt):
        backtest([TOY, "Pop"], shop(), 2, settings=settings)
    resumed = backtest([TOY, "Pop"], shop(), 2, settings=settings)
    assert len(diary_lines()) == 2 * 2 + 1, "a fit and a refit in each period, and the interrupted one"
    last = Experiment(resumed.periods[-1].experiment)
    assert saved_backtests(last.path) == [resumed]

    backtest(TOY, shop(), 2, settings=REPEATS | {"Toy.noise": 50})
    again = backtest([TOY, "Pop"], shop(), 2, settings=settings)
    assert again.figures("Toy") == resumed.figures("Toy") and last.run("Toy").record.settings["noise"] == 3

    outcome = recsys(
        "backtest", TOY, "Pop", "MixedHybrid", "--dataset", shop(), "--periods", 2, "--set", "Toy.mood=fails"
    )
    assert outcome.code == 1 and "out of sorts" in outcome.stdout and "Ship Pop" in outcome.stdout


def test_equal_models_differ_one_time_in_twenty_although_users_recur():
    rng, pooled, naive = np.random.default_rng(0), [], []
    for _ in range(600):
        suits = {name: rng.uniform(0, 0.8, 150) for name in "ab"}  # Each model suits some users in every period.
        users = [rng.choice(150, size, replace=False) for size in (60, 120, 90, 140)]
        values = [{name: suits[name][u] + rng.uniform(0, 0.2, len(u)) for name in suits} for u in users]
        outcomes = PooledOutcomes.of(LEAD, values, users)
        gap = outcomes.difference("a", "b")
        assert gap.mean == pytest.approx(fmean((period["a"] - period["b"]).mean() for period in values))
        pooled.append(gap.significant)
        naive.append(stats.ttest_rel(*outcomes.values.values()).pvalue < 0.05)
    assert 0.03 < fmean(pooled) < 0.07 and fmean(naive) > 0.2


def made_up_periods(skills):
    """`skills` has each model's skill on validation and on test, in each of two periods."""
    events, periods = purchases(users=150), {}
    for number, cuts in enumerate(period_settings(Data("shop", events), load_protocol("time", {}), 2)):
        cuts = {key.removeprefix("protocol."): cut for key, cut in cuts.items()}
        experiment, runs = Experiment.create(split_of(events, "time", depth=10, **cuts)), {}
        for seed, (name, by_period) in enumerate(skills.items()):
            runs[name] = made = add_run(experiment, name, by_period[number][0], seed, by_period[number][1])
            if name == "Mix":
                record = made.record.model_copy(update={"kind": "hybrid", "cross_fitted": {}})
                runs[name] = experiment.save(RunOutput(record, made.lists("valid"), made.lists("test")))
        periods[cuts["test_from"]] = runs
    return periods


@pytest.mark.parametrize(
    ("skills", "winner", "words"),
    [
        ({"A": [(2, 1), (2, 1)], "B": [(1, 2), (1, 2)]}, "A", "did clearly better: B. That is over all periods"),
        ({"A": [(3, 5), (3, 1)], "B": [(1, 0), (1, 2)]}, "A", "others did clearly better: B from 2024-02-2"),
        ({"A": [(1, 2), (1, 2)], "Mix": [(3, 1), (3, 1)]}, "A", "its lead does not hold"),
        ({"A": [(1, 1), (1, 1)], "Mix": [(3, 3), (3, 3)]}, "Mix", "is clear there"),
    ],
)
def test_validation_chooses_and_the_periods_check_it(skills, winner, words):
    verdict, _, _ = verdict_over_periods(made_up_periods(skills))
    assert verdict.winner == winner and words in str(verdict)


@pytest.mark.parametrize(
    ("times", "last"),
    [
        (pd.date_range("2024-01-01", periods=100), ("2024-03-31", "2024-04-10")),
        (pd.date_range("2024-01-01", periods=100).strftime("%Y%m%d").astype(int), ("2024-03-31", "2024-04-10")),
        (pd.date_range("2024-01-01", periods=100).as_unit("ms").astype(int), ("2024-03-31", "2024-04-10")),
        (pd.date_range("2024-01-01", periods=1200, freq="min"), ("2024-01-01T18:00:00", "2024-01-01T20:00:00")),
        (np.arange(1000), (900, 1000)),
    ],
)
def test_the_last_period_holds_a_tenth_of_the_rows_and_the_others_lead_up_to_it(times, last):
    data = Data("times", pd.DataFrame({"timestamp": times}))
    cuts = [tuple(period.values()) for period in period_settings(data, load_protocol("time", {}), 3)]
    assert cuts[-1][1:] == last and [cut[1:] for cut in cuts[:-1]] == [cut[:2] for cut in cuts[1:]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--periods", 0], "--periods must be"),
        (["--periods", 90], "Ask for fewer --periods"),
        (["--protocol", "loo"], "needs a split by time"),
        (["--set", "dataset.columns.time=none"], "needs times"),
        (["--set", "protocol.valid_from=2024-02-01"], "Remove protocol.valid_from"),
        (["--hybrid", "boosted"], "two or more"),
    ],
)
def test_mistakes_are_named_before_any_work(arguments, message):
    outcome = recsys("backtest", "Pop", "--dataset", shop(), *arguments)
    assert outcome.code == 1 and message in outcome.stderr and not Path("saved").exists()
