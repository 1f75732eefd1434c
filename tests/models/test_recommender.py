import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_plugins import Experiment, UserError, run
from recsys_plugins.hybrid.running import run_fixed_shares
from recsys_plugins.testing import planted_data
from recsys_plugins.workflows.recommender import Recommender
from tests.helpers import ROOT, python, recsys

PLAIN = f"{ROOT}/examples/plugins/plain_mf.py:PlainMF"
MODELS = ["Pop", "Random", "CosineCF", "ALS", "ContentBased", "BPR", "TwoTower", "BayesianPMF", "PlainMF"]
HYBRID = "MixedHybrid(2:1:1)"
DATA = planted_data()
DATASET = """
interactions: events.csv
items: {file: items.csv, id: id, text: [title], categorical: [topic]}
users: {file: users.csv, id: id, categorical: [interest]}
"""


def write_dataset(folder):
    DATA.events.to_csv(folder / "events.csv", index=False)
    DATA.items.frame.to_csv(folder / "items.csv", index_label="id")
    DATA.users.frame.to_csv(folder / "users.csv", index_label="id")
    (folder / "dataset.yaml").write_text(DATASET)
    return folder / "dataset.yaml"


@pytest.fixture(scope="module")
def out(tmp_path_factory, tiny_encoder):
    """Saved runs whose data and encoder are gone."""
    out, source = tmp_path_factory.mktemp("out"), tmp_path_factory.mktemp("source")
    settings = {
        "ContentBased.text_encoder": str(shutil.copytree(tiny_encoder, source / "encoder")),
        **{f"{model}.epochs": 10 for model in ("BPR", "PlainMF", "TwoTower", "BayesianPMF")},
        **{f"{model}.learning_rate": 0.03 for model in ("BPR", "PlainMF")},
        "BayesianPMF.draws": 8,
    }
    results = run([*MODELS[:-1], PLAIN], write_dataset(source), settings=settings, out=out)
    assert not results.failed
    run_fixed_shares(results.experiment, {"ALS": 2, "BPR": 1, "ContentBased": 1})
    shutil.rmtree(source)
    return out


@pytest.fixture(scope="module")
def opened(out):
    return {model: Recommender.open(model, out) for model in [*MODELS, HYBRID]}


def ids(answer):
    return [item["item_id"] for item in answer.items]


def topics(item_ids):
    return list(DATA.items.frame.loc[item_ids, "topic"])


def touched(user):
    return list(DATA.events.query("user_id == @user").sort_values("timestamp")["item_id"])


@pytest.mark.parametrize("model", [*MODELS, HYBRID])
def test_everything_touched_is_hidden_and_nothing_else(opened, model):
    answer = opened[model].recommend("u5", k=1000, explain=True)
    assert sorted(ids(answer)) == sorted(set(DATA.events["item_id"]) - set(touched("u5")))
    assert answer.source == "model" and "items are left" in answer.notes[0]
    assert [item["title"] for item in answer.items] == list(DATA.items.frame.loc[ids(answer), "title"])
    assert all(item["explanation"]["text"] for item in answer.items)


@pytest.mark.parametrize("model", ["Pop", "BPR", "PlainMF"])
def test_a_list_is_the_saved_one_less_the_test_item(opened, model):
    saved = pd.read_parquet(opened[model].run.path / "test_topk.parquet").query("user_id == 'u5'")["item_id"]
    assert ids(opened[model].recommend("u5")) == [item for item in saved if item not in touched("u5")][:10]


@pytest.mark.parametrize("model", ["ALS", "ContentBased"])
def test_a_users_history_gives_that_users_list(opened, model):
    visitor = opened[model].recommend(history=touched("u5"))
    assert visitor.source == "history" and visitor.items == opened[model].recommend("u5").items


@pytest.mark.parametrize("model", ["CosineCF", "ALS", "ContentBased", "TwoTower", HYBRID])
def test_a_history_gets_its_topic_and_unknown_items_are_named(opened, model):
    answer = opened[model].recommend(history=["i3", "nope", "i7", "i11"], k=2)
    assert topics(ids(answer)) == ["music"] * 2
    assert (answer.source, answer.unknown_items) == ("history", ["nope"]) and "nope" in answer.notes[0]


def test_features_alone(opened):
    answer = opened["TwoTower"].recommend(features={"interest": "Music"}, k=1, explain=True)
    assert answer.source == "features" and topics(ids(answer)) == ["music"]
    assert answer.items[0]["explanation"]["kind"] == "features"


