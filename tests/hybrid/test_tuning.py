import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_plugins import Experiment, compare
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.hybrid.running import run_hybrid
from recsys_plugins.hybrid.stages import mix_saved
from recsys_plugins.hybrid.tuning import choose_members, saved_tunings, tune
from recsys_plugins.hybrid.validation import FOLDS, MixEvaluator
from recsys_plugins.pipeline.mixers import METHODS, MIXERS, shares
from recsys_plugins.store.hybrid_settings import DEFAULT_CONFIG, HybridSettings
from tests.helpers import python, recsys
from tests.workflows.made_up import add_run, experiment_in

LEAD = "ndcg@10"
TRIALS = 22


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    experiment = experiment_in(tmp_path_factory.mktemp("original"))
    for seed, (name, skill) in enumerate({"Noise": 0, "Fair": 1.1, "Good": 1.5}.items()):
        add_run(experiment, name, skill, seed)
    return experiment


@pytest.fixture
def experiment(original):
    """A copy in the working directory, which the test may change."""
    shutil.copytree(original.path.parent, "saved")
    return Experiment.latest()


def test_one_name_is_one_model(original):
    with pytest.raises(UserError, match="two or more models, but has Good"):
        tune(original, "Good")


def test_the_tags_under_which_bundles_save_mixers_stay_the_same():
    assert MIXERS.keys() >= {"Shares", "Fusion", "Logistic", "Boosted"}


def test_shares_try_round_robin_and_every_split_with_the_stronger_member_first(experiment):
    tried = recsys("tune-hybrid", "--json").json["tried"]
    splits = {(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)}
    assert {tuple(trial["shares"].values()) for trial in tried} == splits | {(1, 1, 1)}
    assert HybridSettings.load(DEFAULT_CONFIG).mixer.members == ["Good", "Fair", "Noise"]


def test_too_many_splits_are_searched(experiment, monkeypatch):
    monkeypatch.setattr(shares, "MAX_EXHAUSTIVE", 10)
    tuning = tune(experiment, trials=TRIALS)
    assert 4 < len(tuning.tried) <= TRIALS + 4
    assert {sum(trial.mixer.shares.values()) for trial in tuning.tried} == {3, 10}


@pytest.mark.parametrize("method", METHODS)
def test_tuning_reads_no_test_lists_and_the_run_repeats_its_figure(experiment, method):
    files = list(experiment.path.glob("runs/*/test_topk.parquet"))
    for file in files:
        file.rename(file.with_suffix(".hidden"))
    tuned = recsys("tune-hybrid", "--method", method, "--trials", TRIALS, "--keep-mix", "--json").json
    for file in files:
        file.with_suffix(".hidden").rename(file)

    best, ran = tuned["best"], recsys("run-hybrid", "--json").json
    assert best["method"] == method
    assert best["valid"][LEAD] == max(trial["valid"][LEAD] for trial in tuned["tried"])
    assert best["cross_fitted"].keys() == best["valid"].keys()
    good, *_, hybrid = ran["results"]
    assert hybrid["model"] == "MixedHybrid"
    assert hybrid["valid"] == pytest.approx(best["valid"])
    assert best["best_member"] == ran["best_member"] == good["model"] == "Good"
    assert best["difference"]["mean"] == pytest.approx(best["valid"][LEAD] - good["valid"][LEAD])
    assert best["cross_fitted_difference"]["mean"] == pytest.approx(best["cross_fitted"][LEAD] - good["valid"][LEAD])
    assert ran["difference"]["mean"] == pytest.approx(hybrid["test"][LEAD] - good["test"][LEAD])
    assert saved_tunings(experiment)[0].to_json() == {"best": best, "tried": tuned["tried"]}
    if method != "shares":
        # The members' errors are independent, so adding up their votes must pay.
        assert ran["difference"]["ci"][0] > 0


@pytest.mark.parametrize("method", METHODS)
def test_a_mix_is_never_below_its_best_member_and_does_not_win_by_a_tie(method):
    experiment = experiment_in("saved", users=40)
    add_run(experiment, "Noise", 0, 0)
    add_run(experiment, "Perfect", 20, 1)
    tuning = tune(experiment, method=method, trials=5)
    assert tuning.tried[0].valid[LEAD] == 1
    mixed = mix_saved(tuning.choice.mixer, choose_members(experiment, []), "test")
    assert np.array_equal(mixed.items[:, :10], experiment.run("Perfect").lists("test").items[:, :10])


