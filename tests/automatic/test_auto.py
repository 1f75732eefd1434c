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

from recsys_plugins import Bundle, Experiment, UserError, auto, export, fit
from recsys_plugins.automatic import budget, running, schedule, steps
from recsys_plugins.automatic.protocol import choose_protocol
from recsys_plugins.automatic.worker import DIED, TIMED_OUT, Worker
from recsys_plugins.data.dataset import Data
from recsys_plugins.execution.tasks import Failure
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
    monkeypatch.setattr(running, "suitable_models", lambda *_: ["Pop", "BuyAgain", "CosineCF"])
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
    assert shown["gain"]["mean"] == pytest.approx(winner["test"][LEAD] - results["Pop"]["test"][LEAD])
    assert shown["gain"]["ci"][0] > 0 and shown["summary"][-1] == "To serve it: recsys serve best"
    bundle = Bundle("best")
    assert (bundle.manifest.model, bundle.manifest.refit) == (shown["winner"], True)
    assert shown["winner"] in Path(shown["report"]).read_text("utf-8")

    (empty := tmp_path / "empty").mkdir()
    os.chdir(empty)
    for line in shown["commands"]:
        if not line.startswith("recsys report"):
            assert recsys(*shlex.split(line)[1:]).code == 0, line
    assert Experiment.latest().run(shown["winner"]).record.test == winner["test"]
    assert Bundle("best").for_user("u1") == bundle.for_user("u1")


def test_what_overruns_is_stopped_and_named_and_more_minutes_go_on(machine, few_models):
    machine.costs = {"CosineCF": 500, "search": 500, "refit": 500}
    short = auto(purchases(), minutes=1)
    assert machine.now <= 1.25 * 60
    assert "CosineCF" in short.skipped and short.winner.model == "BuyAgain"
    assert not Bundle("bundle").manifest.refit
    text = " ".join(short.summary())
    assert "lack of time: CosineCF" in text and "no time to refit" in text

    longer = auto(purchases(), minutes=600)
    assert not longer.skipped and Bundle("bundle").manifest.refit
    assert Counter(machine.done)["BuyAgain"] == Counter(machine.done)["CosineCF"] == 1


def test_after_an_interruption_the_same_command_goes_on_with_the_time_that_is_left(machine, few_models):
    machine.costs = {"BuyAgain": 100, "CosineCF": "Ctrl-C"}
    with pytest.raises(KeyboardInterrupt):
        auto(purchases(), minutes=5)
    # This would fit into the share that a quick model gets of the whole budget.
    machine.costs, machine.done = {"CosineCF": 90}, []
    resumed = auto(purchases(), minutes=5)
    assert "CosineCF" in resumed.skipped and not {"Pop", "BuyAgain"} & set(machine.done)

    machine.done = []
    assert auto(purchases(), minutes=5).winner.identity == resumed.winner.identity
    assert not {"CosineCF", "search", "tune_mix"} & set(machine.done)


def test_a_runner_up_that_is_too_slow_to_refit_does_not_prevent_tuning(machine, few_models, monkeypatch):
    monkeypatch.setattr(schedule, "_fit_seconds", lambda run: 1000 if run.model == "CosineCF" else 0.1)
    outcome = auto(purchases(), minutes=10)
    assert "search" in machine.done and "tuning BuyAgain" not in outcome.skipped


def test_on_noise_it_says_that_nothing_beats_popularity(machine, few_models):
    outcome = auto(purchases(users=60, loyalty=0), minutes=10, protocol="next-basket")
    assert outcome.results.experiment.split.protocol.name == "next-basket"
    assert any(line.startswith("Nothing clearly beats popularity") for line in outcome.summary())


def test_an_interval_above_zero_beside_a_large_p_is_explained(machine, few_models, monkeypatch):
    outcome = auto(purchases(), minutes=10)
    assert outcome.gain.significant and "by luck" not in " ".join(outcome.summary())
    monkeypatch.setattr(type(outcome), "gain", replace(outcome.gain, p_value=0.2))
    assert "by luck. p allows for this" in " ".join(outcome.summary())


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
