import json
from pathlib import Path

import pytest

from recsys_plugins.indexing.measurements import IndexBenchmark, Measurement
from recsys_plugins.store.records import RunOutput
from tests.helpers import recsys


def test_bench_index_measures_real_and_synthetic_catalogues_and_saves_them(shop):
    assert IndexBenchmark.load(shop.run("ALS")) is None
    document = recsys("bench-index", "ALS", "--sizes", "1500", "--experiment", shop.path, "--json").json
    rows, real = document["measurements"], len(shop.split.item_ids)
    assert [(row["items"], row["synthetic"], row["index"]) for row in rows] == [
        (size, size != real, kind) for size in (real, 1500) for kind in ("flat", "ivf", "hnsw")
    ]
    for row in rows:
        assert row["recall"] >= (1 if row["index"] == "flat" else 0.9)
        assert 0 < row["p50_ms"] <= row["p95_ms"] <= row["p99_ms"]
        assert row["memory_mb"] >= row["items"] * document["dimensions"] * 4 / 1e6
    recalls = [point["recall"] for point in rows[4]["curve"]]
    assert recalls == sorted(recalls) and recalls[0] < recalls[-1]

    assert json.loads(Path(document["path"]).read_text())["format_version"] == 1
    assert shop.path in Path(document["plot"]).parents and "synthetic" in Path(document["plot"]).read_text("utf-8")
    assert IndexBenchmark.load(shop.run("ALS")).model_dump()["measurements"] == rows

    first = shop.run("ALS")
    again = RunOutput(first.record, first.lists("valid"), first.lists("test"), first.weights())
    assert IndexBenchmark.load(shop.save(again, "again")) == IndexBenchmark.load(first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["ItemKNN"], "ItemKNN has no embeddings"), (["--sizes", "1,000,000"], "sizes"), (["--sizes", "9" * 12], "sizes")],
)
def test_mistakes_are_named(shop, arguments, message):
    outcome = recsys("bench-index", *arguments, "--experiment", shop.path)
    assert outcome.code == 1 and message in outcome.stderr


@pytest.mark.parametrize(
    ("rivals", "crossover"),
    [
        ([(0.9, 0.99), (0.4, 0.99), (0.1, 0.99)], 20),
        ([(0.4, 0.99), (0.9, 0.99), (0.1, 0.99)], 30),
        ([(0.4, 0.99), (0.4, 0.99), (0.1, 0.80)], None),
    ],
)
def test_the_crossover_needs_a_lasting_gain_at_the_target_recall(rivals, crossover):
    rest = dict.fromkeys(["p50_ms", "p95_ms", "queries_per_second", "build_seconds", "memory_mb", "effort"], 1)
    measurements = [
        Measurement(items=size, index=kind, p99_ms=p99, recall=recall, synthetic=True, curve=[], **rest)
        for size, rival in zip([10, 20, 30], rivals, strict=True)
        for kind, (p99, recall) in {"flat": (1, 1), "ivf": rival}.items()
    ]
    benchmark = IndexBenchmark(model="M", dataset="d", caveat="", dimensions=1, users=1, measurements=measurements)
    assert benchmark.crossover == crossover
