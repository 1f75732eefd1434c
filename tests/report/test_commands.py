"""The commands that a report gives, run as they are written."""

import html
import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest

from recsys_plugins.report.blocks import Chart, Commands
from recsys_plugins.report.document import SECTIONS, write_report
from recsys_plugins.report.reproduction import repeating_commands
from recsys_plugins.report.tables import Table
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.workflows import trials
from tests.helpers import ROOT, recsys
from tests.report.looking import blocks_of, section_of
from tests.report.odd_shop import succeed

EVENTS = ["--dataset", ROOT / "examples/shop/events.csv", "--protocol", "ratio", "--out", "my runs"]


def follow(lines):
    for line in lines:
        if line.startswith("recsys "):
            succeed(*shlex.split(line)[1:])
        else:
            subprocess.run(line, shell=True, check=True)


def commands_in(report, section):
    return [html.unescape(line) for line in re.findall("<code>(.*?)</code>", section_of(report, section))]


def findings(experiment):
    """Every chart's title, and every table but for its times."""
    view = ExperimentView(experiment)
    for blocks in [list(make(view)) for title, make in SECTIONS.items() if title != "Reproduce"]:
        yield [block.title for block in blocks if isinstance(block, Chart)]
        for table in [block for block in blocks if isinstance(block, Table)]:
            kept = [place for place, name in enumerate(table.header) if name not in ("Seconds", "s/epoch")]
            yield table.title, [[row[place] for place in kept] for row in table.rows], table.notes


@pytest.mark.parametrize(
    ("name", "files"),
    [("shop", {"shop.yaml", "events.csv", "items.csv", "users.csv"}), ("baskets", {"orders.csv", "paper.yaml"})],
)
def test_reproduce_repeats_every_section_in_an_empty_folder(name, files, request):
    experiment = request.getfixturevalue(name)
    report = experiment.path / "report.html"
    needs = section_of(report, "reproduce").partition("</table>")[0]
    assert set(re.findall(r"\w+\.(?:csv|yaml)", needs)) == files
    for file in files:
        shutil.copy(experiment.path.parents[1] / file, file)
    follow(commands_in(report, "reproduce"))
    again = Experiment.latest()
    assert again.path.name == experiment.path.name
    assert list(findings(again)) == list(findings(experiment))
    assert commands_in(Path("report.html"), "reproduce") == commands_in(report, "reproduce")


def test_following_the_hints_fills_sections_and_spoils_none():
    succeed("tune", "ALS", "--trials", 2, "--set", "ALS.embedding_size=3", *EVENTS)
    experiment = Experiment.latest("my runs")
    tuned = experiment.run("ALS").path
    for section in ("Learning curves", "Rating intervals", "Index"):
        assert blocks_of(experiment, section, Commands) and not blocks_of(experiment, section, Chart)
    sections = ("Sweeps", "Hybrid", "Cold start")
    follow([line for title in sections for hint in blocks_of(experiment, title, Commands) for line in hint.lines])
    for section in sections:
        assert blocks_of(experiment, section, Chart) and not blocks_of(experiment, section, Commands)
    assert Experiment.latest("my runs").path == experiment.path and experiment.run("ALS").path == tuned


def test_a_run_that_is_repeated_keeps_its_index_measurements(shop):
    shutil.copytree(shop.path.parents[1], ".", dirs_exist_ok=True)
    experiment, before = Experiment.latest("out"), shop.run("ALS")
    data = ["--dataset", "shop.yaml", "--set", "dataset.min_item_interactions=2", "--set", "protocol.depth=20"]
    succeed(
        "run", "ALS", "--set", f"ALS.embedding_size={before.record.settings['embedding_size']}", *data, "--out", "out"
    )
    assert experiment.run("ALS").path.name != before.path.name
    assert blocks_of(experiment, "Index", Chart)


