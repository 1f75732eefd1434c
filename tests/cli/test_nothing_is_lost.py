"""No output replaces an input, deep nesting is refused, and a full disk or a kill leaves nothing behind."""

import json
import os
import resource
import shlex
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recsys_plugins as rp
from recsys_plugins.nesting import MAX_NESTING, require_shallow, require_shallow_json
from recsys_plugins.report.document import write_report
from recsys_plugins.storage import atomic_file, atomic_folder
from tests.helpers import clustered_events, recsys

EVENTS = clustered_events(users=20)
DEEP = "[" * 3000 + "]" * 3000


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def shop():
    """An experiment that was read from a folder with a dataset YAML, a protocol's file and a file of settings."""
    Path("my shop/logs").mkdir(parents=True)
    EVENTS[:100].to_csv("my shop/logs/1.csv", index=False)
    EVENTS[100:].to_csv("my shop/logs/2.csv", index=False)
    Path("my shop/products.html").write_text("item_id,title\ni1,Tea\n")
    Path("my shop/dataset.yaml").write_text("interactions: logs/*.csv\nitems: products.html")
    Path("protocol.yaml").write_text("topk: 5")
    Path("Pop.yaml").write_text("# nothing yet")
    return rp.run("Pop", "my shop", "protocol.yaml", configs="Pop.yaml").experiment


def test_no_output_replaces_an_input(shop, monkeypatch):
    Path("soft.csv").symlink_to("my shop/logs/1.csv")
    Path("hard.csv").hardlink_to("my shop/logs/2.csv")
    Path("users.csv").write_text("u1\n")
    Path("study.yaml").write_text("models: [Pop]\ntrials: 0\ndatasets: [my shop]")
    pd.DataFrame({"user_id": ["u1"], "item_id": ["i1"], "rank": 1, "score": 1, "source": "x"}).to_csv("theirs.csv")
    rp.import_lists(shop, "Theirs", "theirs.csv")
    EVENTS.to_csv("week 2.csv", index=False)
    EVENTS.to_csv("unread.csv")
    EVENTS.assign(timestamp=EVENTS["timestamp"] + 200, item_id=EVENTS["item_id"].values[::-1]).to_csv("later.csv")
    assert recsys("export", "Pop", "--to", "bundle", "--dataset", "week 2.csv").code == 0
    before = contents()

    tables = ["my shop/logs/1.csv", "saved/../my shop/./logs/2.csv", "soft.csv", "hard.csv", "theirs.csv"]
    tables.append(shop.path / "split/train.parquet")
    others = ["my shop/dataset.yaml", "protocol.yaml", "Pop.yaml", shop.run("Pop").path / "run.json"]
    commands = [["recommend", model, "--all", "--to", file] for file in tables for model in ("Pop", "bundle")]
    commands += [["compare", "--format", "csv", "--to", file] for file in [*tables, *others]]
    commands += [["recommend", "Pop", "--users", "users.csv", "--to", "users.csv"]]
    commands += [["recommend", "Pop", "--all", "--unavailable", "users.csv", "--to", "users.csv"]]
    evaluating = ["evaluate", "bundle", "--dataset", "later.csv", "--format", "csv", "--to"]
    commands += [[*evaluating, file] for file in ("later.csv", "soft.csv", "bundle/bundle.json")]
    commands += [["report", "--to", "my shop/products.html"]]
    for command in commands:
        outcome = recsys(*command)
        assert outcome.code == 1 and "an input of" in outcome.stderr, command
    with pytest.raises(rp.UserError, match="an input of"):
        write_report(shop, "my shop/products.html")
    assert "not lists" in recsys("recommend", "bundle", "--all", "--to", "unread.csv").stderr
    assert "holds users and items" in recsys("compare", "--to", "week 2.csv").stderr
    assert contents() == before

    for _ in range(2):
        assert recsys("recommend", "Pop", "--all", "--to", "my shop/lists.csv").code == 0
        assert recsys("compare", "--to", shop.path / "table.csv").code == 0
    assert "an input of" in recsys("study", "study.yaml", "--to", "study.yaml", "--format", "json").stderr

    Path("moved").mkdir()
    for name in ("saved", "my shop", "Pop.yaml"):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved/my shop")
    assert "an input of" in recsys("compare", "--out", "../saved", "--to", "../Pop.yaml", "--format", "csv").stderr


