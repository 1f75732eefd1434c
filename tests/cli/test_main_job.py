import runpy
from pathlib import Path

import pytest

from tests.helpers import ROOT, Outcome, python


def test_the_three_scripts_on_ml100k(monkeypatch, capsys):
    def run_here(script, *arguments):
        """Run a script in this process, which has already paid for importing torch."""
        monkeypatch.setattr("sys.argv", [script, *arguments])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        return Outcome(stop.value.code, *capsys.readouterr())

    trained = run_here("run_model.py", "ItemKNN", "BPR", "TwoTower", "--set=BPR.epochs=2", "--set=TwoTower.epochs=2")
    assert trained.code == 0, trained.stderr
    assert "protocol loo" in trained.stdout
    assert [line.split()[0] for line in trained.stdout.splitlines()[5:8]] == ["ItemKNN", "BPR", "TwoTower"]

    best = python(ROOT / "tune_mixed_hybrid.py", "--json").json["best"]
    report = run_here("run_mixed_hybrid.py", "--json").json
    *members, hybrid = report["results"]
    assert hybrid["model"] == "MixedHybrid"
    assert hybrid["valid"] == best["valid"]
    assert all(hybrid["valid"]["ndcg@10"] >= member["valid"]["ndcg@10"] for member in members)
    assert members[0]["model"] == "TwoTower"
    assert sorted(index["model"] for index in report["faiss"]) == ["BPR", "TwoTower"]
    assert sorted(path.name for path in Path().iterdir()) == ["configs", "saved"]
