"""Cases in which a results table could be misleading, with no warning to the user."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from recsys_plugins import Experiment, UserError, compare, run, tune
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.execution import executors
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.workflows.saved_models import refit_on_everything
from tests.helpers import clustered_events, recsys
from tests.workflows.made_up import TOY, add_run, events_file, experiment_in

EVENTS = clustered_events()
LEAD = "ndcg@10"


@pytest.mark.parametrize(
    ("protocol", "refit", "refitted", "informed"),
    [
        ("loo", None, [False, True], [True, True]),
        ("time", None, [True, True], [True, True]),
        ("ratio", None, [False, False], [False, False]),
        ("loo", False, [False, False], [True, False]),
    ],
)
def test_every_model_knows_the_same_rows_at_test(protocol, refit, refitted, informed):
    options = ["--dataset", events_file(), "--protocol", protocol, "--set", f"protocol.refit={json.dumps(refit)}"]
    table = recsys("run", TOY, "Pop", *options).stdout
    runs = Experiment.latest().runs()
    assert ["valid" in saved.record.trained_on for saved in runs] == refitted
    assert [saved.record.saw_validation_items for saved in runs] == informed
    assert ("only models that take a history" in table) == (refit is False) and "*" not in table

    split, lists = runs[1].split, runs[1].lists("test")
    counts = np.bincount(split.rows(*runs[1].record.trained_on)["item"], minlength=split.item_ids.size)
    assert (np.diff(counts[lists.items[1, :10]]) <= 0).all()


def test_a_run_is_refitted_with_the_settings_that_it_resolved():
    (saved,) = run("ALS", EVENTS, settings={"ALS.embedding_size": 4}).runs
    assert saved.record.settings["alpha"] is None and saved.record.resolved["alpha"] > 1
    file = saved.path / "run.json"
    content = json.loads(file.read_text())
    content["resolved"]["alpha"] = 17.0  # as an earlier formula might have given
    file.write_text(json.dumps(content))
    assert refit_on_everything(Experiment.latest().run("ALS")).model.settings.alpha == 17


@pytest.mark.parametrize("name", ["test.parquet", "valid.parquet", "test_negatives.parquet", "split.json"])
def test_a_damaged_split_is_refused_and_run_repairs_it(name):
    command = ["run", "--dataset", events_file(), "--set", "protocol.negatives=5"]
    recsys(*command, "Pop")
    before = recsys("recommend", "Pop", "--user", "u1", "--json").json
    (Experiment.latest().path / "split" / name).unlink()
    for asked in (["recommend", "Pop", "--user", "u1"], ["export", "Pop", "--to", "bundle"], ["compare"]):
        outcome = recsys(*asked)
        assert outcome.code == 1 and f"{name} is missing" in outcome.stderr
    assert "Repairing" in recsys(*command, "Random").stderr
    assert recsys("recommend", "Pop", "--user", "u1", "--json").json == before


def test_paired_tests_use_each_users_mean_over_the_seeds():
    results = run([TOY, "Random"], EVENTS, seeds=3)
    stage = results.experiment.split.stage("test")
    toy, chance = (
        np.mean([per_user(saved.lists("test"), stage, [10])[LEAD] for saved in first.seed_runs()], axis=0)
        for first in results.runs
    )
    first, second = compare(results.experiment).standings
    assert first.test[LEAD] == pytest.approx(toy.mean()) != results.runs[0].record.test[LEAD]
    assert second.difference.p_value == pytest.approx(stats.ttest_rel(chance, toy).pvalue)
    assert results.to_frame()[LEAD].tolist() == pytest.approx([toy.mean(), chance.mean()])


def test_the_verdict_calls_a_tie_a_tie_and_chooses_on_validation_alone():
    experiment = experiment_in("saved")
    for name, skill, seed, test_skill in [("A", 2, 0, 2), ("Twin", 2, 0, 2), ("Poor", 0, 1, 0), ("Late", 1, 2, 9)]:
        add_run(experiment, name, skill, seed, test_skill)
    verdict = compare(experiment, baseline="Poor").verdict
    assert (verdict.winner, verdict.better, verdict.tied, verdict.worse) == ("A", ["Late"], ["Twin"], ["Poor"])
    assert "ties with Twin" in str(verdict) and not verdict.clear
    assert compare(experiment, ["A", "Poor"]).verdict.clear


def test_the_random_model_is_never_the_winner():
    noise = EVENTS.assign(item_id=np.random.default_rng(0).integers(48, size=len(EVENTS)))
    comparisons = [compare(run(["Random", "Pop"], noise, seed=seed).experiment) for seed in range(4)]
    assert any(comparison.standings[0].name == "Random" for comparison in comparisons)
    assert {comparison.verdict.winner for comparison in comparisons} == {"Pop"}


def test_a_tuned_run_stays_beside_a_later_plain_one_and_in_its_hybrid():
    tuned, data = tune(TOY, 10, events_file()), ["--dataset", "events.csv"]
    recsys("run", "Pop", *data)
    best = recsys("tune-hybrid", "--json").json["best"]
    assert "kept under the name Toy-tuned" in recsys("run", TOY, *data).stderr
    figures = {result["model"]: result["test"] for result in recsys("compare", "--json").json["results"]}
    assert figures["Toy-tuned"] == tuned.run.record.test != figures["Toy"]
    assert recsys("run-hybrid", "--json").json["results"][-1]["valid"] == pytest.approx(best["valid"])

    recsys("run-hybrid", "--shares", "Toy-tuned=1,Toy=1")
    items = recsys("recommend", "MixedHybrid(1:1)", "--user", "u1", "--json").json["items"]
    assert [item["model"] for item in items[:2]] == ["Toy-tuned", "Toy"]
    recsys("run", TOY, *data, "--config", tuned.config)
    assert "Toy-tuned" not in Experiment.latest().current()


def test_a_trial_whose_worker_died_is_tried_again(monkeypatch):
    unbroken, run_job = tune(TOY, 4, EVENTS, out="unbroken"), executors.result_or_failure
    best = unbroken.run.record.settings
    with monkeypatch.context() as patch:
        dead = Failure("Its process died.", transient=True)
        patch.setattr(
            executors, "result_or_failure", lambda *asked: dead if asked[2].settings == best else run_job(*asked)
        )
        broken = tune(TOY, 4, EVENTS)
    assert broken.best.values != unbroken.best.values and "cut off" in broken.run.record.notes[-1]
    resumed = tune(TOY, 4, EVENTS)
    assert resumed.run.identity == unbroken.run.identity
    assert resumed.config.read_text() == unbroken.config.read_text()


@pytest.mark.parametrize("name", ["Toy.yaml", "toy.yaml", "TOY.yml"])
def test_a_settings_file_is_read_and_named_however_it_is_spelt(name, capsys):
    (folder := Path("configs/models")).mkdir(parents=True)
    (folder / name).write_text("power: 2")
    (folder / "Toys.yaml").write_text("power: 3")
    assert run(TOY, EVENTS).runs[0].record.settings["power"] == 2
    said = capsys.readouterr().err
    assert f"from configs/models/{name}" in said and "Toys.yaml is not read" in said
    (folder / "tOy.yml").write_text("power: 4")
    with pytest.raises(UserError, match="Keep one"):
        run(TOY, EVENTS)


def test_older_data_is_not_taken_for_that_of_a_failed_run():
    recsys("run", "Pop", "--dataset", events_file())
    recsys("run", TOY, "--dataset", "events.csv", "--set", "Toy.mood=fails")
    assert "Warning" not in recsys("compare").stderr
    EVENTS[1:].to_csv("newer.csv", index=False)
    assert recsys("export", "Pop", "--to", "bundle").code == 0
    for failing in (["newer.csv", "--set", "Toy.mood=fails"], ["absent.csv"]):
        assert recsys("run", TOY, "--dataset", *failing).code == 1
        assert f"The last run, on {failing[0]}, has no results" in recsys("compare").stderr
        assert recsys("recommend", "bundle", "--user", "u1").stderr == ""
        with pytest.raises(UserError, match="--experiment"):
            Experiment.latest(strict=True)
    recsys("run", "Pop", "--dataset", "newer.csv")
    assert Experiment.latest(strict=True).path.name.startswith("newer")


def test_an_option_of_one_value_cannot_be_repeated():
    outcome = recsys("run", "Pop", "--dataset", "a.csv", "--json", "--json", "--dataset=b.csv")
    assert outcome.code == 1 and "--dataset takes one value" in outcome.stderr
