"""A model that is fitted and held in memory."""

import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import recsys_plugins as rp
from recsys_plugins.models import code
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights, ItemMatrixScorer
from recsys_plugins.retrieval import export as exporting
from tests.helpers import ROOT, clustered_events, purchases

EVENTS = clustered_events()


def listed(answer):
    return [item["item_id"] for item in answer.items]


def test_fit_trains_on_all_rows_and_writes_nothing():
    answer = rp.fit("Pop", EVENTS).recommend("nobody", k=100)
    assert {item["item_id"]: item["score"] for item in answer.items} == EVENTS["item_id"].value_counts().to_dict()
    assert not list(Path().iterdir())


# Without these, ALS would derive two settings from the rows that it is first trained on.
FIXED_ALS = {"embedding_size": 4, "alpha": 2, "regularization": 5}


@pytest.mark.parametrize(("model", "settings"), [("ALS", FIXED_ALS), ("BPR", {"epochs": 1}), ("EASE", {})])
def test_fit_gives_the_model_that_an_export_of_a_run_does(model, settings):
    (saved,) = rp.run(model, EVENTS, settings={f"{model}.{key}": value for key, value in settings.items()}).runs
    fitted = rp.fit(model, EVENTS, **settings)
    rp.export(saved, "from-run")
    assert rp.export(fitted, "from-fit").refit
    expected = rp.Bundle("from-run").recommend_all()["item_id"].tolist()
    assert fitted.recommend_all()["item_id"].tolist() == expected
    assert rp.Bundle("from-fit").recommend_all()["item_id"].tolist() == expected


def test_fit_takes_the_keys_of_set_and_keywords_win():
    events = purchases().rename(columns={"user_id": "who"})
    settings = {"dataset.columns.user": "who", "protocol.repeats": True, "ALS.embedding_size": 2}
    fitted = rp.fit("ALS", events, settings=settings, embedding_size=3)
    assert fitted.members[0].scorer.items.vectors.shape[1] == 3 + 1  # FoldIn adds a dimension for popularity
    assert set(listed(fitted.recommend("u1", only="known"))) <= set(events.query("who == 'u1'")["item_id"])
    with pytest.raises(rp.UserError, match="embedding_size"):
        rp.fit("ALS", EVENTS, embeding_size=3)


def test_a_program_can_silence_the_messages(capsys):
    rp.run("Pop", EVENTS)
    assert "interactions" in capsys.readouterr().err
    logging.getLogger("recsys_plugins").setLevel(logging.ERROR)
    try:
        rp.run("Pop", EVENTS)
    finally:
        logging.getLogger("recsys_plugins").setLevel(logging.INFO)
    assert capsys.readouterr() == ("", "")


def test_a_type_checker_sees_the_public_names():
    Path("program.py").write_text("import recsys_plugins as rp\nrp.rnu(1)\n" + "".join(f"rp.{n}\n" for n in rp.__all__))
    # Only the stub is read, since checking all that it imports would take a minute.
    command = ["-m", "mypy", "--follow-imports=skip", "program.py", str(ROOT / "recsys_plugins/__init__.pyi")]
    errors = subprocess.run([sys.executable, *command], capture_output=True, text=True).stdout
    assert 'no attribute "rnu"' in errors and "Found 1 error" in errors


class Squared(HistoryWeights):
    def values(self, histories):
        return histories.ratings**2


class WithSquaredWeights(rp.FittedPlugin):
    capabilities = rp.Capabilities(history=True)

    def fit(self):
        self.counts = sparse.random(self.n_items, self.n_items, 1, "csr", np.float32, 0)

    def export(self):
        return ItemMatrixScorer(self.counts, Squared())


def test_a_scorer_that_holds_a_plugins_class_is_exported_as_lists():
    fitted = rp.fit(WithSquaredWeights, EVENTS)
    assert rp.export(fitted, "bundle").members[0].scorer == "stored lists"
    assert listed(rp.Bundle("bundle").recommend("u1")) == listed(fitted.recommend("u1"))


def test_a_bundle_that_reads_back_otherwise_does_not_replace_the_last(monkeypatch):
    rp.export(rp.fit("Pop", EVENTS), "bundle")
    other = rp.fit("Random", EVENTS)
    monkeypatch.setattr(exporting, "load_pipeline", lambda folder: other)
    with pytest.raises(rp.UserError, match="other lists"):
        rp.export(rp.fit("CosineCF", EVENTS), "bundle")
    assert rp.Bundle("bundle").manifest.model == "Pop"


def test_the_code_digest_covers_the_scorers(monkeypatch, tmp_path):
    monkeypatch.setattr(code, "_PACKAGE", tmp_path)
    (scorer := tmp_path / "pipeline/scorers/vectors.py").parent.mkdir(parents=True)
    scorer.write_text("weight = 1")
    before = code.training_code_digest.__wrapped__()
    scorer.write_text("weight = 2")
    assert code.training_code_digest.__wrapped__() != before
