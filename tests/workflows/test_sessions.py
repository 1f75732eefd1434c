"""The protocol next-click, from the file to the bundle."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.api import OLS
from streamlit.testing.v1 import AppTest

import recsys_plugins as rp
from recsys_plugins.automatic.protocol import choose_protocol
from recsys_plugins.data.clicks import LONGEST_HISTORY
from recsys_plugins.data.loading import load_data
from recsys_plugins.data.profile import profile
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.statistics import bootstrap_interval, paired_difference
from recsys_plugins.hybrid.stages import stage_context
from recsys_plugins.hybrid.validation import MixEvaluator
from recsys_plugins.report.document import write_report
from recsys_plugins.workflows.jobs import prepare_experiment
from tests.helpers import recsys, split_of

ITEMS = 60


def clickstream(sessions=300, follows=0.7, seed=0):
    """An hour lies between two sessions. The share `follows` of the clicks is on the item after the last one."""
    rng, rows = np.random.default_rng(seed), []
    for session in range(sessions):
        item = rng.integers(ITEMS)
        for click in range(rng.integers(1, 8)):
            rows.append((f"visit{session}", f"i{item}", 1_700_000_000 + 3600 * session + 10 * click))
            item = (item + 1) % ITEMS if rng.random() < follows else rng.integers(ITEMS)
    return pd.DataFrame(rows, columns=["session_id", "item_id", "timestamp"])


CLICKS = clickstream()


def sessions_of(table, settings=None, **protocol):
    return split_of(load_data(table, settings or {}), "next-click", **protocol)


def questions(split, name="test"):
    """Each graded click's id, with its history and its target."""
    stage, text = split.stage(name), split.item_ids.text
    return {
        id_: (text(stage.history.take(np.array([row])).items), *text(stage.targets[row].indices))
        for row, id_ in enumerate(split.list_ids(name).index, start=1)
    }


def prefixes(table, first, last):
    sessions = {f"visit{n}": table["item_id"][table["session_id"] == f"visit{n}"].tolist() for n in range(first, last)}
    return {f"{id_}#{n + 1}": (items[:n], items[n]) for id_, items in sessions.items() for n in range(1, len(items))}


def test_each_click_after_the_first_is_predicted_from_those_before_it():
    split = sessions_of(CLICKS.sample(frac=1, random_state=0))
    assert questions(split) == prefixes(CLICKS, 270, 300) and questions(split, "valid") == prefixes(CLICKS, 240, 270)
    for parts, end in [(["train"], 240), (["train", "valid"], 270), (["train", "valid", "test"], 300)]:
        whole = CLICKS[CLICKS["session_id"].str[5:].astype(int) < end]
        assert Counter(split.item_ids.text(split.histories(*parts).items)) == Counter(whole["item_id"])
    facts = profile(split)
    assert facts["users"] == 300 and facts["parts"]["test"] == len(questions(split))
    assert sum(facts["parts"].values()) == len(CLICKS)


