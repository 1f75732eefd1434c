"""Every user's list as a table or a file."""

from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins import Bundle, Recommender, run
from recsys_plugins.pipeline.recommending import Pipeline
from tests.helpers import clustered_events, recsys
from tests.retrieval.shop import HYBRID, ODD_ID


@pytest.mark.parametrize("model", ["TwoTower", "ALS", "CosineCF", "NeuMF", HYBRID])
@pytest.mark.parametrize("rules", [{}, {"where": {"brand": ["Birch", "Cove"]}, "max_per": {"colours": 2}}])
def test_the_table_equals_the_single_lists(bundle_of, model, rules):
    bundle, users = Bundle(bundle_of(model)), ["u1", "nobody", ODD_ID, "u2"]
    table = bundle.recommend_all(users, 8, **rules)
    assert table["user_id"].unique().tolist() == users
    for user, rows in table.groupby("user_id"):
        answer = bundle.recommend(user, k=8, **rules)
        single = answer.to_frame()
        for column in ("item_id", "rank", "title"):
            assert rows[column].tolist() == single[column].tolist()
        assert rows["score"].tolist() == pytest.approx(single["score"].tolist(), rel=1e-4, abs=1e-6)
        assert set(rows["source"]) == {answer.source}


def test_files_from_an_experiment_and_from_a_bundle_hold_the_table(shop, bundle_of):
    table = Recommender(shop.run("BPR")).recommend_all(k=3)
    assert len(table) == 3 * len(shop.split.user_ids)
    assert recsys("recommend", "BPR", "--all", "-k", 3, "--to", "a.parquet", "--experiment", shop.path).code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), table)
    Path("users.txt").write_text("u5\nu3\nu5\n")
    written = recsys("recommend", bundle_of("BPR"), "--users", "users.txt", "-k", 3, "--to", "b.CSV", "--json").json
    assert written["rows"] == 6
    assert pd.read_csv("b.CSV")["item_id"].tolist() == table.set_index("user_id").loc[["u5", "u3"], "item_id"].tolist()


def test_text_stays_text_in_a_spreadsheet():
    events = clustered_events().replace({"u1": "=1+1", "u2": "007"})
    run("Pop", events.assign(item_id="@" + events["item_id"]))
    assert recsys("recommend", "Pop", "--all", "--to", "lists.csv").code == 0
    table = pd.read_csv("lists.csv", dtype=str)
    assert list(table) == ["user_id", "item_id", "rank", "score", "source"]
    assert {"'=1+1", "007"} <= set(table["user_id"]) and table["item_id"].str.startswith("'@").all()


def test_a_file_appears_whole_or_not_at_all(bundle_of, monkeypatch):
    def interrupted(self, *arguments):
        yield self.tables.schema.empty_table()
        raise OSError("No space left on device")

    Path("lists.csv").write_text("last week's")
    monkeypatch.setattr(Pipeline, "blocks", interrupted)
    assert recsys("recommend", bundle_of("Pop"), "--all", "--to", "lists.csv").code == 1
    assert [file.read_text() for file in Path().iterdir()] == ["last week's"]