@pytest.mark.parametrize("method", METHODS)
def test_members_without_any_hit_can_be_tuned(method):
    experiment = experiment_in("saved", users=3, depth=10)
    add_run(experiment, "A", -20, 0)
    add_run(experiment, "B", -20, 1)
    assert tune(experiment, method=method, trials=2).cross_fitted[LEAD] == 0


def test_the_cross_fitted_figure_equals_a_plain_calculation(experiment):
    tuning, stage = tune(experiment), experiment.split.stage("valid")
    folds = MixEvaluator(choose_members(experiment), 10).folds
    lists = {name: run.lists("valid") for name, run in experiment.current().items()}
    values = np.array([per_user(trial.mixer.mix(lists, 10), stage, [10])[LEAD] for trial in tuning.tried])
    held = [values[values[:, folds != f].sum(axis=1).argmax(), folds == f] for f in range(FOLDS)]
    assert tuning.cross_fitted[LEAD] == pytest.approx(np.concatenate(held).mean())
    assert tuning.cross_fitted[LEAD] <= tuning.tried[0].valid[LEAD]


@pytest.mark.parametrize("method", ["fusion", "logistic", "boosted"])
def test_a_fold_has_no_effect_on_the_mixers_that_are_tried_for_it(experiment, method):
    def proposals(scramble, left_out):
        evaluator = MixEvaluator(choose_members(experiment), 30, TRIALS + 8)
        if scramble:
            items, rows = evaluator.lists["Good"].items, evaluator.row_folds == 0
            items[rows] = items[rows, ::-1]
        return next(METHODS[method].proposals(evaluator, [left_out]))

    assert proposals(False, 0) == proposals(True, 0)
    assert proposals(False, 1) != proposals(True, 1)


def test_a_mix_that_gains_only_where_it_was_tuned_is_neither_saved_nor_crowned(experiment):
    outcome = recsys("tune-hybrid", "--trials", 7)
    (tuning,) = saved_tunings(experiment)
    assert tuning.cross_fitted[LEAD] <= tuning.member_valid[LEAD] < tuning.tried[0].valid[LEAD]
    assert "Good alone is the choice" in outcome.stdout and tuning.trials == 7
    good, *_, hybrid = recsys("run-hybrid", "--json").json["results"]
    assert hybrid["test"] == good["test"]
    compared = recsys("compare", "--json").json
    assert [result["model"] for result in compared["results"][:2]] == ["Good", "MixedHybrid"]
    assert "is Good alone." in compared["results"][1]["notes"]
    assert compared["verdict"]["winner"] == "Good" and "MixedHybrid" not in compared["verdict"]["text"]

    for line in outcome.stderr.partition("anyway:")[2].strip().splitlines():
        assert recsys(*shlex.split(line)[1:]).code == 0
    standings = {standing.name: standing for standing in compare(experiment).standings}
    assert standings["MixedHybrid"].valid[LEAD] == pytest.approx(tuning.tried[0].valid[LEAD])
    assert standings["MixedHybrid"].ranking_figure == tuning.cross_fitted[LEAD]
    assert next(iter(standings)) == compare(experiment, k=20).verdict.winner == "Good"


def test_a_mix_that_clearly_gains_is_saved_and_shipped(experiment):
    tuning = tune(experiment, method="logistic")
    assert tuning.mix_gains and tuning.chosen == tuning.tried[0]
    run_hybrid(experiment, tuning.choice)
    verdict = compare(experiment).verdict
    assert (verdict.winner, verdict.clear) == ("MixedHybrid", True)


def test_a_run_gives_the_cross_fitted_figure_beside_a_flattering_one(experiment):
    best = recsys("tune-hybrid", "--trials", 7, "--keep-mix", "--json").json["best"]
    assert f"Cross-fitted, its NDCG@10 is {best['cross_fitted'][LEAD]:.4f}." in recsys("run-hybrid").stdout
    assert "Cross-fitted" not in recsys("run-hybrid", "--shares", "Good=6,Fair=4").stdout