@pytest.mark.parametrize(
    ("model", "asked", "note"),
    [
        ("ALS", {"user": "nobody"}, "'nobody' is not in the data"),
        (HYBRID, {"user": "nobody"}, "'nobody' is not in the data"),
        ("ALS", {"history": ["nope"]}, "nope"),
        ("ALS", {"features": {"interest": "music"}}, "cannot use a visitor's features"),
        ("BPR", {"history": ["i115"]}, "cannot score a history"),
        ("BayesianPMF", {"user": "nobody", "explore": 1}, "'nobody' is not in the data"),
    ],
)
def test_whoever_cannot_be_served_gets_popularity_and_is_told(opened, model, asked, note):
    answer = opened[model].recommend(**asked, k=5, explain=True)
    saved = opened[model].run
    parts = [saved.experiment.path / f"split/{part}.parquet" for part in saved.record.trained_on or ["train"]]
    counts = pd.concat(map(pd.read_parquet, parts))["item_id"].value_counts()
    assert answer.source == "popularity" and note in " ".join(answer.notes)
    assert list(counts[ids(answer)]) == list(counts[:5])
    assert answer.items[0]["explanation"]["text"] == f"Popular: chosen by {counts.iloc[0]} users."


@pytest.mark.parametrize("model", ["CosineCF", "ContentBased"])
def test_a_reasons_weight_is_what_the_score_loses_without_it(opened, model):
    history = touched("u5")
    top = opened[model].recommend(history=history, k=1, explain=True).items[0]

    def loss(item):
        rest = opened[model].recommend(history=[other for other in history if other != item], k=1000).items
        return top["score"] - next(other["score"] for other in rest if other["item_id"] == top["item_id"])

    weights = [cause["weight"] for cause in top["explanation"]["because"]]
    assert weights == pytest.approx([loss(cause["item_id"]) for cause in top["explanation"]["because"]], abs=1e-5)
    assert weights == pytest.approx(sorted(map(loss, history), reverse=True)[:3], abs=1e-5)


def test_a_neural_models_reason_is_found_by_removal(opened):
    history, tower = touched("u5"), opened["TwoTower"]
    top = tower.recommend(history=history, k=1, explain=True).items[0]
    cause = top["explanation"]["because"][0]
    rest = tower.recommend(history=[item for item in history if item != cause["item_id"]], k=1000).items
    without = next(item["score"] for item in rest if item["item_id"] == top["item_id"])
    assert top["explanation"]["kind"] == "removal" and cause["weight"] == pytest.approx(
        top["score"] - without, abs=1e-5
    )
    only = tower.recommend(history=["i3"], k=1, explain=True).items[0]["explanation"]
    assert [cause["item_id"] for cause in only["because"]] == ["i3"]


def test_mere_nearness_is_called_that(opened):
    reason = opened["BPR"].recommend("u5", k=1, explain=True).items[0]["explanation"]
    assert reason["kind"] == "nearness" and "Resemblance only" in reason["text"] and "embedding space" in reason["text"]
    assert {cause["item_id"] for cause in reason["because"]} <= set(touched("u5"))


def test_the_user_form_names_neighbours_who_chose_the_item():
    results = run("CosineCF", DATA.events, settings={"CosineCF.knn_method": "user"})
    top = Recommender(results.runs[0]).recommend("u5", k=1, explain=True).items[0]
    assert top["explanation"]["kind"] == "neighbours" and len(top["explanation"]["because"]) == 3
    assert all(top["item_id"] in touched(cause["user_id"]) for cause in top["explanation"]["because"])


def test_a_hybrid_names_the_member_behind_each_slot(opened):
    items = opened[HYBRID].recommend("u5", k=4, explain=True).items
    assert [item["model"] for item in items] == ["ALS", "ALS", "BPR", "ContentBased"]
    for place, item in enumerate(items):
        taken = [earlier["item_id"] for earlier in items[:place]]
        best = next(o for o in opened[item["model"]].recommend("u5", explain=True).items if o["item_id"] not in taken)
        assert (item["item_id"], item["explanation"]["text"]) == (best["item_id"], best["explanation"]["text"])


def test_a_hybrid_keeps_to_the_runs_that_it_mixed():
    first = run(["ALS", "Pop"], DATA.events)
    hybrid = run_fixed_shares(first.experiment, {"ALS": 1, "Pop": 1}).runs[-1]
    before = Recommender(hybrid).recommend("u5")
    run("ALS", DATA.events, settings={"ALS.embedding_size": 1})
    assert Recommender(hybrid).recommend("u5") == before
    shutil.rmtree(first.runs[0].path)
    with pytest.raises(UserError, match=r"runs of ALS .* are gone"):
        Recommender(hybrid)


def test_ratings_and_exploring(opened):
    model = opened["BayesianPMF"]
    assert all(item["low"] <= item["rating"] <= item["high"] for item in model.recommend("u5").items)
    explored = model.recommend("u5", explore=2, explain=True)
    assert not set(ids(explored)) & set(touched("u5"))
    for item in explored.items:
        assert item["score"] == pytest.approx(item["rating"] + 2 * item["uncertainty"], abs=1e-3)
        assert item["explanation"]["kind"] == "exploration"


@pytest.mark.parametrize("model", [*MODELS[2:], HYBRID])
def test_similar_items_share_the_topic(opened, model):
    answer = opened[model].similar("i3", k=3)
    scores = [item["score"] for item in answer.items]
    assert topics(ids(answer)) == ["music"] * 3 and "i3" not in ids(answer)
    assert scores == sorted(scores, reverse=True) and answer.basis


