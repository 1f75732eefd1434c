import shlex
from pathlib import Path
from statistics import median

import pytest

from recsys_plugins import UserError, run
from recsys_plugins.data.split import Split
from recsys_plugins.models.registry import BUILT_IN
from recsys_plugins.models.settings import Range
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.trials import saved_searches
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.search import Search
from recsys_plugins.workflows.spaces import search_space
from recsys_plugins.workflows.tuning import tune
from tests.helpers import clustered_events, recsys
from tests.workflows.made_up import TOY, diary_lines, events_file

EVENTS = clustered_events()
LEAD = "ndcg@10"


def outcomes(tuned):
    return [(trial.number, trial.values, trial.valid) for trial in tuned.trials]


def test_the_winner_is_a_config_that_run_accepts_and_never_a_default():
    data = ["--dataset", events_file()]
    before = recsys("run", TOY, *data, "--json").json["results"][0]
    outcome = recsys("tune", TOY, "--trials", 10, *data, "--json")
    tuned = outcome.json
    assert (tuned["trials"][0]["values"], tuned["trials"][0]["valid"]) == ({"noise": 3, "power": 1}, before["valid"])
    assert tuned["best"]["valid"][LEAD] == max(trial["valid"][LEAD] for trial in tuned["trials"])
    assert tuned["best"]["valid"][LEAD] > before["valid"][LEAD]
    assert tuned["results"][0]["valid"] == tuned["best"]["valid"]

    suggested = shlex.split(outcome.stderr.rpartition(": recsys ")[2])
    assert recsys(*suggested, *data, "--json").json["results"][0]["test"] == tuned["results"][0]["test"]
    assert recsys("run", TOY, *data, "--json").json["results"][0]["test"] == before["test"]
    assert {path.name for path in Path().iterdir()} == {"events.csv", "saved"}


def test_only_the_winner_is_tested_and_only_once(monkeypatch):
    stage, trainings_before_test = Split.stage, set()

    def watched(split, name):
        if name == "test" and Path("diary").exists():
            trainings_before_test.add(len(diary_lines()))
        return stage(split, name)

    monkeypatch.setattr(Split, "stage", watched)
    first = tune(TOY, 5, EVENTS, settings={"Toy.diary": "diary"})
    first.config.write_text("noise: 7\n")
    again = tune(TOY, 5, EVENTS, settings={"Toy.diary": "diary"})
    assert trainings_before_test == {6}
    assert len(diary_lines()) == 6
    assert [run.path for run in first.run.experiment.runs()] == [again.run.path]
    assert again.config.read_text() == "noise: 7\n"


def test_an_interrupted_search_resumes_and_ends_as_an_unbroken_one():
    settings = {"Toy.diary": "diary", "Toy.interrupt_at": 11}
    with pytest.raises(KeyboardInterrupt):
        tune(TOY, 12, EVENTS, settings=settings)
    (history,) = saved_searches(Experiment(next(Path("saved").iterdir())))
    assert len(history.trials()) == 10
    resumed = tune(TOY, 14, EVENTS, settings=settings)
    assert len(diary_lines()) == 14 + 2, "beside the trials: the interrupted one and the winner"
    assert outcomes(resumed) == outcomes(tune(TOY, 14, EVENTS, out="unbroken"))
    other_seed = tune(TOY, 2, EVENTS, settings=settings, seed=1)
    assert other_seed.trials[1].values != resumed.trials[1].values


def test_changed_code_starts_a_new_search():
    code = Path(TOY.rpartition(":")[0]).read_text()
    Path("mine.py").write_text(code)
    first = tune("mine.py:Toy", 1, EVENTS)
    Path("mine.py").write_text(code.replace("together + settings.noise", "-together + settings.noise"))
    assert tune("mine.py:Toy", 1, EVENTS).best.valid != first.best.valid


def test_failed_trials_are_recorded_and_a_small_space_is_not_repeated():
    Path("space.yaml").write_text("mood: [fine, fails]\nToy.power: [1, 2, three]\n")
    outcome = recsys("tune", TOY, "--space", "space.yaml", "--dataset", events_file())
    assert outcome.code == 0
    assert "RuntimeError: out of sorts" in outcome.stdout
    assert "(defaults)" in outcome.stdout
    trials = saved_searches(Experiment.latest())[0].trials()
    assert len(trials) == len({str(trial.values) for trial in trials}) == 6
    assert sum(trial.error is None for trial in trials) == 2
    with pytest.raises(UserError, match=r"Every trial failed.*out of sorts"):
        tune(TOY, 2, EVENTS, settings={"Toy.mood": "fails"})


def test_a_setting_that_is_set_is_not_searched_and_another_metric_can_decide():
    tuned = tune(TOY, 4, EVENTS, settings={"toy.power": 2}, metric="MRR")
    assert all(list(trial.values) == ["noise"] for trial in tuned.trials)
    assert tuned.run.record.settings["power"] == 2
    assert tuned.best.valid["mrr@10"] == max(trial.valid["mrr@10"] for trial in tuned.trials)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"nois": [1, 2]}}, "Did you mean 'noise'"),
        ({"space": {"noise": {"low": 2, "high": 1}}}, "low below high"),
        ({"space": {"noise": {"low": 0, "high": 1, "log": True}}}, "above zero"),
        ({"space": {"noise": {"min": 0, "high": 1}}}, "Unknown noise setting 'min'"),
        ({"space": {"noise": 3}}, "a range or a list"),
        ({"space": {"protocol.seed": [1, 2]}}, "change the split"),
        ({"space": "missing.yaml"}, "does not exist"),
        ({"settings": {"Toy.noise": 1, "Toy.power": 1}}, "--set fixes all"),
        ({"metric": "rmse"}, "Unknown metric"),
        ({"trials": 0}, "--trials"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        tune(TOY, dataset=EVENTS, **options)


@pytest.mark.parametrize("model", ["BPR", "ItemKNN", "EASE", "LightGCN", *sorted(BUILT_IN.keys() - {"Pop", "Random"})])
def test_every_declared_space_suggests_valid_settings(model):
    (job,) = plan_jobs([model], {}, 0)
    search = Search(search_space(job, None, []), seed=0, random_trials=5)
    changed = [job.with_settings(point) for _ in range(5) if (point := search.ask())]
    assert any(other != job for other in changed)


def test_the_search_learns_and_steers_clear_of_failures():
    search, distances = Search({"x": Range(low=1, high=1000)}, seed=0, random_trials=8), []
    for _ in range(40):
        point = search.ask()
        assert isinstance(point["x"], int)
        distances.append(abs(point["x"] - 150))
        search.tell(point, float("inf") if point["x"] > 700 else distances[-1])
    assert median(distances[-20:]) < 150, "at random it would be 350"


def test_set_wins_over_a_config_and_a_config_belongs_to_one_model():
    Path("Toy.yaml").write_text("noise: 1\npower: 2\n")
    toy, _ = run([TOY, "Pop"], EVENTS, settings={"Toy.power": 3}, configs=["Toy.yaml"]).runs
    assert (toy.record.settings["noise"], toy.record.settings["power"]) == (1, 3)
    Path("BPR.yaml").write_text("epochs: 1\n")
    with pytest.raises(UserError, match="not named after"):
        run("Pop", EVENTS, configs=["BPR.yaml"])
