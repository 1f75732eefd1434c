"""What users saved with each format version still opens. Never remake an archive: add one for a new version.

An archive is what `make_archive.sh` wrote under that version.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from recsys_plugins import Experiment, Recommender
from recsys_plugins.hybrid.choice import Choice
from recsys_plugins.hybrid.running import run_hybrid
from recsys_plugins.hybrid.tuning import saved_tunings
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.store.trials import saved_searches
from recsys_plugins.workflows.sweeping import saved_sweeps
from recsys_plugins.workflows.training import reopen

RELEASED_VALUES = {
    "ALS": {"alpha": 2, "regularization": 3.7465338},
    "TwoTower": {"temperature": 0.2, "id_dropout_prob": 0.5, "history_length": 128, "use_text": False},
    "BayesianPMF": {"inference": "gibbs", "epochs": 300},
}


@pytest.fixture(params=["version-1.zip"])
def experiment(request):
    shutil.unpack_archive(Path(__file__).with_name(request.param))
    return Experiment.latest()


def test_every_model_gives_its_saved_scores(experiment):
    stage, runs = experiment.split.stage("test"), [run for run in experiment.runs() if run.kind == "model"]
    assert len({run.model for run in runs}) == 8
    for run in runs:
        scorer, saved = reopen(run), run.lists("test").take(stage.users, 5)
        scores = scorer.scores(scorer.stage_query(stage, stage.users))
        assert np.allclose(np.take_along_axis(scores, saved.items, axis=1), saved.scores, 1e-3, 1e-4), run.model


def test_hybrid_settings_give_the_saved_figures(experiment):
    for method in ("shares", "fusion", "logistic"):
        choice = Choice.load(Path(f"{method}.yaml"))
        (tuning,) = (tuning for tuning in saved_tunings(experiment) if tuning.choice == choice)
        assert run_hybrid(experiment, choice).runs[-1].record.valid == pytest.approx(tuning.tried[0].valid)


def test_sweeps_and_searches_are_whole(experiment):
    assert [len(sweep.points) for sweep in saved_sweeps(experiment)] == [2]
    assert [len(search.trials()) for search in saved_searches(experiment)] == [2]


def test_the_bundle_serves_the_saved_model(experiment):
    bundle, model = Bundle("bundle"), Recommender(experiment.run("TwoTower"))
    for served, own in [
        (bundle.for_user("C01"), model.recommend("C01")),
        (bundle.for_visitor(["P01"], {"age": 30}), model.recommend(history=["P01"], features={"age": 30})),
    ]:
        assert [item["title"] for item in served["items"]] == [item["title"] for item in own.items]


def test_version_1_runs_get_their_kind_and_the_settings_of_their_release(experiment):
    before = {path: path.read_bytes() for path in experiment.path.rglob("*.json")}
    assert [run.model for run in experiment.runs() if run.kind != "model"] == ["MixedHybrid"]
    assert experiment.run("MixedHybrid").kind == "hybrid"
    # As release 0.1.0 worked them out for this split.
    for model, expected in RELEASED_VALUES.items():
        resolved = experiment.run(model).resolved_settings()
        assert {key: resolved[key] for key in expected} == pytest.approx(expected)
    assert before == {path: path.read_bytes() for path in experiment.path.rglob("*.json")}
