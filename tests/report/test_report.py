"""`recsys report` on real runs. Figures are checked against the saved Parquet files, read with pandas alone."""

import html
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from plotly.offline import get_plotlyjs

from recsys_plugins.indexing.measurements import IndexBenchmark
from recsys_plugins.report import map_layout
from recsys_plugins.report.blocks import Chart
from recsys_plugins.report.charts import bar_figure, new_figure
from recsys_plugins.report.document import SECTIONS, write_report
from recsys_plugins.report.reproduction import repeating_commands
from recsys_plugins.report.sections import item_map, results
from recsys_plugins.report.tables import Table
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Experiment
from tests.helpers import ROOT, recsys
from tests.report.looking import blocks_of, section_of, shadowed_sides, swipe_up
from tests.report.odd_shop import CATEGORIES, DATASET, TITLES, succeed
from tests.workflows.made_up import add_run, experiment_in

FIXED = "MixedHybrid(1:2)"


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
    for title in SECTIONS.keys() - {"Summary", "Study", "Backtest"}:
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
    headline_says_what_to_ship(shop, page)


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
        [model, *(str((df["model"] == model).sum()) for df in (slots, hits))] for model in ("ItemKNN", "BayesianPMF")
    ]


def test_score_against_shares_is_the_best_mix_at_each_share(shop):
    tried = [t for t in ExperimentView(shop).tunings[0].tried if sum(t.mixer.shares.values()) == 10]
    for trace in traces(shop, "Hybrid", "against shares"):
        best = [max(t.valid["ndcg@10"] for t in tried if t.mixer.shares[trace.name] == n) for n in range(11)]
        assert list(trace.y) == best
        assert trace.y[10] == pytest.approx(shop.run(trace.name).record.valid["ndcg@10"])


def test_the_map_keeps_the_planted_clusters_together(shop):
    placed = map_layout.load_layout(shop.run("ALS"), save=False)
    points, clusters = (
        np.array(placed.points),
        np.array([int(i[1:]) % 3 for i in shop.split.item_ids.text(placed.items)]),
    )
    nearest = np.argsort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1]
    assert np.mean(clusters[nearest] == clusters) > 0.6  # a third by chance


@pytest.mark.parametrize(("model", "sentence"), [("TwoTower", "'category' was an input"), ("ALS", "was not an input")])
def test_the_map_is_bounded_and_says_whether_its_colours_were_an_input(shop, monkeypatch, model, sentence):
    monkeypatch.setattr(map_layout, "project", lambda vectors: vectors[:, :2])
    monkeypatch.setattr(map_layout, "_layout_path", lambda run: Path("nowhere.json"))
    monkeypatch.setattr(map_layout, "MAX_ITEMS", 20)
    placed, (feature,) = map_layout.load_layout(shop.run(model), save=False), item_map.colour_features(shop.split)
    assert placed.popularity == part(shop, "train")["item_id"].value_counts().tolist()[:20]
    chart = item_map.chart(shop.run(model), placed, feature)
    assert sentence in chart.note and "the 20 most popular" in chart.note
    for trace in chart.figure.data:
        for text in trace.text:
            assert CATEGORIES[int(re.search(r"no\. (\d+)", text)[1]) % 3] == html.unescape(trace.name)
    silent = placed.model_copy(update={"item_columns": None})
    assert "does not say" in item_map.chart(shop.run(model), silent, feature).note


def headline_says_what_to_ship(shop, page):
    compared = recsys("compare", "--experiment", shop.path, "--json").json
    expect(page.locator(".rs-headline p")).to_contain_text(f"Ship {compared['verdict']['winner']}. It ")
    expect(page.locator("#results p").first).to_contain_text(compared["verdict"]["text"])
    listed = page.locator(".rs-table-sample-lists td:last-child").all_inner_texts()
    assert listed and set(listed) <= set(TITLES.values())
    table = page.locator(".rs-table-accuracy").first
    expect(table.locator("th").last).to_have_text("Valid NDCG@10")
    shown = list(map(float, table.locator("td:last-child").all_inner_texts()))
    assert shown == sorted(shown, reverse=True)
    assert shlex.split(page.locator(".rs-headline code").inner_text())[1:3] == ["export", compared["verdict"]["winner"]]


