import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins import Experiment, UserError, run
from tests.helpers import ROOT, clustered_events, python, recsys
from tests.workflows.made_up import events_file

EVENTS = clustered_events()
QUICK = {"BPR.epochs": 2, "TwoTower.epochs": 1}
ODD = ROOT / "tests" / "bridge" / "odd_models.py"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_keeps_all_that_it_needs_without_pickle():
    (saved,) = run("BPR", settings={"BPR.epochs": 1}, seed=7).runs
    assert {path.suffix for path in contents("saved")} == {".json", ".parquet", ".safetensors"}
    record = json.loads((saved.path / "run.json").read_text())
    assert (record["format_version"], record["seed"], record["settings"]["embedding_size"]) == (3, 7, 64)
    assert record["versions"]["recbole"] == "1.2.1"
    assert len(pd.read_parquet(saved.path / "item_ids.parquet")) == 1682

    parts = {part: pd.read_parquet(saved.experiment.path / "split" / f"{part}.parquet") for part in ("train", "valid")}
    valid, test = (pd.read_parquet(saved.path / f"{stage}_topk.parquet") for stage in ("valid", "test"))
    assert test.columns.tolist() == ["user_id", "item_id", "rank", "score"]
    assert test["rank"].tolist() == list(range(1, 101)) * 943
    assert [len(lists.merge(parts["train"])) for lists in (valid, test)] == [0, 0]
    assert len(test.merge(parts["valid"])) == 0 < len(valid.merge(parts["valid"]))


def test_the_same_command_gives_the_same_lists_in_any_order_of_models():
    first = run(["BPR", "TwoTower"], EVENTS, settings=QUICK)
    second = run(["TwoTower", "BPR"], EVENTS, settings=QUICK)
    other_seed = run(["BPR", "TwoTower"], EVENTS, settings=QUICK, seed=1)
    assert first.experiment.path == second.experiment.path == other_seed.experiment.path
    assert [saved.identity for saved in first.runs] == [saved.identity for saved in reversed(second.runs)]
    for one, other in zip(first.runs, other_seed.runs, strict=True):
        assert (one.lists("test").items != other.lists("test").items).any()


def test_changed_data_or_protocol_is_another_experiment():
    changed = EVENTS.assign(rating=EVENTS["rating"].mask(EVENTS.index == 0, 2.5))
    results = [run("Pop", EVENTS), run("Pop", changed), run("Pop", EVENTS, settings={"protocol.topk": 5})]
    assert len({result.experiment.path for result in results}) == 3
    assert Experiment.latest().path == results[-1].experiment.path


def test_a_kill_while_saving_and_a_second_command_damage_nothing():
    options = ["--dataset", events_file(), "--set", "protocol.depth=20"]

    def start(*models):
        return subprocess.Popen([sys.executable, ROOT / "run_model.py", *models, *options], stdout=subprocess.DEVNULL)

    killed, whole = start("Pop", f"{ODD}:Killed"), start("Pop", "Random")
    assert (killed.wait(), whole.wait()) == (-9, 0)
    (path,) = Path("saved").iterdir()
    runs = Experiment(path).runs()
    assert sorted(saved.model for saved in runs) == ["Pop", "Pop", "Random"]
    assert all(saved.lists("test").items[1:].all() for saved in runs)


def test_a_full_disk_costs_only_what_does_not_fit():
    run("Pop", EVENTS)
    before = contents("saved")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        results = run(["BPR", "Random"], EVENTS, settings={"BPR.epochs": 1, "BPR.embedding_size": 30_000})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not be saved" in results.failed["BPR"]
    assert contents("saved") == before | contents(Path("saved", *results.runs[0].path.parts[-3:]))


def test_a_newer_format_is_refused():
    (saved,) = run("Pop", EVENTS).runs
    file = saved.path / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        saved.experiment.runs()


def test_one_failure_keeps_the_other_results_and_json_stays_clean():
    outcome = recsys("run", f"{ODD}:Flat", f"{ODD}:NotANumber", "--set", "Flat.epochs=1", "--json")
    assert outcome.code == 1
    assert [result["model"] for result in json.loads(outcome.stdout)["results"]] == ["Flat"]
    assert "NotANumber failed: The model gave NaN" in outcome.stderr


def test_commands_that_read_lists_import_no_torch():
    run(["Pop", "Random"], EVENTS)
    script = """
import sys
from recsys_plugins.cli.main import main
for command in ("--help", "compare", "tune-hybrid"):
    try:
        main([command])
    except SystemExit as end:
        assert not end.code
assert "torch" not in sys.modules
"""
    outcome = python("-c", script)
    assert outcome.code == 0, outcome.stderr


@pytest.mark.parametrize("name", ["weights.safetensors", "run.json", "train.parquet", "items.parquet"])
def test_a_damaged_file_is_named(name):
    run("Pop", EVENTS)
    (path,) = Path("saved").rglob(name)
    path.write_bytes(path.read_bytes()[:20])
    assert f"{name} is damaged" in recsys("recommend", "Pop", "--user", "u1").stderr


def test_a_hybrid_outlives_a_new_folder_name_a_stray_file_and_a_members_code():
    shutil.copy(ROOT / "examples/plugins/pure_svd.py", "mine.py")
    results = run(["mine.py:PureSVD", "Pop"], EVENTS)
    tuned = recsys("tune-hybrid", "--json").json["best"]
    Path("mine.py").unlink()
    shutil.make_archive(results.runs[1].path, "zip", results.runs[1].path)
    results.experiment.path.rename("saved/renamed")
    assert recsys("run-hybrid", "--json").json["results"][-1]["valid"] == tuned["valid"]
    assert "twice" in recsys("run-hybrid", "--shares", "Pop=1,pop=2").stderr

    Path("products.csv").write_text("hand mixer")
    assert "holds no hybrid's settings" in recsys("tune-hybrid", "--config", "products.csv").stderr
