import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from joblib.externals.loky import cpu_count

from recsys_plugins import Experiment, UserError, run, study
from recsys_plugins.execution import cluster
from recsys_plugins.execution.executors import Workers
from recsys_plugins.execution.job import Job
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.workflows.saved_models import reopen
from recsys_plugins.workflows.tuning import tune
from tests.helpers import clustered_events, python, split_of
from tests.workflows.made_up import TOY, diary_lines, write_plugin

EVENTS = clustered_events()


def identities(results):
    assert not results.failed
    experiment = results.experiment
    return [sorted(repeat.identity for repeat in [run, *experiment.runs(run.seeds_group)]) for run in results.runs]


def test_processes_give_the_same_runs():
    options = {"settings": {"BPR.epochs": 2, "Toy.diary": "diary"}, "seeds": 2}
    apart = run([TOY, "BPR"], EVENTS, jobs=2, out="apart", **options)
    assert str(os.getpid()) not in [pid for pid, _, _ in diary_lines()]
    assert identities(apart) == identities(run([TOY, "BPR"], EVENTS, **options))


def test_processes_share_the_cores_and_one_that_dies_costs_only_its_job(monkeypatch):
    # A local function is sent whole, so the processes do not have to import this file, and torch with it.
    def report_or_die(split, job):
        if job.model == "dies":
            os._exit(9)
        return os.getpid(), int(os.environ["OMP_NUM_THREADS"])

    monkeypatch.setenv("OMP_NUM_THREADS", "1000")
    jobs = [Job(name, name, {}, 0) for name in ("a", "dies", "b", "c")]
    with Workers(processes=2).start(split_of(EVENTS), len(jobs)) as execute:
        outcomes = dict(execute(report_or_die, jobs))
    assert isinstance(outcomes.pop(1), Failure)
    assert [threads for _, threads in outcomes.values()] == [max(cpu_count() // 2, 1)] * 3
    assert not any(psutil.pid_exists(pid) for pid, _ in outcomes.values())


def test_processes_that_made_progress_bars_end_without_a_warning():
    script = """
from tqdm import tqdm
from recsys_plugins.execution.executors import Workers

with Workers(processes=2).start(None, 2) as execute:
    print(dict(execute(lambda split, job: sum(tqdm([job], disable=True)), [3, 4])) == {0: 3, 1: 4})
"""
    outcome = python("-c", script)
    assert outcome.stdout == "True\n" and "leaked" not in outcome.stderr


@pytest.fixture
def scheduler(tmp_path):
    """A real scheduler, and two workers of two threads with folders of their own, which nothing restarts."""
    from distributed import Client, LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=0, processes=True, **loopback) as local, Client(local, set_as_default=False) as client:
        workers = []
        for name in ("first", "second"):
            (folder := tmp_path / name).mkdir()
            options = "--no-nanny --nthreads 2 --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
            command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, *options.split()]
            workers.append(subprocess.Popen([*command, "--local-directory", folder], cwd=folder))
        try:
            client.wait_for_workers(2, timeout=180)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_gives_the_same_results_and_losing_a_worker_loses_none(scheduler, monkeypatch):
    address, workers = scheduler
    remote, local = tune(TOY, 10, EVENTS, scheduler=address, out="remote"), tune(TOY, 10, EVENTS)
    assert [(t.values, t.valid) for t in remote.trials] == [(t.values, t.valid) for t in local.trials]
    assert (remote.run.identity, remote.run.record.source) == (local.run.identity, TOY)

    plan = {"datasets": [EVENTS], "models": ["Pop", write_plugin()], "trials": 2, "seeds": 2}
    remote = study(plan, "remote", scheduler=address)
    assert not remote.failed and remote.to_frame().equals(study(plan).to_frame())
    assert reopen(Experiment.latest("remote").run("Mine")), "the modules that it imports were sent along"

    settings = {"BPR.epochs": 2, "Toy.mood": "dies once", "Toy.diary": str(Path("diary").resolve())}
    results = run([TOY, "BPR"], EVENTS, settings=settings, seeds=4, scheduler=address, out="remote")
    assert sorted(worker.poll() or 0 for worker in workers) == [0, 9]
    assert len(diary_lines()) > 4
    assert not any(file in TOY for _, _, file in diary_lines()), "the model's file is sent, not read in place"
    assert identities(results) == identities(run([TOY, "BPR"], EVENTS, settings=settings, seeds=4))

    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    with pytest.raises(UserError, match="no workers"):
        run(TOY, EVENTS, settings={"Toy.mood": "dies"}, scheduler=address, out="remote")


def test_a_scheduler_that_is_down_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="No Dask scheduler answers"):
            run("Pop", EVENTS, scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")
