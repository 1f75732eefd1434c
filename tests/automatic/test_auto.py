import os
import shlex
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_plugins import Bundle, Experiment, UserError, auto, compare, export, fit, run, run_hybrid, tune_hybrid
from recsys_plugins.automatic import budget, running, schedule, steps
from recsys_plugins.automatic.protocol import choose_protocol
from recsys_plugins.automatic.worker import DIED, TIMED_OUT, Worker
from recsys_plugins.data.dataset import Data
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.models import candidates
from recsys_plugins.report.conclusions import Conclusions
from tests.helpers import clustered_events, purchases, python, recsys

LEAD = "ndcg@10"


class Machine:
    """A worker in this process, under a made-up clock. A step takes the seconds that `costs` gives it, or else one."""

    preload_seconds = 0

    def __init__(self):
        self.now, self.costs, self.done = 0, {}, []

    def attempt(self, seconds, function, *arguments):
        model = getattr(arguments[-2], "model", None) if function is steps.train else None
        name = "refit" if function is steps.export_run and arguments[-2] else model or function.__name__
        if (cost := self.costs.get(name, 1)) == "Ctrl-C":
            raise KeyboardInterrupt
        if seconds is not None and cost > seconds:
            self.now += max(seconds, 0)
            return TIMED_OUT
        self.now += cost
        self.done.append(name)
        return function(*arguments)


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(running, "Worker", lambda modules: nullcontext(machine))
    monkeypatch.setattr(budget, "monotonic", lambda: machine.now)
    monkeypatch.setattr(steps, "MAX_TRIALS", 2)
    return machine


@pytest.fixture
def few_models(monkeypatch):
    monkeypatch.setattr(running, "suitable_models", lambda *_: ["Pop", "BuyAgain", "EASE"])
    monkeypatch.setattr(candidates, "SMALL_ITEMS", 0)  # This gives EASE a time limit.
    monkeypatch.setattr(schedule, "_MIXING_METHODS", ["logistic"])
    monkeypatch.setattr(steps, "report", lambda *_: None)
    monkeypatch.setattr(steps, "commands", lambda _: [])


def test_it_ships_the_winner_on_validation_and_its_commands_repeat_that(machine, tmp_path):
    purchases(users=80).to_csv(file := tmp_path / "sales.csv", index=False)
    options = ["--minutes", 60, "--to", "best", "--set", "TwoTower.epochs=1"]
    shown = recsys("auto", "--dataset", file, *options, "--json").json
    results = {result["model"]: result for result in shown["results"]}
    assert results.keys() >= {"Pop", "Trending", "BuyAgain", "CosineCF", "Transitions", "ALS", "EASE", "TwoTower"}
    assert not shown["failed"] and not shown["skipped"] and "repeats graded" in shown["protocol"]
    assert {"search", "tune_mix"} <= set(machine.done)
    winner = results[shown["winner"]]
    assert winner["valid"][LEAD] >= max(r["valid"][LEAD] for name, r in results.items() if name != "MixedHybrid")
    popular = max(results["Pop"], results["Trending"], key=lambda result: result["test"][LEAD])
    assert shown["gain"]["mean"] == pytest.approx(winner["test"][LEAD] - popular["test"][LEAD])
    assert shown["gain"]["baseline"] == popular["model"] and shown["checks"]
    assert shown["gain"]["ci"][0] > 0 and shown["summary"][-1] == "To serve it: recsys serve best"
    bundle = Bundle("best")
    assert (bundle.manifest.model, bundle.manifest.refit) == (shown["winner"], True)
    assert shown["winner"] in Path(shown["report"]).read_text("utf-8")

    cart = ["recommend", "best", "--history", "i2", "--json"]
    plain, only_new = recsys(*cart), recsys(*cart, "--only", "new")
    assert "i2" in [item["item_id"] for item in plain.json["items"]] and "add --only new" in plain.stderr
    assert "i2" not in [item["item_id"] for item in only_new.json["items"]] and "--only" not in only_new.stderr

    (empty := tmp_path / "empty").mkdir()
    os.chdir(empty)
    for line in shown["commands"]:
        if not line.startswith("recsys report"):
            assert recsys(*shlex.split(line)[1:]).code == 0, line
    assert Experiment.latest().run(shown["winner"]).record.test == winner["test"]
    assert Bundle("best").for_user("u1") == bundle.for_user("u1")


def test_what_overruns_is_stopped_and_named_and_more_minutes_go_on(machine, few_models):
    machine.costs = {"EASE": 500, "search": 500, "refit": 500}
    short = auto(purchases(), minutes=1)
    assert machine.now <= 1.25 * 60
    assert "EASE" in short.skipped and short.winner.model == "BuyAgain"
    assert not Bundle("bundle").manifest.refit
    text = " ".join(short.summary())
    assert "lack of time: EASE" in text and "no time to refit" in text

    longer = auto(purchases(), minutes=600)
    assert not longer.skipped and Bundle("bundle").manifest.refit
    assert Counter(machine.done)["BuyAgain"] == Counter(machine.done)["EASE"] == 1


