import io
import json
import shutil
from collections import Counter
from itertools import combinations
from math import log2, sqrt
from pathlib import Path
from statistics import fmean

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from recsys_plugins.store.experiment import Experiment
from recsys_plugins.workflows.comparing import compare
from tests.helpers import clustered_events, recsys, split_of
from tests.workflows.made_up import add_run, experiment_in


@pytest.fixture
def experiment():
    experiment = experiment_in("saved")
    add_run(experiment, "Weak", 0, 0)
    add_run(experiment, "Lucky", 0.7, 1, test_skill=3)
    add_run(experiment, "Steady", 1.5, 2)
    return experiment


def sets(experiment, *parts, by="user_id", of="item_id"):
    rows = pd.concat([pd.read_parquet(experiment.path / "split" / f"{part}.parquet") for part in parts])
    return {key: set(own[of]) for key, own in rows.groupby(by)}


def top(run, k):
    rows = pd.read_parquet(run.path / "test_topk.parquet")
    return {user: own["item_id"].tolist() for user, own in rows[rows["rank"] <= k].groupby("user_id")}


def ndcg(items, targets, k=10):
    ideal = sum(1 / log2(place + 2) for place in range(min(len(targets), k)))
    return sum(1 / log2(place + 2) for place, item in enumerate(items) if item in targets) / ideal


def test_the_baseline_is_the_best_on_validation_not_on_test(experiment):
    document = recsys("compare", "--json").json
    steady, lucky, weak = document["results"]
    assert document["baseline"] == steady["model"] == "Steady"
    assert steady["p_value"] is None
    assert lucky["difference"]["mean"] > 0 > weak["difference"]["mean"]
    assert all(run["ci"][0] < run["test"]["ndcg@10"] < run["ci"][1] for run in document["results"])


def test_any_stored_cut_off_against_a_named_baseline_equals_a_calculation_from_the_files(experiment):
    document = recsys("compare", "steady", "--baseline", "weak", "-k", "25", "--json").json
    targets = sets(experiment, "test")
    steady, weak = (
        [ndcg(items, targets[user], 25) for user, items in top(experiment.run(name), 25).items()]
        for name in ("Steady", "Weak")
    )
    result = document["results"][0]
    assert (document["metric"], document["baseline"]) == ("ndcg@25", "Weak")
    assert result["test"]["ndcg@25"] == pytest.approx(fmean(steady))
    assert result["p_value"] == pytest.approx(stats.ttest_rel(steady, weak).pvalue, rel=1e-6, abs=0)


