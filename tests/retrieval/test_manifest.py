"""A bundle's folder is whole, or is refused."""

import json
import os
import shutil
from pathlib import Path

import pytest

from recsys_plugins import Experiment, run_fixed_shares
from recsys_plugins.errors import UserError
from recsys_plugins.retrieval import export as exporting
from recsys_plugins.retrieval import pipeline_files
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.export import export
from recsys_plugins.retrieval.manifest import data_folder
from tests.helpers import ROOT, recsys


@pytest.fixture
def bundle(bundle_of):
    return shutil.copytree(bundle_of("TwoTower"), Path("bundle"))


def files_of(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")


def test_damage_to_any_file_is_refused_with_its_name(bundle):
    assert {file.suffix for file in files_of(bundle)} == {".json", ".parquet", ".safetensors", ".onnx"}
    for file in files_of(bundle):
        whole = file.read_bytes()
        middle = whole.index(b"TwoTower") if file.name == "bundle.json" else len(whole) // 2
        for damaged in (whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :], None):
            file.unlink() if damaged is None else file.write_bytes(damaged)
            with pytest.raises(UserError, match=file.name):
                Bundle(bundle)
        file.write_bytes(whole)
    assert Bundle(bundle).manifest.model == "TwoTower"


def test_a_newer_bundle_is_neither_served_nor_replaced(shop, bundle):
    content = json.loads((bundle / "bundle.json").read_text())
    (bundle / "bundle.json").write_text(json.dumps(content | {"format_version": 99}))
    outcome = recsys("serve", bundle, "--port", 0)
    assert outcome.code == 1 and "format version 99" in outcome.stderr and "Upgrade" in outcome.stderr
    before = files_of(bundle)
    with pytest.raises(UserError, match=r"format version 99.*--force"):
        export(shop.run("Pop"), bundle)
    assert files_of(bundle) == before


def test_a_bundle_is_readable_as_the_umask_allows_and_holds_no_path_of_this_machine(bundle):
    Path("plain").touch()
    for file in files_of(bundle):
        assert file.stat().st_mode == Path("plain").stat().st_mode
        assert os.fsencode(ROOT / "recsys_plugins") not in file.read_bytes()


def test_a_new_export_replaces_the_bundle_and_nothing_else(shop, bundle):
    (bundle / "notes.txt").write_text("mine")
    running = Bundle(bundle)
    before = running.for_visitor(["i1"])
    export(shop.run("Pop"), bundle)
    assert Bundle(bundle).manifest.model == "Pop"
    assert len(list(bundle.glob("data-*"))) == 2 and (bundle / "notes.txt").read_text() == "mine"
    assert running.for_visitor(["i1"]) == before


def test_until_an_export_is_whole_the_old_bundle_stays(shop, bundle, monkeypatch):
    before = files_of(bundle)

    def interrupted(folder, manifest):
        assert Bundle(bundle).manifest.model == "TwoTower" and not Path("new/bundle.json").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(exporting, "write_manifest", interrupted)
    for target in (bundle, "new"):
        with pytest.raises(KeyboardInterrupt):
            export(shop.run("Pop"), target)
    assert files_of(Path()) == before and not Path("new").exists()


def test_an_empty_folder_or_a_damaged_bundle_takes_an_export(shop, bundle):
    (bundle / "bundle.json").write_text("{")
    Path("empty").mkdir()
    for target in (bundle, "empty"):
        export(shop.run("Pop"), target)
        assert Bundle(target).manifest.model == "Pop"


@pytest.mark.parametrize(("target", "message"), [("mine", "holds other files"), ("mine/bundle.json", "is a file")])
def test_other_files_are_never_overwritten(shop, target, message):
    Path("mine").mkdir()
    Path("mine/bundle.json").write_text("{}")
    outcome = recsys("export", "Pop", "--to", target, "--experiment", shop.path)
    assert outcome.code == 1 and message in outcome.stderr
    assert [file.read_text() for file in files_of(Path("mine"))] == ["{}"]


def test_a_folder_that_is_no_bundle_is_named(shop):
    outcome = recsys("serve", shop.path, "--port", 0)
    assert outcome.code == 1 and "is not a bundle" in outcome.stderr and "recsys export" in outcome.stderr


def test_an_export_clears_what_a_killed_one_left_and_replaces_a_bundle_without_its_data(shop, bundle):
    shutil.rmtree(next(bundle.glob("data-*")))
    export(shop.run("Pop"), bundle)
    (bundle / "data-0123456789ab").mkdir()
    export(shop.run("BPR"), bundle, refit=False)
    assert Bundle(bundle).manifest.model == "BPR" and len(list(bundle.glob("data-*"))) == 2
    assert not (bundle / "data-0123456789ab").exists()


def test_a_second_export_at_the_same_time_is_refused_and_harms_nothing(shop):
    with data_folder(Path("new")) as first:
        outcome = recsys("export", "Pop", "--to", "new", "--experiment", shop.path)
        assert outcome.code == 1 and "Another export" in outcome.stderr and first.is_dir()


def test_a_full_disk_is_named_and_leaves_the_bundle(shop, bundle, monkeypatch):
    monkeypatch.setattr(pipeline_files, "save_file", lambda arrays, path: Path("/dev/full").write_bytes(b"full"))
    before = files_of(bundle)
    outcome = recsys("export", "Pop", "--to", bundle, "--experiment", shop.path)
    assert outcome.code == 1 and "No space left" in outcome.stderr and "unchanged" in outcome.stderr
    assert files_of(bundle) == before


def test_a_member_without_a_share_is_not_exported(shop, tmp_path):
    experiment = Experiment(shutil.copytree(shop.path, tmp_path / shop.path.name))
    hybrid = run_fixed_shares(experiment, {"ALS": 0, "ItemKNN": 1}).runs[-1]
    shutil.rmtree(experiment.run("ALS").path)
    assert [member.model for member in export(hybrid, "bundle").members] == ["ItemKNN"]


def test_mapped_arrays_give_the_same_lists(bundle_of):
    for model in ("TwoTower", "CosineCF", "ALS"):
        assert Bundle(bundle_of(model), mapped=True).for_visitor(["i1"]) == Bundle(bundle_of(model)).for_visitor(["i1"])
