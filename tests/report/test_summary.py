"""The report's opening screen, and its explanations of models and measures."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins import backtest, run
from recsys_plugins.evaluation import beyond_accuracy
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.evaluation.ratings import RATING_METRICS
from recsys_plugins.models.candidates import CANDIDATES
from recsys_plugins.models.registry import BUILT_IN
from recsys_plugins.report.blocks import Definitions
from recsys_plugins.report.conclusions import Conclusions
from recsys_plugins.report.document import write_report
from recsys_plugins.report.glossary import MEASURES, MODELS
from recsys_plugins.report.tables import Table
from recsys_plugins.store.auto_record import AutoRecord
from recsys_plugins.store.experiment import Experiment
from tests.helpers import ROOT, clicks, purchases
from tests.report.looking import blocks_of, section_of
from tests.workflows.made_up import add_run, experiment_in

REPEATS = {"protocol.repeats": True}


def answers(experiment):
    blocks = blocks_of(experiment, "Summary", Definitions)
    return {heading: text for block in blocks for heading, text in block.entries.items()}


def visible(markup):
    return html.unescape(re.sub("<.*?>", " ", markup))


def test_the_gain_the_hits_and_the_money_equal_those_counted_from_the_saved_lists():
    events = purchases(users=120).drop_duplicates()
    events["price"] = 1.0 + events["item_id"].str[1:].astype(int)
    events["event"] = ["view" if row % 3 == 0 else "purchase" for row in range(len(events))]
    settings = REPEATS | {"protocol.target_events": "purchase", "dataset.columns.price": "price"}
    experiment = run(["Pop", "BuyAgain"], events, "time", settings).experiment
    test = pd.read_parquet(experiment.path / "split/test.parquet")
    bought = events[(events["timestamp"] >= test["timestamp"].min()) & (events["event"] == "purchase")]
    hits, money, scores = [], [], []
    for saved in map(experiment.run, ["BuyAgain", "Pop"]):
        found = pd.read_parquet(saved.path / "test_topk.parquet").query("rank <= 10").merge(bought)
        hits.append(found["user_id"].nunique() / bought["user_id"].nunique())
        money.append(found["price"].sum() / bought["price"].sum())
        scores.append(saved.record.test["ndcg@10"])
    said = answers(experiment)
    assert f"{scores[0] / scores[1] - 1:.0%} higher than bestsellers (Pop)" in said["Against bestsellers"]
    assert "for {:.0%} of the users, against {:.0%} for".format(*hits) in said["Against bestsellers"]
    assert "{:.0%} went on items in its lists, against {:.0%} for".format(*money) in said["Money"]
    assert f"on {bought['user_id'].nunique()} users" in said["How sure that is"]
    assert "is more than chance. The scores are {:.3f} against {:.3f}".format(*scores) in said["How sure that is"]
    assert "Only purchase events count" in said["The task"] and "It cannot" in said["What it cannot do"]


def test_sessions_are_counted_in_clicks():
    experiment = run(["Pop", "CoVisitation"], clicks(), "next-click").experiment
    said = answers(experiment)
    assert "of the clicks" in said["Against bestsellers"] and "each click" in said["The task"]
    assert re.search(r"on \d+ clicks of 20 sessions, which is too few", said["How sure that is"])


def test_bestsellers_that_win_for_lack_of_users_say_so_and_titles_can_be_added():
    shop = ROOT / "examples/shop"
    for items, has_titles in [({}, False), ({"dataset.items": str(shop / "products.csv")}, True)]:
        results = run(
            ["Pop", "Trending", "Transitions", "CosineCF", "ALS", "EASE"], shop / "orders.csv", "time", REPEATS | items
        )
        samples = blocks_of(results.experiment, "Summary", Table)[0]
        assert bool(samples.notes) == bool(re.fullmatch(r"P\d+", samples.rows[0][2])) != has_titles
    said = answers(results.experiment)
    assert re.match(r"There is no gain.* Transitions scored \d+% higher .* may be chance", said["Against bestsellers"])
    assert "4 users, which is too few" in said["How sure that is"]


def test_a_backtest_is_named():
    backtest(["Pop", "BuyAgain"], purchases(users=120), periods=2, settings=REPEATS)
    assert answers(Experiment.latest())["Over time"] == "A backtest over 2 periods also chooses BuyAgain."


def test_imported_lists_without_bestsellers_claim_no_gain(tmp_path):
    add_run(experiment := experiment_in(tmp_path, users=30), "Mine", 1, 0)
    said = answers(experiment)
    assert said["Against bestsellers"].startswith("This is not known") and "What it cannot do" not in said


@pytest.mark.parametrize("run_since", [[], ["CosineCF"]])
def test_the_opening_holds_all_that_auto_concluded(run_since):
    results = run(["Pop", "BuyAgain"], purchases(), "time", REPEATS)
    AutoRecord(
        runs=[saved.path.name for saved in results.runs],
        protocol_reason="Protocol time, as asked.",
        skipped={"TwoTower": "there was not enough time for it"},
        untried=["TwoTower"],
        failed={"EASE": "<b>no memory</b>"},
        checks={},
        winner_checked_as=None,
        bundle="my bundle",
        refit=False,
        served=[],
        item_column="item_id",
        filtered_items=[],
    ).save(experiment := results.experiment)
    if run_since:
        run(run_since, purchases(), "time", REPEATS)
    write_report(experiment, report := Path("report.html"), item_map=False)
    opening, sentences = visible(section_of(report, "summary")), Conclusions.of_auto(experiment).sentences()
    assert all(sentence in opening for sentence in sentences)
    assert all(words in opening for words in ("lack of time: TwoTower", "<b>no memory</b>", "no time to refit"))
    assert ("recsys serve 'my bundle'" in opening) == (not run_since)


def test_every_model_and_measure_has_an_explanation():
    assert {*BUILT_IN, *CANDIDATES} <= MODELS.keys()
    assert {*METRICS.values(), *RATING_METRICS.values(), *beyond_accuracy.MEASURES.values()} == MEASURES.keys()


def test_each_is_explained_once_beside_its_first_use(baskets):
    sections = re.findall("<section.*?</section>", (baskets.path / "report.html").read_text("utf-8"), re.DOTALL)
    # A part runs from one block of explanations to the end of the next.
    parts = [visible(part) for text in sections for part in re.findall('.*?(?:rs-terms">.*?</dl>|$)', text, re.DOTALL)]
    used = {word: text for word, text in (MODELS | MEASURES).items() if re.search(rf"\b{word}\b", " ".join(parts))}
    assert {"Pop", "BuyAgain", "CosineCF", "MixedHybrid", "NDCG", "MAP", "Gini"} <= used.keys()
    for word, explanation in used.items():
        first = next(part for part in parts if re.search(rf"\b{word}\b", part))
        assert explanation in first and sum(explanation in part for part in parts) == 1, word