def test_beyond_accuracy_and_breakdowns_equal_plain_calculations():
    experiment = Experiment.create(
        split_of(clustered_events(users=30).sample(220, random_state=0), "ratings", test_fraction=0.4)
    )
    lists = top(add_run(experiment, "A", 1, 0), 10)
    comparison = compare(experiment)
    (standing,) = comparison.standings
    catalogue = list(experiment.split.item_ids.index)
    fans = {item: set() for item in catalogue} | sets(experiment, "train", by="item_id", of="user_id")
    listed = [item for items in lists.values() for item in items]
    exposure = [Counter(listed)[item] for item in catalogue]
    counts = sorted(map(len, fans.values()), reverse=True)
    head = {item for item in catalogue if len(fans[item]) >= counts[-(-len(counts) // 5) - 1]}

    def diversity(items):
        pairs = combinations([fans[item] for item in items if fans[item]], 2)
        return 1 - fmean(len(a & b) / sqrt(len(a) * len(b)) for a, b in pairs)

    assert standing.beyond_accuracy == pytest.approx(
        {
            "coverage": len(set(listed)) / len(catalogue),
            "gini": fmean(abs(a - b) for a in exposure for b in exposure) / (2 * fmean(exposure)),
            "novelty": fmean(-log2(max(len(fans[item]), 1) / 30) for item in listed),
            "popularity": fmean(len(fans[item]) for item in listed),
            "tail_share": fmean(item not in head for item in listed),
            "diversity": fmean(map(diversity, lists.values())),
        }
    )

    targets, seen = sets(experiment, "test"), sets(experiment, "train", "valid")
    for name, part in {"head": head, "tail": set(catalogue) - head}.items():
        values = [ndcg(lists[user], own & part) for user, own in targets.items() if own & part]
        assert standing.breakdowns["items"][name] == pytest.approx(fmean(values))
        assert comparison.groups["items"][name] == len(values)
    assert len(comparison.groups["activity"]) > 1
    assert sum(comparison.groups["activity"].values()) == len(targets)
    for name, value in standing.breakdowns["activity"].items():
        span = list(map(int, name.split()[0].split("-")))
        users = [user for user in targets if span[0] <= len(seen[user]) <= span[-1]]
        assert value == pytest.approx(fmean(ndcg(lists[user], targets[user]) for user in users))


@pytest.mark.parametrize(
    ("protocol", "settings"), [("ncf", {"negatives": 12}), ("cold-items", {}), ("cold-users", {}), ("time", {})]
)
def test_every_protocol_can_be_compared(protocol, settings):
    experiment = experiment_in("saved", protocol=protocol, **settings)
    add_run(experiment, "Weak", 0, 0)
    add_run(experiment, "Good", 3, 1)
    _, weak = recsys("compare", "--json").json["results"]
    assert weak["difference"]["significant"]
    assert 0 < weak["beyond_accuracy"]["coverage"] <= 1
    assert (weak["beyond_accuracy"]["diversity"] is None) == (protocol == "cold-items")


def test_two_runs_of_one_model_are_told_apart_by_their_folders(experiment):
    old, new = experiment.run("Weak"), add_run(experiment, "Weak", 2, 5)
    comparison = compare(experiment, [str(old.path), "Weak"])
    assert [standing.name for standing in comparison.standings] == [new.path.name, old.path.name]


def test_runs_of_different_splits_are_refused_even_after_a_move(experiment):
    foreign = add_run(experiment_in("elsewhere", protocol="ratio"), "Foreign", 1, 0)
    assert "another split" in recsys("compare", "Steady", foreign.path).stderr
    shutil.move(foreign.path, experiment.path / "runs")
    for command in ("compare", "tune-hybrid"):
        outcome = recsys(command)
        assert (outcome.code, outcome.stdout) == (1, "")
        assert "another split" in outcome.stderr


def test_a_model_name_stays_text_in_every_format(experiment):
    name = r"=1+1 | <b>*a*</b> [x](y) _z_ 50% & $#{}\input~^"
    add_run(experiment, name, 9, 3)
    for suffix in ("md", "csv", "tex", "json"):
        assert name in recsys("compare", "--to", f"table.{suffix}").stdout
    texts = {file.suffix: file.read_text() for file in Path().glob("table.*")}

    assert json.loads(texts[".json"])["results"][0]["model"] == name
    sheet = pd.read_csv(io.StringIO(texts[".csv"]))
    assert sheet["model"].tolist() == [f"'{name}", "Steady", "Lucky", "Weak"]
    assert sheet["difference"][1] == pytest.approx(sheet["test.ndcg@10"][1] - 1)
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(texts[".md"])
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
    assert cells.count([("text", name)]) == 4
    assert (
        r"=1+1 \textbar{} \textless{}b\textgreater{}{*}a{*}\textless{}/b\textgreater{} {[}x{]}(y) \_z\_ 50\% \& "
        r"\$\#\{\}\textbackslash{}input\textasciitilde{}\textasciicircum{} & 1.0000 &"
    ) in texts[".tex"]
    assert recsys("compare", "--format", "latex").stdout == texts[".tex"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", "31"], "30 deep"),
        (["-k", "0"], "from 1"),
        (["--metric", "recal"], "Did you mean 'recall'"),
        (["--metric", "hit@5", "-k", "6"], "one cut-off"),
        (["--baseline", "Stedy"], "Did you mean 'Steady'"),
        (["--to", "table.pdf"], "--format"),
        (["--json", "--format", "csv"], "--to"),
        (["--out", "nowhere"], "recsys run"),
    ],
)
def test_mistakes_are_named(experiment, arguments, message):
    outcome = recsys("compare", *arguments)
    assert outcome.code == 1
    assert message in outcome.stderr