def test_items_rated_too_low_for_the_split_are_hidden_too():
    quick = {"BayesianPMF.epochs": 10, "BayesianPMF.draws": 8}
    als, bayes = map(Recommender, run(["ALS", "BayesianPMF"], DATA.events, "ratio", quick).runs)
    kept = set(DATA.events.query("rating >= 3")["item_id"])
    user = DATA.events.query("rating < 3 and item_id in @kept")["user_id"].iloc[0]
    assert set(ids(als.recommend(user, k=1000))) == kept - set(touched(user))
    assert set(ids(bayes.recommend(user, k=1000, explore=1))) == kept - set(touched(user))


def test_an_untrained_item_is_like_nothing_and_nothing_is_like_it():
    saved = run("BPR", DATA.events, "cold-items", {"BPR.epochs": 1}).runs[0]
    trained, new = (pd.read_parquet(saved.experiment.path / f"split/{p}.parquet")["item_id"] for p in ("train", "test"))
    model = Recommender(saved)
    assert not model.similar(new[0]).items and "knows no item like it" in model.similar(new[0]).notes[0]
    assert set() < set(ids(model.similar(trained[0], k=1000))) <= set(trained)


def test_numbers_are_taken_as_ids():
    events = DATA.events.assign(**{name: DATA.events[name].str[1:] for name in ("user_id", "item_id")})
    model = Recommender(run("ALS", events).runs[0])
    assert model.recommend(0) == model.recommend("0") and model.recommend(0).source == "model"
    assert model.recommend(history=np.array([3, 7])) == model.recommend(history=["3", "7"])
    assert model.similar(3) == model.similar("3")


def test_a_user_with_every_item_gets_an_empty_list(opened):
    for model in ("BayesianPMF", "TwoTower", HYBRID):
        assert opened[model].recommend(history=list(DATA.items.frame.index), explain=True).items == []
    assert opened["BayesianPMF"].recommend(history=list(DATA.items.frame.index), explain=True, explore=1).items == []


def test_the_command_line_agrees_with_python(out, opened):
    printed = recsys("recommend", "als", "--history", 'i3, "i7",,a b', "--history", "i11", "--out", out, "--json")
    assert printed.json == opened["ALS"].recommend(history=["i3", "i7", "a b", "i11"]).to_json()
    assert "a b" in printed.stderr
    assert (
        recsys("similar", "ALS", "--item", "i3", "--out", out, "--json").json == opened["ALS"].similar("i3").to_json()
    )


def test_tables(out, opened):
    top = opened[HYBRID].recommend("u5", explain=True).items[0]
    table = recsys("recommend", HYBRID, "--user", "u5", "--explain", "--out", out).stdout
    assert top["title"] in table and f"1. ALS: {top['explanation']['text']}" in table
    explored = recsys("recommend", "BayesianPMF", "--user", "u5", "--explore", 1, "--out", out).stdout
    assert {"Rating", "Low", "High", "Uncertainty", "Regret"} <= set(explored.split())
    assert "embedding space of their text" in recsys("similar", "ContentBased", "--item", "i3", "--out", out).stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("recommend ALS", "Give a user"),
        ("recommend ALS --history i1,i2 --ratings 5", "one for each"),
        ("recommend ALS --history i1 --ratings five", "is no event"),
        ("recommend ALS --user u1 --where colour=red", "Unknown feature 'colour'"),
        ("recommend ALS --user u1 --max-per topic=0", "whole number from 1"),
        ("recommend ALS --all", "--to lists.parquet"),
        ("recommend ALS --all --to lists.txt", "ends in .parquet or .csv"),
        ("recommend ALS --all --user u1 --to lists.csv", "for one list"),
        ("recommend ALS --user u1 -k 0", "at least 1"),
        ("recommend ALS --user u1 --explore 1", "needs a model with uncertainty"),
        ("recommend EASE --user u1", "recsys run EASE"),
        ("recommend TwoTower --feature interest", "KEY=VALUE"),
        ("recommend TwoTower --feature intrest=music", "Did you mean 'interest'"),
        ("recommend TwoTower --feature interest=music --feature interest=cooking", "given twice"),
        ("similar ALS --item Astronomy", "is astronomy"),
        ("similar Pop --item i3", "no notion of similar"),
        ("similar Random --item i3", "no notion of similar"),
    ],
)
def test_mistakes(out, command, message):
    outcome = recsys(*command.split(), "--out", out)
    assert outcome.code == 1 and message in outcome.stderr and not outcome.stdout


def test_a_new_process_needs_only_the_experiment(out, opened):
    moved = shutil.copytree(Experiment.latest(out).path, Path("elsewhere"))
    asked = ["recommend", HYBRID, "--user", "u5", "--experiment", moved, "--json"]
    items = python("-m", "recsys_plugins", *asked).json["items"]
    assert items == opened[HYBRID].recommend("u5").items