def test_after_an_interruption_the_same_command_goes_on_with_the_time_that_is_left(machine, few_models):
    machine.costs = {"BuyAgain": 100, "EASE": "Ctrl-C"}
    with pytest.raises(KeyboardInterrupt):
        auto(purchases(), minutes=5)
    # This would fit into the share that a quick model gets of the whole budget.
    machine.costs, machine.done = {"EASE": 90}, []
    resumed = auto(purchases(), minutes=5)
    assert "EASE" in resumed.skipped and not {"Pop", "BuyAgain"} & set(machine.done)

    machine.done = []
    assert auto(purchases(), minutes=5).winner.identity == resumed.winner.identity
    assert not {"EASE", "search", "tune_mix"} & set(machine.done)


def test_a_runner_up_that_is_too_slow_to_refit_does_not_prevent_tuning(machine, few_models, monkeypatch):
    monkeypatch.setattr(schedule, "_fit_seconds", lambda run: 1000 if run.model == "EASE" else 0.1)
    outcome = auto(purchases(), minutes=10)
    assert "search" in machine.done and "tuning BuyAgain" not in outcome.skipped


def test_on_noise_it_says_that_nothing_beats_popularity(machine, few_models):
    outcome = auto(purchases(users=60, loyalty=0), minutes=10, protocol="next-basket")
    assert outcome.results.experiment.split.protocol.name == "next-basket"
    assert any(line.startswith("Nothing clearly beats popularity") for line in outcome.summary())


def test_an_interval_above_zero_beside_a_large_p_is_explained(machine, few_models, monkeypatch):
    outcome = auto(purchases(), minutes=10)
    assert outcome.gain.significant and "by luck" not in " ".join(outcome.summary())
    monkeypatch.setitem(vars(outcome.conclusions), "gain", replace(outcome.gain, p_value=0.2))
    assert "by luck. p allows for this" in " ".join(outcome.summary())


def test_the_quick_models_run_whatever_the_budget_and_the_others_are_named(machine, monkeypatch):
    monkeypatch.setattr(steps, "report", lambda *_: None)
    monkeypatch.setattr(steps, "commands", lambda _: [])
    outcome = auto(purchases(users=60, loyalty=0), minutes=0.001)
    quick = ["Pop", "Trending", "BuyAgain", "CosineCF", "Transitions", "ALS", "GraphFilter", "EASE"]
    assert [saved.model for saved in outcome.results.runs] == quick
    text = " ".join(outcome.summary())
    assert outcome.winner.model in ("Pop", "Trending") and outcome.gain is None
    assert "says nothing about TwoTower" in text and "bestsellers" not in text


def test_on_resuming_it_uses_only_its_own_runs(machine, few_models):
    first = auto(events := purchases(), minutes=10)
    settings = {"protocol.repeats": True, "BuyAgain.half_life": 0.01, "EASE.reg_weight": 1e6}
    foreign = run(["BuyAgain", "EASE", "CosineCF"], events, "time", settings)
    assert foreign.experiment.path == first.results.experiment.path
    run_hybrid(foreign.experiment, tune_hybrid(foreign.experiment, ["BuyAgain", "EASE"], "fusion", 2).choice)
    assert Conclusions.of_auto(foreign.experiment).sentences() == first.conclusions.sentences()

    machine.done = []
    resumed = auto(events, minutes=10)
    assert [saved.path for saved in resumed.results.runs] == [saved.path for saved in first.results.runs]
    assert not {"BuyAgain", "EASE", "search"} & set(machine.done)
    assert Bundle("bundle").manifest.members == first.manifest.members


def with_a_passing_fad():
    """Ten evergreen items sell every day. Those of a fad take over in validation, after fads that lasted only a day."""
    rng, rows = np.random.default_rng(0), []
    for day in range(20):
        fad = range(100 + 10 * min(day, 15), 110 + 10 * min(day, 15))
        for user in range(30):
            items = rng.choice(fad, 4, replace=False).tolist() + ([] if day > 15 else rng.choice(10, 3).tolist())
            rows += [(f"u{user}", f"i{item}", pd.Timestamp(2024, 1, 1 + day)) for item in items]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