def test_the_headline_crowns_neither_a_tie_nor_a_hybrid_of_one(tmp_path):
    experiment = experiment_in(tmp_path)
    add_run(experiment, "Strong", 3, 0)
    add_run(experiment, "Weak", 0, 1)
    succeed("run-hybrid", "--shares", "Strong=10,Weak=0", "--out", tmp_path)
    text = results.headline(ExperimentView(experiment)).text
    assert re.fullmatch(r"Ship Strong: .* Its lead is real.* MixedHybrid\(10:0\) is Strong alone.", text)
    add_run(experiment, "Twin", 3, 0)
    text = results.headline(ExperimentView(experiment)).text
    assert "a tie with Twin" in text and "lead is real" not in text


def test_a_phone_scrolls_over_charts_and_sees_that_tables_go_on(shop, phone):
    phone.goto((shop.path / "report.html").as_uri())
    plot = phone.locator("#results .rs-plot").last
    ticks = plot.locator(".ytick").all_text_contents()
    assert swipe_up(phone, plot) > 50 and plot.locator(".ytick").all_text_contents() == ticks
    expect(plot.locator(".modebar")).to_be_hidden()
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    table = phone.locator(".rs-table-accuracy .rs-scroll").first
    assert shadowed_sides(table) == {"right"}
    table.evaluate("table => table.scrollLeft = table.scrollWidth")
    assert not shadowed_sides(table)
    name = table.locator("td").first.bounding_box()
    assert name["x"] == pytest.approx(table.bounding_box()["x"], abs=1) and name["width"] < 390 / 2
    assert not shadowed_sides(phone.locator(".rs-table-rows .rs-scroll"))


def test_the_time_axis_has_numbers(tmp_path, page):
    experiment = experiment_in(tmp_path, users=30)
    files = [add_run(experiment, name, 1, 0).path / "run.json" for name in "AB"]
    page.set_content(f"<div id='plot' style='width: 400px'></div><script>{get_plotlyjs()}</script>")
    for seconds in [(0.11, 0.17), (2.1, 22), (0.03, 900)]:
        for file, duration in zip(files, seconds, strict=True):
            file.write_text(json.dumps(json.loads(file.read_text()) | {"seconds": duration}))
        figure = next(chart.figure for chart in blocks_of(experiment, "Results", Chart) if "time" in chart.title)
        page.evaluate("figure => Plotly.newPlot('plot', JSON.parse(figure)).then(() => 0)", figure.to_json())
        assert 3 <= len(set(page.locator(".xtick").all_text_contents())) <= 10


def test_dates_repeats_the_boosted_hybrid_and_the_study(baskets, page):
    page.goto((baskets.path / "report.html").as_uri())
    expect(page.locator(".rs-table-facts tr", has_text="times")).to_contain_text("2024-01-01 to 2024-02-29")
    repeat, new = traces(baskets, "Results", "Repeat and new")
    compared = recsys("compare", "--experiment", baskets.path, "--json").json["results"]
    assert [{"repeat": a, "new": b} for a, b in zip(repeat.x, new.x, strict=True)] == [
        result["breakdowns"]["repeats"] for result in compared
    ]
    importances = baskets.run("MixedHybrid").record.settings["mixer"]["ranker"]["importances"]
    drawn = page.get_by_role("img", name="features that matter").locator(".ytick")
    expect(drawn.first).to_be_attached()
    topmost = min(drawn.all(), key=lambda tick: tick.bounding_box()["y"])
    assert topmost.text_content() == max(importances, key=importances.get)
    means = [run.spread().mean["ndcg@10"] for run in baskets.current().values() if run.kind == "model"]
    expect(page.locator("#study td b")).to_contain_text(f"{max(means):.4f} ±")


def test_cold_results_of_other_data_stay_out(tmp_path):
    add_run(experiment_in(tmp_path, users=80, protocol="cold-users"), "Other", 1, 0)
    experiment = experiment_in(tmp_path, users=60)
    add_run(experiment, "Imported", 1, 0)
    assert not blocks_of(experiment, "Cold start", Chart)
    add_run(experiment_in(tmp_path, users=60, protocol="cold-users"), "Same", 1, 0)
    assert [table.rows[0][0] for table in blocks_of(experiment, "Cold start", Table)] == ["Same"]
    assert succeed("report", "--experiment", experiment.path, "--to", "a/b.html", "--json").json["report"] == "a/b.html"
    assert "lists made elsewhere" in Path("a/b.html").read_text("utf-8")


def test_without_umap_the_map_gives_the_install_command(shop, tmp_path, monkeypatch):
    copy = shutil.copytree(shop.path, tmp_path / "out" / shop.path.name, ignore=shutil.ignore_patterns("maps"))
    monkeypatch.setitem(sys.modules, "umap", None)
    succeed("report", "--experiment", copy, "--to", "report.html")
    assert "pip install -e '.[demo]'" in html.unescape(section_of(Path("report.html"), "what-else-to-try"))


