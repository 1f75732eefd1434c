"""`recsys report` on real runs. Figures are checked against the saved Parquet files, read with pandas alone."""

import html
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from recsys_plugins.report import layout
from recsys_plugins.report.blocks import Chart, Commands
from recsys_plugins.report.document import SECTIONS
from recsys_plugins.report.sections import item_map, reproduction
from recsys_plugins.report.study import Study
from recsys_plugins.report.tables import Table
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.workflows.sweeping import saved_sweeps
from tests.helpers import ROOT, recsys
from tests.report.odd_shop import CATEGORIES, DATASET, TITLES, succeed
from tests.workflows.made_up import add_run, experiment_in

FIXED = "MixedHybrid(1:2)"


def blocks_of(experiment, section, kind):
    return [block for block in SECTIONS[section](Study(experiment)) if isinstance(block, kind)]


def traces(experiment, section, title):
    return next(chart for chart in blocks_of(experiment, section, Chart) if title in chart.title).figure.data


def top_ten(run):
    return pd.read_parquet(run.path / "test_topk.parquet").query("rank <= 10")


def part(experiment, name):
    return pd.read_parquet(experiment.path / "split" / f"{name}.parquet")


def test_every_section_is_drawn_offline_and_shows_text_as_typed(shop, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((shop.path / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text(f"Recommenders on {DATASET}")
    for title in SECTIONS:
        page.get_by_role("link", name=title, exact=True).click()
        expect(page.get_by_role("heading", name=title, exact=True, level=2)).to_be_in_viewport()
        plots = page.locator("section:target .rs-plot").all()
        assert plots or title == "Reproduce"
        for plot in plots:
            expect(plot.locator(".trace, .hm").first).to_be_attached()

    compared = recsys("compare", "--experiment", shop.path, "--json").json["results"]
    rows = page.locator(".rs-table-accuracy").first.locator("tbody tr").all_inner_texts()
    for row, result in zip(rows, compared, strict=True):
        name, score, interval, *_ = row.split("\t")
        assert (name, score) == (result["model"], f"{result['test']['ndcg@10']:.4f}")
        assert interval == "[{:.4f}, {:.4f}]".format(*result["ci"])

    plot = page.locator("#item-map .rs-plot").first
    assert set(plot.locator(".legendtext").all_text_contents()) == set(CATEGORIES)
    plot.locator(".scatterlayer .point").last.hover(force=True)
    expect(plot.locator(".hovertext")).to_be_visible()
    title, category = plot.locator(".hovertext .line").all_text_contents()
    assert title in TITLES.values() and category in CATEGORIES
    assert len(requests) == 1


def test_no_user_is_named(shop):
    assert not re.search(r"(<|&lt;|\\u003c)u(>|&gt;|\\u003e)u\d", (shop.path / "report.html").read_text("utf-8"))


def test_the_data_figures_count_every_row(shop):
    rows = pd.concat(part(shop, name) for name in ("train", "valid", "test"))
    (activity,), (tail,), (ratings,) = (traces(shop, "Data", title) for title in ("Activity", "tail", "Ratings"))
    per_user = rows["user_id"].value_counts()
    assert list(activity.y) == [per_user.between(*map(int, span.split("-"))).sum() for span in activity.x]
    assert sum(activity.y) == len(per_user)
    assert list(tail.y) == rows["item_id"].value_counts().tolist()
    assert dict(zip(map(float, ratings.x), ratings.y, strict=True)) == rows["rating"].value_counts().to_dict()


def test_a_hybrid_costs_its_members_time_too(shop):
    seconds = {model: run.record.seconds for model, run in shop.current().items()}
    shown = {trace.name: trace.x[0] for trace in traces(shop, "Results", "training time")}
    assert shown["ALS"] == seconds["ALS"]
    assert shown[FIXED] == pytest.approx(seconds[FIXED] + seconds["ItemKNN"] + seconds["BayesianPMF"])


def test_overlap_and_hits_by_member(shop):
    (heatmap,) = traces(shop, "Hybrid", "Overlap")
    first, second = (top_ten(shop.run(model)) for model in heatmap.x[:2])
    assert heatmap.z[0][1] == pytest.approx(len(first.merge(second, on=["user_id", "item_id"])) / 60)

    slots = top_ten(shop.run(FIXED))
    hits = slots.merge(part(shop, "test"), on=["user_id", "item_id"])
    table = next(table for table in blocks_of(shop, "Hybrid", Table) if table.title.startswith(FIXED))
    assert len(hits) and [row[:3] for row in table.rows] == [
        [model, *(str((own["model"] == model).sum()) for own in (slots, hits))] for model in ("ItemKNN", "BayesianPMF")
    ]


def test_score_against_shares_is_the_best_mix_at_each_share(shop):
    tried = [t for t in Study(shop).tunings[0].tried if sum(t.mixer.shares.values()) == 10]
    for trace in traces(shop, "Hybrid", "against shares"):
        best = [max(t.valid["ndcg@10"] for t in tried if t.mixer.shares[trace.name] == n) for n in range(11)]
        assert list(trace.y) == best
        assert trace.y[10] == pytest.approx(shop.run(trace.name).record.valid["ndcg@10"])


def test_the_map_keeps_the_planted_clusters_together(shop):
    placed = layout.load_layout(shop.run("ALS"), keep=False)
    points, clusters = (
        np.array(placed.points),
        np.array([int(i[1:]) % 3 for i in shop.split.item_ids.text(placed.items)]),
    )
    nearest = np.argsort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1]
    assert np.mean(clusters[nearest] == clusters) > 0.6  # a third by chance


@pytest.mark.parametrize(("model", "sentence"), [("TwoTower", "'category' was an input"), ("ALS", "was not an input")])
def test_the_map_is_bounded_and_says_whether_its_colours_were_an_input(shop, monkeypatch, model, sentence):
    monkeypatch.setattr(layout, "project", lambda vectors: vectors[:, :2])
    monkeypatch.setattr(layout, "_path_of", lambda run: Path("nowhere.json"))
    monkeypatch.setattr(layout, "MAX_ITEMS", 20)
    placed, (feature,) = layout.load_layout(shop.run(model), keep=False), item_map.colour_features(shop.split)
    assert placed.popularity == part(shop, "train")["item_id"].value_counts().tolist()[:20]
    chart = item_map.chart(shop.run(model), placed, feature)
    assert sentence in chart.note and "the 20 most popular" in chart.note
    for trace in chart.figure.data:
        for text in trace.text:
            assert CATEGORIES[int(re.search(r"no\. (\d+)", text)[1]) % 3] == html.unescape(trace.name)
    silent = placed.model_copy(update={"item_columns": None})
    assert "does not say" in item_map.chart(shop.run(model), silent, feature).note


def test_the_commands_make_the_same_runs_again(shop):
    *lines, last = reproduction.repeating(Study(shop))
    assert last.startswith("recsys report")
    for line in lines:
        succeed(*shlex.split(line)[1:])
    again = Experiment.latest()
    assert again.path.name == shop.path.name

    def figures(experiment):
        runs = {model: (run.identity, run.spread()) for model, run in experiment.current().items()}
        return runs, [point.run.identity for sweep in saved_sweeps(experiment) for point in sweep.points]

    assert figures(again) == figures(shop)


def test_an_empty_section_gives_a_command_that_fills_it():
    succeed("run", "Pop", "--dataset", ROOT / "examples/shop/events.csv", "--protocol", "ratio", "--out", "my runs")
    experiment = Experiment.latest("my runs")
    for section in (
        "Learning curves",
        "Sweeps",
        "Tuning",
        "Hybrid",
        "Item map",
        "Cold start",
        "Rating intervals",
        "Index",
    ):
        assert blocks_of(experiment, section, Commands) and not blocks_of(experiment, section, Chart)
    for section in ("Sweeps", "Hybrid", "Cold start"):
        for commands in blocks_of(experiment, section, Commands):
            for line in commands.lines:
                succeed(*shlex.split(line)[1:])
        assert blocks_of(experiment, section, Chart) and not blocks_of(experiment, section, Commands)


def test_cold_results_of_other_data_stay_out(tmp_path):
    add_run(experiment_in(tmp_path, users=80, protocol="cold-users"), "Other", 1, 0)
    own = experiment_in(tmp_path, users=60)
    add_run(own, "Imported", 1, 0)
    assert not blocks_of(own, "Cold start", Chart)
    add_run(experiment_in(tmp_path, users=60, protocol="cold-users"), "Same", 1, 0)
    assert [table.rows[0][0] for table in blocks_of(own, "Cold start", Table)] == ["Same"]
    assert succeed("report", "--experiment", own.path, "--to", "a/b.html", "--json").json["report"] == "a/b.html"
    assert "lists made elsewhere" in Path("a/b.html").read_text("utf-8")


def test_without_umap_the_map_gives_the_install_command(shop, tmp_path, monkeypatch):
    copy = shutil.copytree(shop.path, tmp_path / "out" / shop.path.name, ignore=shutil.ignore_patterns("maps"))
    monkeypatch.setitem(sys.modules, "umap", None)
    succeed("report", "--experiment", copy, "--to", "report.html")
    section = re.search(r'<section id="item-map">.*?</section>', Path("report.html").read_text("utf-8"), re.DOTALL)
    assert "pip install -e '.[demo]'" in html.unescape(section[0])


def test_mistakes(shop):
    assert "recsys run" in recsys("report").stderr
    Path("events.csv").write_text("precious")
    for target in ("events.csv", ".", "events.csv/report.html"):
        outcome = recsys("report", "--experiment", shop.path, "--to", target)
        assert outcome.code == 1 and "Error" in outcome.stderr
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]