@pytest.mark.parametrize("has_time_to_check", [True, False])
def test_settings_that_suit_only_the_validation_period_are_set_aside(
    machine, few_models, monkeypatch, has_time_to_check
):
    def plan(models, settings, seed):
        return [(job, {"half_life": [0.1]} if space else {}) for job, space in real_plan(models, settings, seed)]

    real_plan, machine.costs = steps.plan, {} if has_time_to_check else {"check_earlier_periods": 10**6}
    monkeypatch.setattr(running, "suitable_models", lambda *_: ["Pop", "Trending"])
    monkeypatch.setattr(schedule, "_MIXING_METHODS", [])
    monkeypatch.setattr(schedule, "_MIN_SHARE_OF_BEST", 0)
    monkeypatch.setattr(steps, "plan", plan)
    cuts = {"protocol.repeats": True, "protocol.valid_from": "2024-01-17", "protocol.test_from": "2024-01-19"}
    outcome = auto(with_a_passing_fad(), minutes=600, protocol="time", settings=cuts)
    text, experiment = " ".join(outcome.summary()), outcome.results.experiment
    assert outcome.winner.record.tuned == (not has_time_to_check)
    assert Experiment.latest().path == experiment.path and compare(experiment).winner.run.path == outcome.winner.path
    if not has_time_to_check:
        assert "could not be checked in earlier periods" in text and "checking the tuned Trending" in outcome.skipped
        return
    assert "The tuned Trending was set aside" in text
    check, against_leader = outcome.to_json()["checks"]
    assert (check["rival"], against_leader["rival"]) == ("the default Trending", "the default Pop")
    (earlier,) = map(Experiment, experiment.path.glob("auto/earlier/*/"))
    assert earlier.split.parts["test"]["timestamp"].max() == pd.Timestamp(2024, 1, 16)
    default, tuned = (saved.record for saved in earlier.runs() if saved.model == "Trending")
    gaps = [tuned.valid[LEAD] - default.valid[LEAD], tuned.test[LEAD] - default.test[LEAD]]
    assert [gap["mean"] for gap in check["by_period"]] == pytest.approx(gaps, abs=1e-5)
    assert check["overall"]["mean"] == pytest.approx(np.mean(gaps), abs=1e-5) and not check["holds"]


def test_a_bundle_of_other_data_is_replaced_only_by_force(machine, few_models):
    export(fit("Pop", clustered_events()), "bundle")
    with pytest.raises(UserError, match="--force"):
        auto(purchases(), minutes=10)
    assert not list(Path("saved").glob("*/runs/*"))
    assert auto(purchases(), minutes=10, force=True).manifest.users == 40


def in_sittings():
    """Each user comes once, so a split by time has nobody who returns."""
    return clustered_events().assign(timestamp=lambda rows: np.arange(len(rows)))


@pytest.mark.parametrize(
    ("data", "name", "repeats", "reason"),
    [
        (Data("", purchases()), "time", True, "had before"),
        (Data("", clustered_events()), "time", False, "has times"),
        (Data("", clustered_events().drop(columns="timestamp")), "loo", False, "no times"),
        (Data("", clustered_events(), times_are_positions=True), "loo", False, "an order"),
        (Data("", clustered_events().assign(timestamp=1_700_000_000)), "loo", False, "returning users"),
        (Data("", in_sittings()), "next-click", False, "are new"),
        (Data("", in_sittings().assign(timestamp=lambda rows: rows.index // 10)), "loo", False, "returning users"),
    ],
)
def test_the_protocol_is_the_closest_to_live_use(data, name, repeats, reason):
    chosen = choose_protocol(data, {})
    assert (chosen.name, chosen.repeats, reason in chosen.reason) == (name, repeats, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--minutes", 0], "--minutes"), (["--minutes", "nan"], "--minutes"), (["--to", "."], "holds other files")],
)
def test_mistakes_are_named_before_any_work(arguments, message):
    pd.DataFrame({"a": [1]}).to_csv("notes.csv")
    outcome = recsys("auto", *arguments)
    assert (outcome.code, message in outcome.stderr, Path("saved").exists()) == (1, True, False)


def test_a_worker_can_be_stopped_and_outlives_its_jobs():
    worker = Worker()
    first = worker.attempt(None, os.getpid)
    assert isinstance(worker.attempt(None, int, "x"), Failure) and worker.attempt(None, os.getpid) == first
    assert worker.attempt(0.05, time.sleep, 600) == TIMED_OUT
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)
    assert worker.attempt(None, os._exit, 1) == DIED
    worker.close()


def test_a_killed_command_leaves_no_worker_behind():
    script = """
import os, signal, threading, time
from recsys_plugins.automatic.worker import Worker
worker = Worker()
print(worker.attempt(None, os.getpid), flush=True)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()
worker.attempt(None, time.sleep, 600)
"""
    # The worker holds the same standard output, so that ends only when both have.
    assert python("-c", script, timeout=300).stdout.strip().isdecimal()