def test_fixed_shares_of_other_members_both_stay(experiment):
    for text in ("Good=6,Fair=4", "Fair=6,Good=4", "Good=6,Fair=4"):
        recsys("run-hybrid", "--shares", text)
    hybrids = [name for name, run in experiment.current().items() if run.kind == "hybrid"]
    assert hybrids == ["MixedHybrid(6:4)", "MixedHybrid(Fair=6,Good=4)"]


def test_each_slot_names_the_model_that_filled_it(experiment):
    results = recsys("run-hybrid", "--shares", "fair=3,Good=7", "--json").json["results"]
    assert results[-1]["model"] == "MixedHybrid(3:7)"
    fair, good, mixed = (pd.read_parquet(Path(run["path"], "test_topk.parquet")).query("rank <= 10") for run in results)
    assert (mixed["model"] == np.where(mixed["rank"] <= 3, "Fair", "Good")).all()
    offered = pd.concat([fair.assign(model="Fair"), good.assign(model="Good")])
    assert len(mixed.merge(offered, on=["user_id", "item_id", "model"])) == len(mixed) == 2000


def test_settings_tuned_on_other_runs_are_refused(experiment):
    assert "recsys tune-hybrid" in recsys("run-hybrid").stderr
    assert "Cross-fitted" in recsys("tune-hybrid").stdout
    add_run(experiment, "Fair", 1.1, seed=1)
    assert "minus that of Good" in recsys("run-hybrid").stdout, "the same lists again are the same run"
    add_run(experiment, "Fair", 1.1, seed=9)
    refused = recsys("run-hybrid")
    assert (refused.code, "other runs of Fair" in refused.stderr) == (1, True)
    assert "mixed from earlier runs of Fair" in recsys("compare").stdout
    add_run(experiment_in("saved", users=30), "Good", 1, 0)
    assert f"tuned on the experiment {experiment.path.name}" in recsys("run-hybrid").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune-hybrid", "Good"], "two or more"),
        (["tune-hybrid", "Good", "Fiar"], "Did you mean 'Fair'"),
        (["tune-hybrid", "--trials", "0"], "--trials"),
        (["tune-hybrid", "--config", "mine.yaml"], "holds no hybrid's settings"),
        (["run-hybrid", "--shares", "Good=0,Fair=0"], "above zero"),
        (["run-hybrid", "--shares", "4:6"], "ItemKNN=4"),
    ],
)
def test_mistakes_are_named(experiment, arguments, message):
    Path("mine.yaml").write_text("interactions: events.csv\n")
    outcome = recsys(*arguments)
    assert outcome.code == 1
    assert message in outcome.stderr
    assert Path("mine.yaml").read_text() == "interactions: events.csv\n"


def test_mixing_and_comparing_import_neither_torch_nor_scikit_learn(experiment):
    tune(experiment, method="logistic").choice.save(DEFAULT_CONFIG)
    script = """
import sys
from recsys_plugins.cli.main import main
for command in ("tune-hybrid --config shares.yaml", "run-hybrid", "compare"):
    try:
        main(command.split())
    except SystemExit as end:
        assert not end.code
print("loaded:", [name for name in ("torch", "sklearn", "mlflow", "distributed") if name in sys.modules])
"""
    assert python("-c", script).stdout.endswith("loaded: []\n")


def test_every_figure_is_in_the_metric_that_was_tuned_for():
    experiment = experiment_in("saved", valid_metric="recall@10")
    good, _ = add_run(experiment, "Good", 1.5, 0), add_run(experiment, "Fair", 1.1, 1)
    gains = recsys("tune-hybrid", "--keep-mix").stdout.partition("Validation against")[2]
    (tuning,) = saved_tunings(experiment)
    mix, member = tuning.tried[0].valid["recall@10"], good.record.valid["recall@10"]
    assert f"Good ({member:.4f})" in gains and "NDCG" not in gains
    assert re.search(rf"Tuned +{mix:.4f} +\+{mix - member:.4f}", gains)
    table = recsys("run-hybrid").stdout
    assert "Valid Recall" in table and re.search(rf"(?m)^Good .* {member:.4f} +\S+ *$", table)