def test_sweeps_alone_make_a_report_and_have_titles_of_their_own():
    for more in (["--over", "shrink=1,2"], ["--over", "shrink=5,6"], ["--over", "shrink=5,6", "--seed", 1]):
        succeed("sweep", "CosineCF", *more, *EVENTS)
    written = succeed("report", "--out", "my runs", "--json").json
    experiment = Experiment(written["experiment"])
    assert [chart.title for chart in blocks_of(experiment, "Sweeps", Chart)] == [
        "CosineCF by shrink (shrink=1.0/2.0, seed=2020)",
        "CosineCF by shrink (shrink=5.0/6.0, seed=2020)",
        "CosineCF by shrink (shrink=5.0/6.0, seed=1)",
    ]
    follow(commands_in(Path(written["report"]), "what-else-to-try")[:1])
    assert list(experiment.current()) == ["CosineCF"]


def stop_tuning(monkeypatch, after, *arguments):
    """Run `recsys tune`, and press Ctrl-C once trial number `after` is saved."""
    add = trials.ModelSearch.add

    def add_and_stop(search, trial, tracker):
        add(search, trial, tracker)
        if trial.number == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trials.ModelSearch, "add", add_and_stop)
        assert recsys("tune", *arguments).code


@pytest.mark.parametrize("before", [["run", "Pop"], ["run", "Transitions"], ["tune", "Transitions", "--trials", 1]])
def test_reproduce_does_not_finish_a_search_that_was_stopped(before, monkeypatch):
    def results():
        return {run["model"]: run["valid"] for run in succeed("compare", "--json").json["results"]}

    Path("space.yaml").write_text("regularization: [10, 11, 12, 13, 14, 15]")
    data = ["--dataset", ROOT / "examples/shop/orders.csv", "--protocol", "time", "--set", "protocol.repeats=true"]
    space = ["--space", "space.yaml"]
    succeed(*before, *data, *(space if "tune" in before else []))
    stop_tuning(monkeypatch, 3, "Transitions", *space, *data)
    (search,) = ExperimentView(Experiment.latest()).searches
    assert min(search.trials(), key=search.plan.loss).number > 1
    expected, lines = results(), repeating_commands(Experiment.latest())
    assert "Transitions was stopped" in blocks_of(Experiment.latest(), "Reproduce", str)[0]
    Path("empty").mkdir()
    with chdir("empty"):
        follow(lines[:-1])
        assert results() == expected


@pytest.mark.parametrize("absolute", [True, False])
def test_reproduce_spells_the_path_of_a_dataset_in_one_way(absolute):
    shutil.copytree(ROOT / "examples/shop", "shop")
    Path("work").mkdir()
    with chdir("." if absolute else "work"):
        spellings = [Path("shop").resolve(), Path("shop")] if absolute else [Path("../shop"), Path("../shop").resolve()]
        succeed("run", "Pop", "--dataset", spellings[1] / "orders.yaml", "--protocol", "cold-users")
        succeed("run", "Pop", "--dataset", spellings[0] / "orders.yaml")
        write_report(Experiment.latest(), "report.html", item_map=False)
        folders = re.findall(r"([^\s>]*)/\w+\.(?:csv|yaml)", section_of(Path("report.html"), "reproduce"))
    assert len(folders) == 6 and set(folders) == {str(spellings[0])}


def test_the_cold_start_hints_grade_what_the_experiment_grades(baskets):
    users, items = (hint.lines[0] for hint in blocks_of(baskets, "Cold start", Commands))
    assert "--protocol cold-users --set protocol.repeats=true" in users
    assert "repeats" not in items  # Nobody has had a new item before.
    shutil.copy(baskets.path.parents[1] / "orders.csv", ".")
    for line, repeats in {users: True, items: False}.items():
        words = [word for word in shlex.split(line.partition(" --out")[0])[1:] if word != "TwoTower"]
        assert Experiment(succeed(*words, "--json").json["experiment"]).split.protocol.repeats == repeats


def test_commands_that_would_fill_a_section_stand_in_one_closing_list():
    succeed("run", "EASE", *EVENTS)
    write_report(Experiment.latest("my runs"), report := Path("report.html"), item_map=False)
    sections = re.findall('<section id="(.*?)">', report.read_text("utf-8"))
    assert sections == ["summary", "results", "data", "reproduce", "what-else-to-try"]
    assert not commands_in(report, "results") and not commands_in(report, "data")
    hinted = set(re.findall("<p>(.*?): ", section_of(report, "what-else-to-try")))
    assert hinted == SECTIONS.keys() - {"Results", "Backtest", "Study", "Data", "Reproduce"}
