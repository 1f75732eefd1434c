import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recsys_plugins as rp
from recsys_plugins.evaluation.statistics import bootstrap_interval, paired_difference
from recsys_plugins.store.experiment import Experiment
from tests.helpers import purchases, recsys, split_of
from tests.workflows.made_up import add_run, experiment_in

REVENUE = "revenue@10"
CUTS = {"valid_from": "2024-02-01", "test_from": "2024-02-15"}


@pytest.fixture(scope="module")
def lines():
    lines, rng = purchases(users=120), np.random.default_rng(0)
    prices = rng.lognormal(size=len(lines)).round(2) * np.where(lines["item_id"] == "i7", 30, 1)
    prices[::50] = np.nan
    return lines.assign(quantity=rng.integers(1, 5, len(lines)), price=prices)


def shop(lines, **settings):
    experiment = Experiment.create(split_of(lines, "time", **CUTS, **{"repeats": True, "depth": 30} | settings))
    add_run(experiment, "Good", 1.5, 0)
    add_run(experiment, "Fair", 1, 1)
    return experiment


def held(lines, run, stage="test"):
    """The lines with their value, and with the part of it that the run's top 10 holds."""
    top = pd.read_parquet(run.path / f"{stage}_topk.parquet").query("rank <= 10")
    lines = lines.merge(top[["user_id", "item_id", "rank"]].astype({"user_id": str, "item_id": str}), how="left")
    value = (lines["price"] * lines["quantity"]).fillna(0)
    return lines.assign(value=value, held=value.where(lines["rank"].notna(), 0))


@pytest.mark.parametrize("repeats", [True, False])
def test_revenue_and_its_test_equal_a_calculation_from_the_order_lines(lines, repeats):
    experiment, is_test = shop(lines, repeats=repeats), lines["timestamp"] >= CUTS["test_from"]
    pairs = lines["user_id"] + lines["item_id"]
    later = lines[is_test & (repeats | ~pairs.isin(pairs[~is_test]))]
    document = recsys("compare", "Good", "--baseline", "Fair", "--metric", "revenue", "--json").json
    result = next(result for result in document["results"] if result["model"] == "Good")
    good, fair = (held(later, experiment.run(n)).groupby("user_id")[["held", "value"]].sum() for n in ("Good", "Fair"))
    total, gaps = good["value"].sum(), good["held"] - fair["held"]
    assert result["test"][REVENUE] == pytest.approx(good["held"].sum() / total)
    assert result["ci"][0] < result["test"][REVENUE] < result["ci"][1] < 1

    gap, n = gaps.sum() / total, len(gaps)
    assert good["value"].max() > total / 10  # So the standard error is the jackknife's.
    error = np.sqrt((n - 1) * np.var((gaps.sum() - gaps) / (total - good["value"])))
    assert result["difference"]["ci"] == pytest.approx(stats.t.interval(0.95, n - 1, gap, error), rel=1e-5)

    by_item = held(later, experiment.run("Good")).groupby("item_id")["value"].sum()
    assert f"i7 {by_item['i7'] / total:.1%}" in " ".join(document["notes"])
    if repeats:
        again = held(later[pairs[is_test].isin(pairs[~is_test])], experiment.run("Good"))
        assert result["breakdowns"]["repeats"]["repeat"] == pytest.approx(again["held"].sum() / again["value"].sum())


def test_the_intervals_allow_for_the_total_being_a_sample_too():
    totals = np.random.default_rng(0).lognormal(size=300)
    totals /= totals.mean()
    # Every user's list holds a third of their value, so the share is certain however much the users differ.
    assert bootstrap_interval(totals / 3, weights=totals) == pytest.approx((1 / 3, 1 / 3))
    assert paired_difference(totals / 3, totals / 4, weights=totals).ci == pytest.approx((1 / 12, 1 / 12))


def test_customers_of_like_size_get_the_standard_error_of_the_delta_method():
    totals, first, second = np.random.default_rng(0).random((3, 60))
    totals /= totals.mean()
    gaps = totals * (first - second)
    error = np.sqrt(((gaps - gaps.mean() * totals) ** 2).sum() * 60 / 59) / 60
    difference = paired_difference(totals * first, totals * second, weights=totals)
    assert difference.ci == pytest.approx(stats.t.interval(0.95, 59, gaps.mean(), error))


def test_one_customer_with_most_of_the_value_proves_nothing():
    rng = np.random.default_rng(0)
    totals = np.append(900, rng.lognormal(size=60))
    totals /= totals.mean()
    values, baseline = totals * np.append(1, rng.random(60)), totals * np.append(0, rng.random(60))
    difference = paired_difference(values, baseline, weights=totals)
    assert difference.mean > 0.8
    assert difference.verdict == "unclear"


@pytest.mark.parametrize("paying, p_value", [(1, 1), (3, 0.25)])
def test_customers_without_value_are_no_evidence(paying, p_value):
    totals = (np.arange(30) < paying) * 30 / paying
    assert paired_difference(totals, totals / 2, weights=totals).p_value == p_value


def test_a_hybrid_is_tuned_for_revenue(lines):
    experiment = shop(lines, valid_metric=REVENUE)
    tuning = rp.tune_hybrid(experiment, keep_mix=True)
    hybrid = rp.run_hybrid(experiment, tuning.choice).runs[-1]
    during = lines[lines["timestamp"].between(CUTS["valid_from"], CUTS["test_from"], inclusive="left")]
    rows = held(during, hybrid, "valid")
    assert max(mix.valid[REVENUE] for mix in tuning.tried) == pytest.approx(rows["held"].sum() / rows["value"].sum())
    assert "Its test Revenue@10 is" in str(rp.compare(experiment).verdict)


def test_a_model_is_tuned_for_revenue(lines):
    lines.to_csv("lines.csv", index=False)
    options = ["--dataset", "lines.csv", "--protocol", "next-basket", "--metric", "revenue", "--trials", 2]
    outcome = recsys("tune", "Trending", *options)
    assert outcome.code == 0 and "trial 2 of 2" in outcome.stderr and REVENUE in outcome.stderr


def test_each_graded_click_has_its_own_value(lines):
    clicks = lines.drop_duplicates(["user_id", "item_id"]).fillna({"price": 0})
    times = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(np.arange(len(clicks)), "min")
    experiment = Experiment.create(split_of(clicks.assign(timestamp=times), "next-click", depth=30))
    run = add_run(experiment, "Good", 1.5, 0)
    graded = pd.read_parquet(experiment.path / "split" / "test.parquet")[["user_id", "session_id", "item_id"]]
    rows = held(graded.astype(str).merge(clicks.rename(columns={"user_id": "session_id"})), run)
    assert 0 < run.record.test[REVENUE] == pytest.approx(rows["held"].sum() / rows["value"].sum())


def test_without_prices_there_is_no_such_figure_and_asking_for_it_is_refused():
    assert REVENUE not in add_run(experiment_in("saved", users=30), "A", 1, 0).record.test
    assert "Revenue" not in recsys("compare").stdout
    purchases().to_csv("lines.csv", index=False)
    for command in [
        ["compare", "--metric", "revenue"],
        ["tune", "Trending", "--dataset", "lines.csv", "--metric", "revenue"],
        ["run", "Pop", "--dataset", "lines.csv", "--set", f"protocol.valid_metric={REVENUE}"],
    ]:
        outcome = recsys(*command)
        assert outcome.code == 1 and "dataset.columns.price" in outcome.stderr
