import pytest
from scipy import stats

from recsys_plugins import Experiment, compare
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.models.capabilities import Capabilities
from tests.helpers import clustered_events, recsys, split_of
from tests.workflows.made_up import add_run, experiment_in

LEAD = "ndcg@10"


@pytest.fixture
def experiment():
    experiment = experiment_in("saved")
    add_run(experiment, "Single", 1.5, 0)
    add_run(experiment, "Weak", 0, 1)
    return experiment


def add_mix(experiment, skill, test_skill, validation_lead=None):
    """A hybrid whose cross-fitted figure is `validation_lead` above that of Single."""
    figure = validation_lead and {LEAD: experiment.run("Single").record.valid[LEAD] + validation_lead}
    fields = {"kind": "hybrid", "settings": {"runs": {}}, "cross_fitted": figure or {}}
    return add_run(experiment, "MixedHybrid", skill, 2, test_skill, **fields)


@pytest.mark.parametrize(
    ("lead", "test_skill", "winner", "words"),
    [
        (None, 1.5, "MixedHybrid", "its lead over Single is clear there"),
        (0.001, 3, "MixedHybrid", "its lead over Single is confirmed on test"),
        (0.001, 1.4, "Single", "test does not confirm it"),
        (-0.001, 3, "Single", "Before you replace Single with MixedHybrid"),
        (None, 0.5, "MixedHybrid", "Before you replace MixedHybrid with Single"),
    ],
)
def test_a_hybrid_ships_if_it_leads_clearly_on_validation_or_test_confirms_it(
    experiment, lead, test_skill, winner, words
):
    add_mix(experiment, 3, test_skill, lead)
    document = recsys("compare", "--json").json
    verdict = document["verdict"]
    assert verdict["winner"] == document["baseline"] == winner
    assert words in verdict["text"]
    assert ("recsys backtest" in verdict["next_step"]) == bool(verdict["better"])
    gaps = {result["model"]: result["difference"] for result in document["results"] if result["difference"]}
    assert verdict["tied"] == [name for name, gap in gaps.items() if not gap["significant"]]


def test_the_hybrid_and_the_single_model_have_one_p_value_under_any_baseline(experiment):
    runs, stage = [add_mix(experiment, 3, 3.5, 0.001), experiment.run("Single")], experiment.split.stage("test")
    add_run(experiment, "Other", 1, 3, test_skill=1.5)
    expected = stats.ttest_rel(*(per_user(run.lists("test"), stage, [10])[LEAD] for run in runs)).pvalue
    for baseline, other in [(None, "Single"), ("Single", "MixedHybrid")]:
        p_values = compare(experiment, baseline=baseline).to_frame().set_index("model")["p_value"]
        assert p_values[other] == pytest.approx(expected, rel=1e-6, abs=0)


def test_the_best_popularity_ships_unless_a_model_clearly_beats_it_on_validation(experiment):
    add_run(experiment, "Bestsellers", 0.5, 4, capabilities=Capabilities(popularity=True))
    assert compare(experiment).verdict.winner == "Single"
    add_run(experiment, "Recent", 1.498, 0, capabilities=Capabilities(popularity=True))
    comparison = compare(experiment)
    assert comparison.standings[0].name == "Single"
    assert comparison.verdict.winner == comparison.baseline == "Recent"
    assert "no model clearly beats it on validation" in comparison.verdict.reason


def test_without_times_the_next_step_is_another_split():
    experiment = Experiment.create(split_of(clustered_events().drop(columns="timestamp")))
    add_run(experiment, "Early", 3, 0, test_skill=0)
    add_run(experiment, "Late", 0, 1, test_skill=3)
    assert "--set protocol.seed=2021" in compare(experiment).verdict.next_step