def test_an_experiment_without_a_record_of_inputs_protects_what_its_dataset_names(shop):
    shutil.rmtree(shop.path / "inputs")
    for file in ("my shop/logs/2.csv", "my shop/products.html"):
        assert "an input of" in recsys("compare", "--to", file, "--format", "csv").stderr


def test_a_full_disk_names_the_file_and_keeps_the_old_one(shop):
    commands = {
        "lists.csv": ["recommend", "Pop", "--all"],
        "lists.parquet": ["recommend", "Pop", "--all"],
        "table.csv": ["compare"],
    }
    for name in commands:
        Path(name).write_text("old")
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        outcomes = {name: recsys(*command, "--to", name) for name, command in commands.items()}
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for name, outcome in outcomes.items():
        assert outcome.code == 1 and f"{name} could not be written: File too large" in outcome.stderr
    assert contents() == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_next_writer_removes_a_killed_commands_draft_but_not_a_running_ones():
    with atomic_folder(Path("running")) as running:
        if not (child := os.fork()):
            try:
                with atomic_file(Path("killed.csv")) as draft:
                    draft.write_text("half")
                    os.kill(os.getpid(), signal.SIGKILL)
            finally:
                os._exit(1)
        os.waitpid(child, 0)
        assert b"half" in contents().values()
        Path(".draft-notes").write_text("mine")
        with atomic_file(Path("next.csv")) as draft:
            draft.write_text("whole")
        assert running.is_dir()
    assert sorted(map(str, Path().iterdir())) == [".draft-notes", "next.csv", "running"]


def test_printed_commands_quote_their_paths(shop):
    target = "my bundle's $HOME"
    printed = recsys("export", "Pop", "--to", target).stderr.partition("Serve it with: ")[2].splitlines()[0]
    assert shlex.split(printed) == ["recsys", "serve", target]
    Path("it's mine").mkdir()
    for name in "ab":
        Path(f"it's mine/{name}.csv").touch()
    assert shlex.quote("it's mine/*.csv") in recsys("data", "--dataset", "it's mine").stderr


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        (f"filters: {DEEP}", ["data", "--dataset", "deep.yaml"]),
        ("filters: " + "{a: " * 40 + "}" * 40, ["data", "--dataset", "deep.yaml"]),
        ("filters: &self {a: *self}", ["data", "--dataset", "deep.yaml"]),
        ("topk:\n" + "- " * 3000 + "1", ["data", "--protocol", "deep.yaml"]),
        ("".join(f"{' ' * n}a:\n" for n in range(500)), ["study", "deep.yaml"]),
        ("k: &self [*self]", ["run", "Pop", "--config", "deep.yaml"]),
        ("", ["data", "--set", "dataset.filters=" + "[" * 40 + "]" * 40]),
        ("", ["data", "--set", f"dataset{'.a' * 3000}=1"]),
        ('{"user_id": 1, "item_id": ' + "[" * 200_000 + "]" * 200_000 + "}", ["data", "--dataset", "deep.jsonl"]),
        (DEEP, ["data", "--dataset", "deep.json"]),
        (DEEP, ["recommend", ".", "--user", "u1"]),
    ],
    ids=range(11),
)
def test_deep_nesting_is_refused_with_the_limit(content, arguments):
    for name in ("deep.yaml", "deep.jsonl", "deep.json", "bundle.json"):
        Path(name).write_text(content)
    outcome = recsys(*arguments)
    assert outcome.code == 1 and f"the limit is {MAX_NESTING} levels" in outcome.stderr
    assert len(outcome.stderr) < 500


def test_aliases_cannot_multiply_without_limit():
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else '1'] * 10)}]" for n in range(12)]
    Path("many.yaml").write_text("\n".join(lines))
    assert "1,000,000 values" in recsys("data", "--dataset", "many.yaml").stderr


@given(st.text('[]{}"\\a'), st.lists(st.booleans(), min_size=MAX_NESTING - 1, max_size=MAX_NESTING + 2))
def test_the_depth_of_json_is_measured_whatever_its_strings_hold(text, levels):
    value = text
    for is_list in levels:
        value = [text, value] if is_list else {text: value}
    lines = json.dumps(value, indent=0).encode().splitlines()
    for check, argument in ((require_shallow, value), (require_shallow_json, lines)):
        if len(levels) > MAX_NESTING:
            with pytest.raises(rp.UserError):
                check(argument, "It")
        else:
            check(argument, "It")
