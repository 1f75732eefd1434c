"""The Python reference is true."""

import inspect
import re
import shutil

import recsys_plugins
from tests.helpers import ROOT

PAGE = (ROOT / "docs" / "api.md").read_text("utf-8")


def test_its_examples_run():
    shutil.copytree(ROOT / "examples" / "shop", "examples/shop")
    notebook = {"__name__": "__main__"}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, notebook)
    assert notebook["results"].to_frame().shape[0] == 3
    assert len(notebook["bundle"].for_user("C01", k=3).to_frame()) == 3
    for name in ("results", "tuned", "experiment", "mine", "model", "bundle"):
        assert len(repr(notebook[name])) < 300, name


def test_it_names_all_that_the_package_offers():
    for name in recsys_plugins.__all__:
        assert getattr(recsys_plugins, name).__doc__ and re.search(rf"`{name}\b", PAGE), name


def test_its_tables_give_the_real_names_of_arguments():
    calls = re.findall(r"^\| `(\w+)\((.*?)\)`", PAGE, re.MULTILINE)
    assert calls
    for name, arguments in calls:
        function = getattr(recsys_plugins, name, None) or getattr(recsys_plugins.Recommender, name)
        named = re.findall(r"(?<![*\w])\w+", arguments)
        assert set(named) <= inspect.signature(function).parameters.keys(), name
