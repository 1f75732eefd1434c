"""The tutorials run as they are written, and print what they show.

Each `text` block shows output of the `sh` block before it. It may leave lines out and wrap long ones. It may also end a
line early with `...`, which is how it leaves out times.
"""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from fastapi.testclient import TestClient

from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.watching import WatchedBundle
from tests.helpers import ROOT, recsys


class Terminal:
    """Runs a tutorial's commands in this process. The server answers without a port."""

    def run(self, command):
        match shlex.split(command, comments=True):
            case ["recsys", "serve", folder]:
                self.client = TestClient(create_app(WatchedBundle(Path(folder))))
                return ""
            case ["recsys", *arguments]:
                outcome = recsys(*arguments)
                assert outcome.code == 0, outcome.stderr
                return outcome.stderr + outcome.stdout
            case ["curl", url]:
                address = urlsplit(url)
                return self.client.get(f"{address.path}?{address.query}").raise_for_status().text
            case ["head" | "cat", *options, file]:
                lines = Path(file).read_text("utf-8").splitlines()
                return "\n".join(lines[: -int(options[0])] if options else lines)
        raise AssertionError(f"The test cannot run: {command}")


def missing_line(shown, printed):
    """Return the first shown line that was not printed after the lines before it, or None if all were."""
    rest = f" {' '.join(printed.split())} "
    for line in filter(str.strip, shown.splitlines()):
        words = " ".join(line.split())
        _, found, after = rest.partition(f" {words.removesuffix('...')}" if words.endswith("...") else f" {words} ")
        if not found:
            return line
        rest = f" {after}"
    return None


def test_a_wrong_figure_or_order_is_noticed():
    printed = "Model  NDCG  Seconds\nALS  0.125  3.1\nPop  0.031  0.2\nALS is better than Pop."
    assert missing_line("ALS 0.125 ...\nALS is better\nthan Pop.", printed) is None
    assert missing_line("ALS 0.126 ...", printed) == "ALS 0.126 ..."
    assert missing_line("ALS 0.12", printed) == "ALS 0.12"
    assert missing_line("Pop 0.031 ...\nALS 0.125 ...", printed) == "ALS 0.125 ..."


@pytest.mark.parametrize("page", ["shop.md", "research.md"])
def test_a_tutorial_prints_what_it_shows(page):
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert sum(language == "text" for language, _ in blocks) >= 4
    terminal, printed, mismatches = Terminal(), "", []
    for language, block in blocks:
        if language == "sh":
            printed = "\n".join(map(terminal.run, block.replace("\\\n", " ").splitlines()))
        elif language == "text":
            if line := missing_line(block, printed):
                mismatches.append(f"{page} shows:\n{line}\nThe commands printed:\n{printed}")
        else:
            examples = [file for file in Path("examples").rglob("*") if file.suffix in (".py", ".yaml")]
            assert any(block in file.read_text("utf-8") for file in examples), f"No example holds:\n{block}"
    if mismatches:
        pytest.fail("\n\n".join(mismatches), pytrace=False)


def test_the_readme_example_runs(capsys):
    shutil.copytree(ROOT / "examples" / "grocer", "examples/grocer")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(example, {})
    assert len(re.findall(r"\bP\d\d\b", capsys.readouterr().out)) == 3