def test_a_report_on_format_version_1_has_its_hybrids_and_their_commands():
    shutil.unpack_archive(ROOT / "tests/formats/version-1.zip")
    experiment = Experiment(next(Path().rglob("hybrids")).parent)
    write_report(experiment, "report.html", item_map=False)
    lines = repeating_commands(experiment)
    assert blocks_of(experiment, "Hybrid", Chart) and any(line.startswith("recsys tune-hybrid") for line in lines)
    assert not any("edited by hand" in line for line in lines)


def test_the_files_that_a_dataset_names_are_listed_without_a_message():
    succeed("run", "Pop", "--dataset", ROOT / "examples/shop/orders.yaml")
    said = succeed("report", "--to", "report.html").stderr
    assert said.splitlines()[1:] == ["Wrote report.html."]
    assert "orders.csv" in Path("report.html").read_text("utf-8")


def test_the_map_can_be_left_for_later(shop):
    write_report(shop, "report.html", item_map=False)
    assert "recsys report --experiment" in section_of(Path("report.html"), "what-else-to-try")
    assert 'id="item-map"' not in Path("report.html").read_text("utf-8")


def test_no_chart_is_drawn_empty(monkeypatch):
    data = ["--dataset", ROOT / "examples/shop/orders.csv", "--protocol", "time", "--set", "protocol.repeats=true"]
    succeed("run", "Transitions", "ALS", "CosineCF", *data)
    succeed("tune-hybrid", "--method", "boosted", "--keep-mix")
    experiment = Experiment.latest()
    assert not any(ExperimentView(experiment).tunings[0].tried[0].mixer.ranker.importances.values())
    assert [chart.title for chart in blocks_of(experiment, "Hybrid", Chart)] == ["Overlap between lists"]
    figures = {
        "no points": new_figure("", "").add_scatter(x=[], y=[]),
        "flat bars": bar_figure(["a"], {"b": [0]}, ""),
        "a bar": bar_figure(["a"], {"b": [1]}, ""),
        "a dot at zero": new_figure("", "").add_scatter(x=[0], y=[0]),
    }
    monkeypatch.setitem(SECTIONS, "Data", lambda view: (Chart(*pair) for pair in figures.items()))
    write_report(experiment, "report.html", item_map=False)
    assert re.findall("<h3>(.*?)</h3>", section_of(Path("report.html"), "data")) == ["a bar", "a dot at zero"]


def test_headers_and_settings_read_as_english():
    data = ["--dataset", ROOT / "examples/shop/orders.csv", "--protocol", "time", "--set", "protocol.repeats=true"]
    succeed("tune", "Transitions", "--trials", 1, *data)
    succeed("sweep", "Transitions", "--over", "half_life=null,2", *data)
    write_report(Experiment.latest(), "report.html", item_map=False)
    page = Path("report.html").read_text("utf-8").replace(get_plotlyjs(), "")
    assert "(1 user)" in page and "of 1 trial<" in page and ">automatic<" in page
    assert not re.search(r"\bNone\b|[ (>]1 (users|items|trials)", page)


def test_the_index_section_concludes_and_its_recall_ends_at_one(shop, monkeypatch):
    for chart in blocks_of(shop, "Index", Chart)[:2]:
        assert 1 <= chart.figure.layout.xaxis.range[1] <= 1.05
    saved = IndexBenchmark.load(shop.run("ALS"))
    for flat_ms, advice in {1.0: "an approximate index is not needed", 5.0: "it is 5.0 times as fast"}.items():
        changes = [{"p99_ms": flat_ms if m.index == "flat" else 1.0, "recall": 1.0} for m in saved.measurements]
        timed = [m.model_copy(update=change) for m, change in zip(saved.measurements, changes, strict=True)]
        monkeypatch.setattr(IndexBenchmark, "load", lambda run, m=timed: saved.model_copy(update={"measurements": m}))
        assert advice in blocks_of(shop, "Index", str)[0]


def test_mistakes(shop):
    assert "recsys run" in recsys("report").stderr
    Path("events.csv").write_text("precious")
    for target in ("events.csv", ".", "events.csv/report.html", "out.pdf"):
        outcome = recsys("report", "--experiment", shop.path, "--to", target)
        assert outcome.code == 1 and "Error" in outcome.stderr
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]
