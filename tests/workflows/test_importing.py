import numpy as np
import pandas as pd
import pytest

from recsys_plugins import UserError, run
from recsys_plugins.workflows.importing import import_lists
from tests.helpers import clustered_events, recsys
from tests.workflows.made_up import add_run, experiment_in


@pytest.fixture
def ours():
    return add_run(experiment_in("saved", users=40), "Ours", 1.5, 0)


def table(run, stage="test"):
    return pd.read_parquet(run.path / f"{stage}_topk.parquet")


def test_imported_lists_are_compared_and_mixed_like_ours(ours):
    renamed = {"user_id": "Customer ID", "item_id": "sku", "score": "prediction"}
    for stage in ("valid", "test"):
        rows = table(ours, stage).sample(frac=1, random_state=0).drop(columns="rank").rename(columns=renamed)
        rows.to_csv(f"{stage}.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    files = ["--test", "test.csv", "--valid", "valid.csv"]
    assert "dataset.columns.score=NAME" in recsys("import-lists", "Theirs", *files).stderr
    assert "unchecked" in recsys("import-lists", "Theirs", *files, "--set", "dataset.columns.score=prediction").stdout

    first, second = recsys("compare", "--json").json["results"]
    assert (second["model"], second["p_value"]) == ("Theirs", 1)
    assert (first["valid"], first["test"]) == (second["valid"], second["test"])
    assert recsys("tune-hybrid", "--method", "logistic").code == 0
    assert [run["model"] for run in recsys("run-hybrid", "--json").json["results"]] == ["Ours", "Theirs", "MixedHybrid"]


def test_ranks_may_start_at_zero_and_win_over_distances(ours):
    rows = table(ours).assign(rank=lambda frame: frame["rank"] - 1, score=lambda frame: frame["rank"] * 2.0)
    lists = import_lists(ours.experiment, "Theirs", rows[::-1]).lists("test")
    assert np.array_equal(lists.items, ours.lists("test").items)
    assert (np.diff(lists.scores[1:]) < 0).all()


def test_the_order_of_rows_cannot_break_ties_for_the_target(ours):
    rows = table(ours).drop(columns="rank").assign(score=1)
    items = import_lists(ours.experiment, "Flat", rows).lists("test").items
    assert np.array_equal(items, np.sort(ours.lists("test").items))


def test_seen_items_go_and_users_without_a_list_count_as_misses(ours):
    held = {stage: pd.read_parquet(ours.experiment.path / "split" / f"{stage}.parquet") for stage in ("valid", "test")}
    rows = pd.concat([held["valid"].assign(rank=1), held["test"].assign(rank=2)]).sort_values("user_id").head(60)
    imported = import_lists(ours.experiment, "Theirs", rows)
    assert imported.record.test["ndcg@10"] == 0.75
    assert "30 items that their users had seen" in imported.record.notes[1]
    assert "no test list for 10 users" in imported.record.notes[2]
    shown = recsys("compare").stdout
    assert "minus that of Ours" in shown
    assert "Theirs: has a shorter list than another model for 40 users" in shown
    assert "--valid FILE" in recsys("tune-hybrid", "Ours", "Theirs").stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.replace({"user_id": {"u3": "u999"}}), "'u999' is not among the users of this split"),
        (lambda rows: rows.replace({"item_id": {"i3": None}}), "an empty cell is not among the items"),
        (lambda rows: pd.concat([rows, rows.tail(1)]), "row 1201.*twice"),
        (lambda rows: rows[rows["rank"] != 2], "out of sequence"),
        (lambda rows: rows[rows["rank"] == 7], "out of sequence"),
        (lambda rows: rows.assign(rank=1), "out of sequence"),
        (lambda rows: rows.assign(score=np.nan), "is not a score"),
        (lambda rows: rows.head(0), "no rows"),
    ],
)
def test_faulty_tables_are_refused_and_nothing_is_saved(ours, spoil, message):
    with pytest.raises(UserError, match=message):
        import_lists(ours.experiment, "Theirs", spoil(table(ours)))
    assert list(ours.experiment.current()) == ["Ours"]


def test_under_sampled_ranking_only_candidates_may_be_listed(ours):
    sampled = add_run(experiment_in("saved", users=40, negatives=15), "Sampled", 1, 0)
    assert import_lists(sampled.experiment, "Theirs", table(sampled)).record.test == sampled.record.test
    with pytest.raises(UserError, match=r"test_negatives\.parquet"):
        import_lists(sampled.experiment, "Theirs", table(ours))


@pytest.mark.parametrize("name", ["pop", "MixedHybrid(2:1)", " ", "a\nb"])
def test_a_name_that_would_hide_or_pass_for_another_is_refused(name):
    (pop,) = run("Pop", clustered_events()).runs
    with pytest.raises(UserError, match=r"[Nn]ame"):
        import_lists(pop.experiment, name, table(pop))
