import numpy as np
import pytest
from scipy import stats

from recsys_plugins.evaluation.statistics import bootstrap_interval, differences_from, paired_difference


def ndcg_of_models(rng, models, users=943, gain=0.0):
    """As under leave-one-out: mostly zeros, with users who are easy or hard for all models alike."""
    chance = rng.beta(0.6, 3.4, users)
    hits = rng.random((models, users)) < chance * (1 + gain * np.arange(models)[:, None])
    return hits / np.log2(rng.integers(1, 11, (models, users)) + 1)


@pytest.mark.parametrize(("models", "repeats", "least"), [(2, 1500, 0.035), (6, 500, 0.02)])
def test_equally_good_models_are_called_different_about_as_rarely_as_the_level_says(
    models, repeats, least, monkeypatch
):
    monkeypatch.setattr("gc.collect", lambda: 0)  # statsmodels collects garbage in every correction, which is slow
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(repeats):
        baseline, *others = ndcg_of_models(rng, models)
        alarms += any(gap.significant for gap in differences_from(baseline, dict(enumerate(others))).values())
    assert least < alarms / repeats < 0.068


def test_a_real_gain_is_found():
    baseline, better = ndcg_of_models(np.random.default_rng(0), 2, users=6000, gain=0.3)
    assert paired_difference(better, baseline).verdict == "better"
    assert paired_difference(baseline, better).verdict == "worse"


def test_differences_equal_the_textbook_formulas():
    baseline, *others = ndcg_of_models(np.random.default_rng(1), 4, gain=0.12)
    gaps, raw = differences_from(baseline, dict(enumerate(others))), []
    for place, values in enumerate(others):
        differences = values - baseline
        error = differences.std(ddof=1) / np.sqrt(len(differences))
        margin = stats.t.ppf(0.975, len(differences) - 1) * error
        assert gaps[place].ci == pytest.approx((differences.mean() - margin, differences.mean() + margin))
        assert gaps[place].relative == pytest.approx(values.mean() / baseline.mean() - 1)
        raw.append(2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1))
    holm = np.minimum(np.maximum.accumulate(np.sort(raw) * [3, 2, 1]), 1)
    assert [gaps[place].p_value for place in np.argsort(raw)] == pytest.approx(holm)


def test_the_interval_is_as_wide_as_the_standard_error_says():
    (values,) = ndcg_of_models(np.random.default_rng(2), 1)
    margin = 1.96 * stats.sem(values)
    assert bootstrap_interval(values) == pytest.approx((values.mean() - margin, values.mean() + margin), abs=margin / 8)
    assert bootstrap_interval(values) == bootstrap_interval(values)


@pytest.mark.filterwarnings("error")
def test_too_little_to_go_on_is_never_significant_nor_nan():
    assert paired_difference(np.zeros(50), np.zeros(50)).p_value == 1
    assert paired_difference(np.ones(1), np.zeros(1)).p_value == 1
    assert paired_difference(np.ones(3), np.zeros(3)).p_value == 0.25
    assert paired_difference(np.ones(50), np.zeros(50)).verdict == "better"
    assert bootstrap_interval(np.zeros(50)) == (0, 0)
    assert bootstrap_interval(np.ones(1)) == (0, 1)
