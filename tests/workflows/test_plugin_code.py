"""A saved run of an outside plugin gives the evaluated lists, or refuses."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from recsys_plugins import Recommender, UserError, compare, run, sweep, tune
from recsys_plugins.models import registry
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.workflows.saved_models import refit_on_everything, reopen
from tests.helpers import clustered_events, recsys
from tests.workflows.made_up import PLUGIN, write_plugin
from tests.workflows.toy_model import Toy

EVENTS = clustered_events()


def as_version_1(saved):
    file = saved.path / "run.json"
    added = ("kind", "code", "implementation", "resolved", "tuned", "cross_fitted")
    content = {key: value for key, value in json.loads(file.read_text()).items() if key not in added}
    file.write_text(json.dumps(content | {"format_version": 1}))
    return saved.experiment.open_run(saved.path)


@pytest.mark.parametrize("opening", [reopen, refit_on_everything])
@pytest.mark.parametrize(("version", "message"), [(2, "tools/constants.py has changed"), (1, "its saved lists")])
def test_a_change_in_an_imported_module_is_refused_until_it_is_undone(opening, version, message):
    (saved,) = run(write_plugin(), EVENTS).runs
    saved = as_version_1(saved) if version == 1 else saved
    write_plugin(sign=-1)
    with pytest.raises(UserError, match=message):
        opening(saved)
    write_plugin()
    assert opening(saved).model.together.any()


def test_an_edited_plugin_is_not_exported():
    run(write_plugin(), EVENTS)
    Path("mine.py").write_text(PLUGIN.replace("** self", "/ self"))
    outcome = recsys("export", "Mine", "--to", "bundle")
    assert outcome.code == 1 and "mine.py has changed" in outcome.stderr
    assert not Path("bundle").exists()


def test_a_search_starts_anew_when_an_imported_module_changes():
    first = tune(write_plugin(), 2, EVENTS)
    assert tune(write_plugin(), 2, EVENTS).run.path == first.run.path
    second = tune(write_plugin(sign=-1), 2, EVENTS)
    assert second.best.valid == second.run.record.valid
    assert second.best.valid["ndcg@10"] < first.best.valid["ndcg@10"] / 2


def test_two_plugins_each_import_the_modules_beside_them():
    runs = [run(write_plugin(folder, sign), EVENTS).runs[0] for folder, sign in [("a", 1), ("b", -1)]]
    assert runs[1].record.test["ndcg@10"] < runs[0].record.test["ndcg@10"] / 2
    assert all(reopen(saved) for saved in runs)


def test_a_class_from_a_file_can_be_opened_by_its_path(monkeypatch):
    write_plugin()
    monkeypatch.syspath_prepend(Path.cwd())
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "tools")]:
        monkeypatch.delitem(sys.modules, name)
    (saved,) = run(importlib.import_module("mine").Mine, EVENTS).runs
    assert saved.record.source == f"{Path('mine.py').resolve()}:Mine"
    assert run(Toy, EVENTS).runs[0].record.source == "tests.workflows.toy_model:Toy"
    assert run(registry.find_model("Pop").model_class, EVENTS).runs[0].record.source == "Pop"


def test_a_class_from_a_notebook_serves_in_its_process_only(monkeypatch, capsys):
    class Notebook(Toy):
        pass

    results = run([Notebook, "Pop"], EVENTS, jobs=2)
    assert "all jobs run in this one" in capsys.readouterr().err
    assert Recommender(results.runs[0]).recommend("u1").source == "model"
    assert recsys("export", "Notebook", "--to", "bundle").code == 0
    swept, tuned = sweep(Notebook, {"power": [1, 2]}, EVENTS), tune(Notebook, 2, EVENTS)
    assert tuned.search.path != tune(Notebook, 2, EVENTS).search.path

    compared = compare(results.experiment)
    assert swept.to_frame()["power"].tolist() == [1, 2]
    assert tuned.to_frame()["valid_ndcg@10"].max() == tuned.best.valid["ndcg@10"]
    assert results.to_frame()["ndcg@10"].tolist() == [saved.record.test["ndcg@10"] for saved in results.runs]
    assert compared.to_frame()["model"].tolist() == ["Notebook", "Pop"]
    for thing in (results, results.runs[0], results.experiment, swept, tuned, compared):
        assert "Notebook" in repr(thing) and len(repr(thing)) < 300

    monkeypatch.setattr(registry, "_in_process_models", {})  # as in a later process
    assert "put the class in a file" in recsys("recommend", "Notebook", "--user", "u1").stderr


def test_a_changed_variable_of_a_notebook_is_noticed_but_random_scores_are_no_change():
    signs = [1]

    class Signed(Toy):
        def score(self, query):
            return signs[0] * super().score(query)

    class MixedHybridDice(FittedPlugin):
        def fit(self):
            pass

        def score(self, query):
            return np.random.random((len(query), self.n_items))

    signed, dice = run([Signed, MixedHybridDice], EVENTS).runs
    signs[0] = -1
    with pytest.raises(UserError, match="its saved lists"):
        reopen(signed)
    assert dice.kind == "model" and reopen(dice)
    assert recsys("tune-hybrid", "--json").json["best"]["shares"].keys() == {"Signed", "MixedHybridDice"}
