import re
import shlex

import pandas as pd
import pytest

from recsys_plugins import compare, run
from recsys_plugins.data.loading import load_data
from recsys_plugins.data.reading.filters import dropping_option
from recsys_plugins.evaluation.statistics import Difference
from recsys_plugins.report.conclusions import Conclusions
from recsys_plugins.settings import nest, parse_assignments
from recsys_plugins.store.auto_record import PeriodCheck
from tests.helpers import purchases

LEAD = "ndcg@10"


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """A shop in which every fourth customer pays postage with each order."""
    events = purchases(users=80)
    postage = events[events["user_id"].str[1:].astype(int) % 4 == 0].drop_duplicates(["user_id", "timestamp"])
    events = pd.concat([events, postage.assign(item_id="POST")])
    events["description"] = "Title of " + events["item_id"]
    models, out = ["Pop", "Trending", "BuyAgain", "CosineCF"], tmp_path_factory.mktemp("saved")
    return run(models, events, "time", {"protocol.repeats": True}, out=out).experiment


def test_the_gain_is_over_the_better_popularity_model_and_has_the_tables_p_value(experiment):
    conclusions = Conclusions(compare(experiment))
    winner = conclusions.comparison.winner.run
    popular = max(map(experiment.run, ["Pop", "Trending"]), key=lambda saved: saved.record.test[LEAD])
    expected = compare(experiment, baseline=popular).winner.difference
    assert conclusions.gain.mean == pytest.approx(winner.record.test[LEAD] - popular.record.test[LEAD], abs=1e-5)
    assert (conclusions.gain.relative, *conclusions.gain.ci) == pytest.approx((expected.relative, *expected.ci), 1e-3)
    assert conclusions.gain.p_value == conclusions.popular.difference.p_value
    text = " ".join(conclusions.sentences())
    assert f"over the best popularity model, {popular.model}," in text and "only=new" in text
    for group, figure in conclusions.comparison.winner.breakdowns["repeats"].items():
        assert re.search(rf"{'had before' if group == 'repeat' else 'new to the user'}, it scores {figure:.4f}", text)


def test_a_tie_with_a_simpler_model_is_named(experiment):
    comparison = compare(experiment)
    assert not Conclusions(comparison).simpler_ties
    comparison.verdict.tied[:] = ["Trending"]
    assert "a tie with the simpler Trending" in " ".join(Conclusions(comparison).sentences())


def test_the_lists_show_postage_by_title_and_name_no_user(experiment):
    samples, most_listed = Conclusions(compare(experiment, ["BuyAgain"])).tables()
    saved = pd.read_parquet(experiment.run("BuyAgain").path / "test_topk.parquet").query("item_id == 'POST'")
    assert most_listed.rows[0] == ["POST", "Title of POST", (saved["rank"] == 1).sum(), (saved["rank"] <= 10).sum()]
    assert len(samples.rows) == 15 and all(row[2].startswith("Title of") for row in samples.rows)
    assert not re.search(r"\bu\d", repr([samples, most_listed]))


@pytest.mark.parametrize(("column", "item"), [("sku", "POST"), ("item.id", "007"), ("Stock Code", "a, 'b'")])
def test_the_filter_removes_an_item_and_keeps_an_earlier_filter(column, item):
    events = purchases().replace({"i1": item}).rename(columns={"item_id": column})
    data = load_data(events, {"columns": {"item": column}, "filters": {column: {"none_of": ["i2"]}}})
    _, assignment = shlex.split(dropping_option(data.item_column, [*data.filtered_items, item]))
    filtered = load_data(events, {"columns": {"item": column}} | nest(parse_assignments([assignment]))["dataset"])
    assert set(events[column]) - set(filtered.events["item_id"]) == {"i2", item}


@pytest.mark.parametrize(
    ("gaps", "p_value", "holds"),
    [((3, 1), 0.01, True), ((3, -1), 0.2, True), ((3, -1), 0.01, False), ((1, -3), 1, False)],
)
def test_a_candidate_holds_up_if_it_leads_on_average_and_is_never_clearly_behind(gaps, p_value, holds):
    *by_period, overall = (Difference(gap, None, (gap, gap), p_value) for gap in (*gaps, sum(gaps) / 2))
    assert PeriodCheck(rival="Pop", starts=[1, 2], by_period=by_period, overall=overall).holds == holds
