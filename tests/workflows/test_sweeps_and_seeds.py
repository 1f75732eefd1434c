from pathlib import Path
from statistics import fmean, stdev

import pytest

from recsys_plugins import Experiment, run
from recsys_plugins.execution import executors
from recsys_plugins.workflows.sweeping import saved_sweeps, sweep
from tests.helpers import clustered_events, recsys
from tests.workflows.made_up import TOY, events_file

EVENTS = clustered_events()


def test_a_sweep_equals_single_runs_is_saved_and_stays_out_of_the_results():
    common = ["--dataset", events_file(), "--set", "BPR.epochs=2", "--json"]
    single = recsys("run", "BPR", "--set", "BPR.embedding_size=8", *common).json["results"][0]
    swept = recsys("sweep", "BPR", "--over", "BPR.embedding_size=4, 8", *common).json
    assert [point["values"] for point in swept["results"]] == [{"embedding_size": 4}, {"embedding_size": 8}]
    assert swept["results"][0]["test"] != swept["results"][1]["test"] == single["test"]
    assert all(0 < point["seconds_per_epoch"] < point["seconds"] for point in swept["results"])
    experiment = Experiment.latest()
    assert [saved.to_json() for saved in saved_sweeps(experiment)] == [swept]
    assert [str(run.path) for run in experiment.runs()] == [single["path"]]


def test_compare_labels_a_sweeps_points_by_their_settings():
    swept = sweep(TOY, {"noise": [0.5, 50]}, events_file())
    content = recsys(
        "compare", *(point.run.path for point in swept.points), "--experiment", swept.experiment.path, "--json"
    ).json
    assert [result["model"] for result in content["results"]] == ["Toy (noise=0.5)", "Toy (noise=50.0)"]
    assert content["verdict"]["winner"] == content["baseline"] == "Toy (noise=0.5)"


def test_values_are_combined_or_taken_together():
    over = ["--over", "power=1,2", "--over", "steps=[1,2],[3]", "--dataset", events_file(), "--json"]
    combined, together = (
        [tuple(point["values"].values()) for point in recsys("sweep", TOY, *over, *more).json["results"]]
        for more in ([], ["--together"])
    )
    assert combined == [(1, [1, 2]), (1, [3]), (2, [1, 2]), (2, [3])]
    assert together == [(1, [1, 2]), (2, [3])]


def test_a_failed_or_interrupted_point_costs_only_itself():
    outcome = recsys("sweep", TOY, "--over", "mood=fails,fine", "--dataset", events_file())
    assert outcome.code == 1
    assert "mood=fails failed: RuntimeError: out of sorts" in outcome.stderr
    assert outcome.stderr.index("out of sorts") < outcome.stderr.index("mood=fine"), "the cause comes at once"
    assert "\nfine " in outcome.stdout
    experiment = run("Pop", EVENTS, out="other").experiment
    with pytest.raises(KeyboardInterrupt):
        sweep(TOY, {"power": [1, 2, 3]}, EVENTS, settings={"Toy.diary": "diary", "Toy.interrupt_at": 3}, out="other")
    assert [point.values["power"] for point in saved_sweeps(experiment)[0].points] == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", TOY, "--over", "powr=1,2"], "Did you mean 'power'"),
        (["sweep", TOY, "--over", "power=1,x"], "Toy.power"),
        (["sweep", TOY, "--over", "power"], "needs a setting and its values"),
        (["sweep", TOY, "--over", "protocol.seed=1,2"], "change the split"),
        (["sweep", TOY, "--over", "power=1,2", "--over", "noise=1", "--together"], "same number"),
        (["run", TOY, "--seeds", "0"], "--seeds"),
        (["run", TOY, "--jobs", "0"], "--jobs"),
        (["run", TOY, "--jobs", "2", "--scheduler", "unused"], "not both"),
    ],
)
def test_mistakes_are_named_before_any_work(arguments, message, tmp_path):
    outcome = recsys(*arguments)
    assert outcome.code == 1
    assert message in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_seeds_add_a_spread_to_the_first_seeds_run():
    data = ["--dataset", events_file()]
    singles = [run(TOY, "events.csv", seed=seed, out="singles").runs[0].record.test for seed in (5, 6, 7)]
    assert "over seeds" in recsys("run", TOY, *data, "--seed", 5, "--seeds", 3).stdout
    (result,) = recsys("compare", "--json").json["results"]
    figures = [test["ndcg@10"] for test in singles]
    assert result["test"] == pytest.approx(result["spread"]["mean"])
    assert (result["spread"]["seeds"], result["spread"]["test"]) == ([5, 6, 7], singles)
    assert result["spread"]["mean"]["ndcg@10"] == pytest.approx(fmean(figures))
    assert result["spread"]["std"]["ndcg@10"] == pytest.approx(stdev(figures))
    assert "spread" not in recsys("run", TOY, *data, "--seed", 5, "--json").json["results"][0]


def test_seeds_may_finish_in_any_order(monkeypatch):
    in_order = executors._in_this_process
    monkeypatch.setattr(executors, "_in_this_process", lambda *arguments: reversed(list(in_order(*arguments))))
    runs = run([TOY, "Random"], EVENTS, seed=1, seeds=3).runs
    assert [(saved.model, saved.spread().seeds) for saved in runs] == [("Toy", [1, 2, 3]), ("Random", [1, 2, 3])]


def test_one_model_file_or_value_is_taken_wherever_a_list_is():
    events = clustered_events()
    Path("mine.yaml").write_text("k: 7\n")
    (result,) = run("ItemKNN", events, configs="mine.yaml").runs
    assert (result.model, result.record.settings["k"]) == ("ItemKNN", 7)
    assert [point.values for point in sweep("ItemKNN", {"k": "12"}, events).points] == [{"k": 12}]