def test_all_ways_to_give_sessions_agree():
    number = CLICKS["session_id"].str[5:].astype(int)
    visitors = CLICKS.assign(user_id="v" + (number % 7).astype(str))
    lines = [f"{n // 2 % 50} {' '.join(items)}\n" for n, items in CLICKS.groupby(number)["item_id"]]
    Path("train.txt").write_text("".join(lines[:270]))
    Path("test.txt").write_text("".join(lines[270:]))
    ways = [
        (CLICKS.drop(columns="timestamp"), {}),
        (CLICKS.rename(columns={"session_id": "trip"}), {"columns": {"session": "trip"}}),
        (visitors.drop(columns="session_id"), {"session_gap": "30m"}),
        (visitors.assign(session_id=number // 7), {}),
        (visitors.assign(user_id=visitors["user_id"].mask((number % 3 == 0) | ~number.duplicated())), {}),
        ("train.txt", {"layout": "lists", "test": "test.txt"}),
    ]
    for table, settings in ways:
        assert sorted(questions(sessions_of(table, settings)).values()) == sorted(prefixes(CLICKS, 270, 300).values())


def test_other_protocols_still_drop_rows_without_a_user():
    table = CLICKS.assign(user_id=CLICKS["session_id"].mask(CLICKS.index < 50))
    assert split_of(load_data(table, {})).info.summary.dropped["no user"] == 50


@pytest.mark.parametrize("until", [None, int(CLICKS["timestamp"].quantile(0.9))])
def test_rows_without_a_user_count_towards_no_limit_under_other_protocols(until):
    table = CLICKS.assign(user_id=CLICKS["session_id"].mask(CLICKS.index % 2 == 0))
    settings = {"dataset.min_item_interactions": 9, "protocol.test_until": until}
    with_them, without = (
        prepare_experiment(rows, "time", settings, "saved").split for rows in (table, table.dropna(subset="user_id"))
    )
    assert len(without.item_ids) < ITEMS and with_them.parts["train"].equals(without.parts["train"])


def test_a_view_is_a_click_where_the_log_names_no_kinds():
    model = rp.fit("CoVisitation", CLICKS, protocol="next-click")
    assert model.recommend(history=[{"item_id": "i1", "event": "view"}]).items == model.recommend(history=["i1"]).items


def test_one_long_session_is_no_proof_of_a_difference():
    sessions = np.append(np.repeat(np.arange(100), 4), np.full(5000, 100))
    gaps = np.random.default_rng(0).normal(0, 0.1, len(sessions)) + 0.3 * (sessions == 100)
    left_out = np.array([gaps[sessions != session].mean() for session in range(101)])
    jackknife_error = np.sqrt(100 * left_out.var())
    difference = paired_difference(0.5 + gaps, np.full(len(gaps), 0.5), sessions)
    assert not difference.significant
    assert difference.ci == pytest.approx(stats.t.interval(0.95, 100, gaps.mean(), jackknife_error))

    bot = pd.DataFrame({"session_id": "bot", "item_id": "i1", "timestamp": CLICKS["timestamp"].max() + np.arange(301)})
    assert "One session has 300 of the" in sessions_of(pd.concat([CLICKS, bot])).notes()[0]


def test_clicks_of_equal_time_are_no_history_for_one_another():
    table = CLICKS.assign(timestamp=CLICKS["timestamp"] // 20 * 20)
    split, expected = sessions_of(table), prefixes(CLICKS, 270, 300)
    lengths = {id_: len(history) for id_, (history, _) in questions(split).items()}
    assert lengths == {id_: len(history) // 2 * 2 for id_, (history, _) in expected.items() if len(history) > 1}
    assert f"{len(expected) - len(lengths)} test clicks have the same time" in split.notes()[0]
    assert questions(sessions_of(table, ties="file")) == expected


def test_a_session_that_goes_on_in_the_test_file_is_not_trained_on():
    cut = CLICKS.index[CLICKS["session_id"].duplicated()][-100]
    split = sessions_of(CLICKS[:cut], {"test": CLICKS[cut:]})
    assert not set(split.parts["test"]["user"]) & set(split.rows("train", "valid")["user"])
    with pytest.raises(UserError, match="also in an earlier file"):
        sessions_of(CLICKS, {"test": CLICKS[:100]})


def test_a_bot_s_histories_grow_only_with_its_length():
    bot = pd.DataFrame({"session_id": "bot", "item_id": "i1", "timestamp": 1_800_000_000 + np.arange(3000)})
    stage = sessions_of(pd.concat([CLICKS, bot])).stage("test")
    assert len(stage.evaluated) > 2999 and stage.history.lengths.max() == LONGEST_HISTORY


@pytest.mark.parametrize(
    ("table", "setting", "message"),
    [
        (CLICKS, "dataset.session_gap=30", "needs a unit"),
        (CLICKS, "dataset.session_gap=soon", "such as 30m"),
        (CLICKS.drop(columns="timestamp"), "dataset.session_gap=30m", "needs times"),
        (CLICKS.assign(timestamp=CLICKS.index), "dataset.session_gap=30m", "plain numbers"),
        (CLICKS.assign(timestamp=CLICKS["timestamp"] // 400 * 400), "protocol.seed=1", "protocol.ties=file"),
        (CLICKS, "protocol.negatives=9", "ranks all items"),
        (CLICKS, "protocol.repeats=false", "every click"),
    ],
)
def test_mistakes_are_named(table, setting, message):
    table.to_csv("clicks.csv", index=False)
    outcome = recsys("run", "Pop", "--dataset", "clicks.csv", "--protocol", "next-click", "--set", setting)
    assert outcome.code == 1 and message in " ".join(outcome.stderr.split())


def test_statistics_treat_a_session_as_one_unit():
    rng = np.random.default_rng(0)
    sessions = np.repeat(np.arange(200), rng.integers(1, 30, 200))
    values, baseline = (rng.random((2, len(sessions))) < rng.random((2, 200))[:, sessions]).astype(float)
    fit = OLS(values - baseline, np.ones(len(sessions))).fit(cov_type="cluster", cov_kwds={"groups": sessions})
    gap, margin = paired_difference(values, baseline, sessions), stats.t.ppf(0.975, 199) * fit.bse[0]
    assert gap.ci == pytest.approx((fit.params[0] - margin, fit.params[0] + margin))
    margin = 1.96 * OLS(values, np.ones(len(sessions))).fit(cov_type="cluster", cov_kwds={"groups": sessions}).bse[0]
    interval = (values.mean() - margin, values.mean() + margin)
    assert bootstrap_interval(values, sessions) == pytest.approx(interval, abs=margin / 8)


def test_on_noise_every_model_is_at_chance():
    results = rp.run(["CosineCF", "Transitions", "BuyAgain"], clickstream(1500, follows=0), protocol="next-click")
    assert [run.record.test["hit@10"] for run in results.runs] == pytest.approx([10 / ITEMS] * 3, abs=0.05)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    models, out = ["Pop", "CosineCF", "Transitions", "GRU4Rec", "BPR"], tmp_path_factory.mktemp("sessions")
    settings = {"GRU4Rec.epochs": 1, "GRU4Rec.MAX_ITEM_LIST_LENGTH": 8, "BPR.epochs": 1}
    made = rp.run(models, CLICKS, protocol="next-click", settings=settings, out=out).experiment
    rp.run_hybrid(made, rp.tune_hybrid(made, ["CosineCF", "Transitions"], "boosted", keep_mix=True).choice)
    return rp.Experiment(made.path)


def test_the_saved_files_give_the_figures(experiment):
    targets = pd.read_parquet(experiment.path / "split" / "test.parquet")
    assert dict(zip(targets["user_id"], targets["item_id"], strict=True)) == {
        id_: target for id_, (_, target) in prefixes(CLICKS, 270, 300).items()
    }
    for run in experiment.runs():
        ranks = targets.merge(pd.read_parquet(run.path / "test_topk.parquet"), on=["user_id", "item_id"])["rank"]
        assert run.record.test["mrr@20"] == pytest.approx((1 / ranks[ranks <= 20]).sum() / len(targets))
    comparison, n_sessions = rp.compare(experiment), targets["session_id"].nunique()
    assert comparison.to_json()["users"] == experiment.run("BPR").record.fallback_users == n_sessions
    assert str(comparison.verdict).startswith("Ship") and comparison.verdict.test > 0.5


def test_a_hybrid_keeps_a_session_in_one_fold_and_counts_no_held_out_click(experiment):
    members, split = [experiment.run("CosineCF"), experiment.run("Transitions")], experiment.split
    assert pd.Series(MixEvaluator(members, 10).folds).groupby(split.stage("valid").clusters).nunique().max() == 1
    assert stage_context(members, "valid").statistics.counts.sum() == len(split.parts["train"])


@pytest.mark.parametrize("model", ["CosineCF", "MixedHybrid"])
def test_a_bundle_gives_the_evaluated_lists_and_stores_no_session(experiment, model):
    rp.export(run := experiment.run(model), "bundle", refit=False)
    bundle, live = rp.Bundle("bundle"), rp.Recommender(run)
    assert ("covisits" in bundle.pipeline.snapshot.statistics) == (run.kind == "hybrid")
    assert not len(bundle.pipeline.snapshot.user_ids) and not len(bundle.pipeline.snapshot.histories.items)
    saved = pd.read_parquet(run.path / "test_topk.parquet").groupby("user_id")["item_id"].agg(list)
    for id_, (history, _) in list(prefixes(CLICKS, 270, 300).items())[:20]:
        served = [item["item_id"] for item in bundle.for_visitor(history, explain=True)["items"]]
        assert served == [item["item_id"] for item in live.recommend(history=history).items]
        assert run.kind == "hybrid" or served == saved[id_][:10]
    assert bundle.pipeline.similar("i1").items == live.similar("i1").items
    with pytest.raises(UserError, match="stores no users"):
        bundle.recommend_all()


def test_a_bundle_is_graded_on_later_sessions_and_refreshed_with_them(experiment):
    rp.export(run := experiment.run("Transitions"), "bundle")
    longer = clickstream(340)
    evaluation, later = rp.evaluate("bundle", longer), prefixes(longer, 300, 340)
    bundle = rp.Bundle("bundle")
    hits = [
        target in [item["item_id"] for item in bundle.for_visitor(seen)["items"]] for seen, target in later.values()
    ]
    assert evaluation.targets == len(later) and evaluation.results[0].test["hit@10"] == pytest.approx(np.mean(hits))
    assert rp.export(run, "bundle", dataset=longer).users == 340
    with pytest.raises(UserError, match="earlier than"):
        rp.export(run, "bundle", dataset=CLICKS)


def test_with_target_events_the_other_clicks_are_only_history():
    table = CLICKS.assign(event=np.where(CLICKS.groupby("session_id").cumcount() == 2, "purchase", "view"))
    expected = {id_: question for id_, question in prefixes(CLICKS, 270, 300).items() if id_.endswith("#3")}
    assert questions(sessions_of(table, target_events="purchase")) == expected


def _page(path, name):
    from recsys_plugins import Experiment
    from recsys_plugins.report.demo import mixing, people
    from recsys_plugins.report.demo.view import DemoView

    {"people": people.known_user, "mixing": mixing.hybrid}[name](DemoView(Experiment(path)))


def test_the_report_and_the_demo_show_clicks_and_sessions(experiment):
    write_report(experiment, Path("report.html"), item_map=False)
    assert f"{len(prefixes(CLICKS, 270, 300))} clicks of" in Path("report.html").read_text()
    for name in ("people", "mixing"):
        page = AppTest.from_function(_page, args=(experiment.path, name), default_timeout=60).run()
        assert not page.exception and "#" in page.selectbox[0].value


def test_auto_asks_for_the_next_click_and_other_protocols_point_to_it():
    late = CLICKS["timestamp"] > CLICKS["timestamp"].quantile(0.9)
    for table, settings in [
        (CLICKS, {}),
        (CLICKS.drop(columns="timestamp"), {}),
        (CLICKS[~late], {"test": CLICKS[late]}),
    ]:
        assert choose_protocol(load_data(table, settings), {}).name == "next-click"
    share = np.mean([target in history for history, target in prefixes(CLICKS, 270, 300).values()])
    assert f"{share:.0%} of the test clicks repeat" in choose_protocol(load_data(CLICKS, {}), {}).reason
    verdict = str(rp.compare(rp.run(["Pop"], CLICKS, protocol="time").experiment).verdict)
    assert "only be given popularity" in verdict.partition("Ship")[0] and "--protocol next-click" in verdict
