import faiss
import numpy as np
import pytest

from recsys_plugins import run
from recsys_plugins.core.ids import Ids
from recsys_plugins.errors import UserError
from recsys_plugins.indexing import check
from recsys_plugins.indexing.check import export_and_check
from recsys_plugins.pipeline.scorers.vectors import ItemVectors
from recsys_plugins.workflows.saved_models import reopen
from tests.helpers import clustered_events, python, recsys


@pytest.mark.parametrize("model", ["BPR", "TwoTower", "ALS"])
def test_the_exported_index_gives_the_saved_test_lists(shop, model):
    saved = shop.run(model)
    report, split = export_and_check(saved), shop.split
    assert report.users_checked == len(split.user_ids) and report.identical_lists >= report.users_checked - 1
    assert 0 < report.p50_ms <= report.p95_ms <= report.p99_ms

    index, trained, stage = faiss.read_index(report.path), reopen(saved), split.stage("test")
    assert isinstance(index, faiss.IndexFlatIP) and index.ntotal == report.items == len(split.item_ids)
    ids = Ids.load(saved.path / "item_ids.parquet").index
    rows = index.search(
        trained.model.user_vectors(trained.stage_query(stage, np.array([1]))).detach().numpy(), index.ntotal
    )[1][0]
    seen = split.item_ids.text(stage.seen[1].indices)
    assert [id_ for id_ in ids[rows] if id_ not in seen][:10] == split.item_ids.text(saved.lists("test").items[1, :10])


def test_an_index_that_disagrees_with_the_model_is_an_error(shop, monkeypatch):
    monkeypatch.setattr(check, "ItemVectors", lambda vectors, kind: ItemVectors(np.roll(vectors, 1, axis=0), kind))
    with pytest.raises(UserError, match="FAISS and BPR disagree"):
        export_and_check(shop.run("BPR"))


def test_lists_shorter_than_k_pass_the_check(tmp_path):
    saved = run("BPR", clustered_events(items=12, per_user=8), settings={"BPR.epochs": 1}, out=tmp_path).runs[0]
    report = export_and_check(saved)
    assert report.identical_lists == report.users_checked == 60


def test_a_model_that_serves_no_test_user_has_no_report(tmp_path):
    saved = run("BPR", clustered_events(), "cold-users", {"BPR.epochs": 1}, out=tmp_path).runs[0]
    assert export_and_check(saved) is None


def test_run_hybrid_times_every_member_that_has_embeddings(shop):
    document = recsys("run-hybrid", "--shares", "ItemKNN=5,BPR=5", "--experiment", shop.path, "--json").json
    assert [report["model"] for report in document["faiss"]] == ["BPR"]


def test_no_process_has_both_faiss_and_torch(shop):
    script = """
import sys
from recsys_plugins import Experiment, Recommender, export
from recsys_plugins.indexing.check import export_and_check
from recsys_plugins.processes import in_child_process

run = Experiment(sys.argv[1]).run("BPR")
export(run, "bundle", refit=False, index="ivf")
Recommender(run).similar("i1")
assert export_and_check(run) and "torch" in sys.modules and "faiss" not in sys.modules

def imports_torch():
    import recsys_plugins.retrieval.calibration, recsys_plugins.indexing.check
    return "torch" in sys.modules

assert not in_child_process(imports_torch)
"""
    outcome = python("-c", script, shop.path)
    assert outcome.code == 0, outcome.stderr
