"""What users saved with each format version still opens. Never remake an archive: add one for a new version.

An archive is what `make_archive.sh` wrote under that version.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_plugins import Experiment, Recommender, compare, rollback
from recsys_plugins.backtesting.results import saved_backtests
from recsys_plugins.hybrid.running import run_hybrid
from recsys_plugins.hybrid.tuning import saved_tunings
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.store.trials import saved_searches
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.saved_models import reopen
from recsys_plugins.workflows.sweeping import saved_sweeps

RELEASED_VALUES = {
    "ALS": {"alpha": 2, "regularization": 3.7465338},
    "TwoTower": {"temperature": 0.2, "id_dropout_prob": 0.5, "history_length": 128, "use_text": False},
    "BayesianPMF": {"inference": "gibbs", "epochs": 300},
}


def unpacked(version):
    shutil.unpack_archive(Path(__file__).with_name(f"version-{version}.zip"))
    return Experiment.latest()


@pytest.fixture(params=[1, 2, 3])
def experiment(request):
    return unpacked(request.param)


def test_every_model_gives_its_saved_scores(experiment):
    stage, runs = experiment.split.stage("test"), [run for run in experiment.runs() if run.kind == "model"]
    assert len({run.model for run in runs}) == 8
    for run in runs:
        trained, saved = reopen(run), run.lists("test").take(stage.users, 5)
        scores = trained.scores(trained.stage_query(stage, stage.users))
        assert np.allclose(np.take_along_axis(scores, saved.items, axis=1), saved.scores, 1e-3, 1e-4), run.model


def test_hybrid_settings_give_the_saved_figures(experiment):
    for method in ("shares", "fusion", "logistic"):
        choice = HybridSettings.load(Path(f"{method}.yaml"))
        (tuning,) = (tuning for tuning in saved_tunings(experiment) if tuning.choice == choice)
        assert run_hybrid(experiment, choice).runs[-1].record.valid == pytest.approx(tuning.tried[0].valid)


def test_sweeps_and_searches_keep_all_their_results(experiment):
    assert [len(sweep.points) for sweep in saved_sweeps(experiment)] == [2]
    assert [len(search.trials()) for search in saved_searches(experiment)] == [2]


def test_the_settings_file_of_a_search_still_runs(experiment):
    (file,) = experiment.path.glob("tuning/*/best-of-2/ItemKNN.yaml")
    (job,) = plan_jobs(["ItemKNN"], {}, 0, [file])
    assert job.settings == {"k": 100, "knn_method": "item", "shrink": 0.0}


def test_the_bundle_serves_the_saved_model(experiment):
    bundle, model = Bundle("bundle"), Recommender(experiment.run("TwoTower"))
    for served, expected in [
        (bundle.for_user("C01"), model.recommend("C01")),
        (bundle.for_visitor(["P01"], {"age": 30}), model.recommend(history=["P01"], features={"age": 30})),
    ]:
        assert [item["title"] for item in served["items"]] == [item["title"] for item in expected.items]


def test_version_1_runs_get_their_kind_and_the_settings_of_their_release():
    experiment = unpacked(1)
    before = {path: path.read_bytes() for path in experiment.path.rglob("*.json")}
    assert [run.model for run in experiment.runs() if run.kind != "model"] == ["MixedHybrid"]
    assert experiment.run("MixedHybrid").kind == "hybrid"
    # As release 0.1.0 worked them out for this split.
    for model, expected in RELEASED_VALUES.items():
        resolved = experiment.run(model).resolved_settings()
        assert {key: resolved[key] for key in expected} == pytest.approx(expected)
    assert before == {path: path.read_bytes() for path in experiment.path.rglob("*.json")}


def test_a_version_1_item_knn_still_scores_from_its_training_rows():
    """It has since learnt to take a history, which would change its lists."""
    saved = unpacked(1).run("ItemKNN")
    model, evaluated = Recommender(saved), pd.read_parquet(saved.path / "test_topk.parquet").query("user_id == 'C01'")
    listed = model.recommend("C01", k=5).to_frame()
    assert listed["score"].tolist() == pytest.approx(
        evaluated.set_index("item_id")["score"][listed["item_id"]].tolist()
    )
    assert model.recommend(history=["P01"]).source == "popularity"


@pytest.mark.parametrize(("version", "added"), [(2, []), (3, ["refreshed"])])
def test_bundles_give_the_lists_that_they_gave(version, added):
    unpacked(version)
    for name in ("bundle", "all-scorers", "boosted", *added):
        lists, saved = Bundle(name).recommend_all(), pd.read_csv(f"{name}.csv", dtype={"item_id": str})
        assert lists["item_id"].tolist() == saved["item_id"].tolist(), name
        assert lists["score"].tolist() == pytest.approx(saved["score"].tolist(), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("version", [2, 3])
def test_an_experiment_with_repeats_gives_its_saved_lists(version):
    unpacked(version)
    experiment = Experiment.latest("orders")
    stage = experiment.split.stage("test")
    for run in filter(lambda run: run.kind == "model", experiment.runs()):
        lists = reopen(run).lists(stage, stage.users, 5)
        assert np.allclose(lists.scores, run.lists("test").scores[:, :5], 1e-3, 1e-4), run.model
    again = run_hybrid(experiment, HybridSettings.load(Path("boosted.yaml")), "again").runs[-1]
    assert again.record.test == pytest.approx(experiment.run("MixedHybrid").record.test)


def test_version_3_keeps_a_backtest_its_revenue_and_the_replaced_bundle():
    unpacked(3)
    experiment = Experiment.latest("periods")
    (backtest,) = saved_backtests(experiment.path)
    assert len(backtest.periods) == 2 and len(backtest.results) == 4
    for result in compare(experiment, metric="revenue").to_json()["results"]:
        saved = experiment.run(result["model"]).record.test
        assert result["test"]["revenue@10"] == pytest.approx(saved["revenue@10"])
    assert Bundle("refreshed").manifest.model == "GraphFilter"
    assert rollback("refreshed").model == "Pop"


def test_version_3_sessions_give_their_saved_figures_and_lists():
    unpacked(3)
    experiment = Experiment.latest("clicks")
    saved = experiment.run("MixedHybrid").record.test
    again = run_hybrid(experiment, HybridSettings.load(Path("sessions.yaml")), "again").runs[-1]
    assert again.record.test == pytest.approx(saved)
    served, expected = Bundle("sessions").for_visitor(["P44", "P45"]), json.loads(Path("sessions.json").read_text())
    assert [item["item_id"] for item in served["items"]] == [item["item_id"] for item in expected["items"]]
