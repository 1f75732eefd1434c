import json
import socket
from pathlib import Path

import pytest

from recsys_plugins import Experiment
from tests.helpers import recsys
from tests.workflows.made_up import TOY, events_file


@pytest.fixture(autouse=True)
def private_mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


def test_settings_curves_metrics_and_tables_reach_a_store_under_out():
    data = ["--dataset", events_file(), "--track"]
    result = recsys("run", "BPR", "Pop", "--set", "BPR.epochs=3", *data, "--json").json["results"][0]
    Path("space.yaml").write_text("mood: [fine, fails]")
    for command in (
        ["tune", TOY, "--space", "space.yaml", *data],
        ["sweep", TOY, "--over", "power=2", *data],
        ["tune-hybrid", "Pop", "Toy", "--config", "saved/mix.yaml", "--track"],
        ["compare", "--track"],
    ):
        assert recsys(*command).code == 0
    assert {path.name for path in Path().iterdir()} == {"events.csv", "space.yaml", "saved"}

    from mlflow import MlflowClient

    client, experiment = MlflowClient(f"sqlite:///{Path('saved/mlflow.db').resolve()}"), Experiment.latest()
    found = client.search_runs([client.get_experiment_by_name(experiment.path.name).experiment_id])
    runs = {run.info.run_name: run for run in found}
    assert runs.keys() == {
        *("BPR", "Pop", "results", "Toy trial 1", "Toy trial 2", "Toy tuned"),
        *("Toy power=2", "sweep of Toy", "tune-hybrid shares", "compare"),
    }
    assert [name for name, run in runs.items() if run.info.status != "FINISHED"] == ["Toy trial 2"]
    assert runs["BPR"].data.params["epochs"] == "3"
    assert runs["BPR"].data.metrics["test/ndcg_at_10"] == result["test"]["ndcg@10"]
    curve = [(point.step, point.value) for point in client.get_metric_history(runs["BPR"].info.run_id, "epoch/loss")]
    assert sorted(curve) == [(row["epoch"], row["loss"]) for row in experiment.run("BPR").record.curve]
    table = json.loads(next(Path("saved").rglob(f"{runs['compare'].info.run_id}/artifacts/accuracy.json")).read_text())
    assert table["columns"][:2] == ["Model", "NDCG@10"]
    assert ["BPR", pytest.approx(result["test"]["ndcg@10"])] in [row[:2] for row in table["data"]]

    client.delete_experiment(found[0].info.experiment_id)
    assert "was deleted in MLflow" in recsys("run", "Pop", *data).stderr
    (again,) = client.search_experiments(filter_string=f"name = '{experiment.path.name} (2)'")
    assert {run.info.run_name for run in client.search_runs([again.experiment_id])} == {"Pop", "results"}


@pytest.mark.parametrize("through_environment", [False, True])
def test_a_tracker_that_is_down_costs_no_run(monkeypatch, through_environment):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}"
        if through_environment:
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        options = ["--track"] if through_environment else ["--tracking-uri", uri]
        outcome = recsys("run", "Pop", "Random", "--dataset", events_file(), *options, "--json")
    assert [result["model"] for result in outcome.json["results"]] == ["Pop", "Random"]
    assert outcome.stderr.count("tracking is off") == 1
    assert "secret" not in outcome.stderr
    assert not Path("saved/mlflow.db").exists()
