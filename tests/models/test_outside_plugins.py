import shutil
import sys
from pathlib import Path

import pytest

from recsys_plugins.models.registry import ENTRY_POINT_GROUP
from tests.helpers import ROOT, clustered_events, recsys

EXAMPLE = ROOT / "examples" / "plugins" / "pure_svd.py"
ON_EVENTS = ("--dataset", "events.csv", "--json")


@pytest.fixture(autouse=True)
def events(empty_working_directory):
    clustered_events().to_csv("events.csv", index=False)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package with one sound plugin and one that cannot be imported."""
    info = tmp_path / "site" / "outside-1.0.dist-info"
    info.mkdir(parents=True)
    shutil.copy(EXAMPLE, info.parent / "outside_models.py")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: outside\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        f"[{ENTRY_POINT_GROUP}]\nOutsideSVD = outside_models:PureSVD\nBroken = outside_models:Missing\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    yield
    sys.modules.pop("outside_models", None)


def test_an_entry_point_is_listed_trained_and_reloaded(installed):
    listing = recsys("models", "--json")
    assert next(m for m in listing.json["models"] if m["model"] == "OutsideSVD")["capabilities"]["history"]
    assert "Broken (outside_models:Missing) could not be imported" in listing.stderr
    assert recsys("run", "outsidesvd", *ON_EVENTS).json["results"][0]["model"] == "OutsideSVD"
    assert recsys("recommend", "OutsideSVD", "--history", "i1", "--json").json["source"] == "history"


def test_a_file_is_trained_tuned_mixed_and_reloaded_from_another_folder(monkeypatch):
    shutil.copy(EXAMPLE, "mine.py")
    recsys("run", "mine.py:PureSVD", "Pop", "--set", "PureSVD.embedding_size=3", *ON_EVENTS)
    assert recsys("tune", "mine.py:PureSVD", "--trials", 2, *ON_EVENTS).code == 0
    assert recsys("tune-hybrid", "--json").json["best"]
    assert recsys("run-hybrid", "--json").json["results"][-1]["model"] == "MixedHybrid"
    monkeypatch.chdir("saved")
    items = recsys("recommend", "MixedHybrid", "--user", "u1", "--out", ".", "--json").json["items"]
    assert "PureSVD" in {item["model"] for item in items}


@pytest.mark.parametrize(
    ("code", "source", "message"),
    [
        ("", "absent.py:Mine", "does not exist"),
        ("", "mine.py", "Name the class too"),
        ("class Mine: pass", "mine.py:Mien", "Did you mean 'Mine'"),
        ("class Mine: pass", "mine.py:Mine", "is not a model"),
        ("class Mine(", "mine.py:Mine", "SyntaxError"),
    ],
)
def test_mistakes_in_a_file(code, source, message):
    Path("mine.py").write_text(code)
    outcome = recsys("run", source, *ON_EVENTS)
    assert outcome.code == 1 and message in outcome.stderr


def test_the_list_of_models():
    can = {
        entry["model"]: {name for name, able in entry["capabilities"].items() if able}
        for entry in recsys("models", "--json").json["models"]
    }
    assert can["ContentBased"] == {"history", "new_items", "embeddings"}
    assert {"ratings", "uncertainty"} <= can["BayesianPMF"]
    assert (can["BPR"], can["NeuMF"]) == ({"embeddings"}, set())
    table = recsys("models").stdout
    assert all(model in table for model in can)


def test_a_models_settings_show_its_config_file():
    Path("configs/models").mkdir(parents=True)
    Path("configs/models/CosineCF.yaml").write_text("k: 7")
    assert recsys("models", "cosinecf", "--json").json["models"][0]["settings"]["k"] == 7
    assert "10 to 1000, log scale" in recsys("models", "CosineCF").stdout


def test_a_models_settings_are_described():
    described = (
        EXAMPLE.read_text()
        + """
from pydantic import Field
class Mine(PureSVD):
    class Settings(PureSVD.Settings):
        depth: int = Field(2, description="How deep it digs.")
"""
    )
    Path("mine.py").write_text(described)
    assert "How deep it digs." in recsys("models", "mine.py:Mine").stdout
