"""What a shop asks of a saved model, a bundle and the API: repeats, baskets and products without sales."""

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from recsys_plugins import Experiment, Recommender, UserError
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.export import export
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.watching import WatchedBundle
from recsys_plugins.testing.planted import planted_data
from recsys_plugins.testing.serving import check_serving
from tests.helpers import ROOT, purchases, recsys, split_of
from tests.models.test_shop_models import run_of

SHOP = purchases()
BOUGHT = set(SHOP.query("user_id == 'u1'")["item_id"])
ORDERS = ROOT / "examples/shop/orders.yaml"


def ids(answer):
    return [item["item_id"] for item in (answer["items"] if isinstance(answer, dict) else answer.items)]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    SHOP.to_csv(folder / "shop.csv", index=False)
    place = ["--dataset", folder / "shop.csv", "--protocol", "next-basket", "--out", folder]
    models = ["BuyAgain", "CosineCF", "ALS", "Trending", "Transitions"]
    assert recsys("run", *models, *place, "--set", "ALS.embedding_size=8").code == 0
    assert recsys("run-hybrid", "--shares", "BuyAgain=5,CosineCF=5", "--out", folder).code == 0
    return Experiment.latest(folder)


@pytest.fixture(scope="module")
def client(shop):
    export(shop.run("BuyAgain"), shop.path.parent / "bundle", refit=False)
    with TestClient(create_app(WatchedBundle(shop.path.parent / "bundle"))) as client:
        yield client


def test_lists_with_repeats_are_served_as_they_were_evaluated(shop, tmp_path):
    assert len(shop.runs()) == 6
    for place, run in enumerate(shop.runs()):
        check_serving(run, tmp_path / str(place))


@pytest.mark.parametrize("model", ["BuyAgain", "ALS"])
def test_a_list_can_be_held_to_new_or_to_known_items(shop, model):
    recommender = Recommender(shop.run(model))
    whole = ids(recommender.recommend("u1", k=100))
    assert set(whole) == set(SHOP["item_id"])
    for only in ("new", "known"):
        expected = [item for item in whole if (item in BOUGHT) == (only == "known")]
        assert ids(recommender.recommend("u1", k=100, only=only)) == expected
        assert recommender.recommend_all(k=5, only=only).query("user_id == 'u1'")["item_id"].tolist() == expected[:5]


def test_the_api_and_the_command_line_take_times_and_only(shop, client):
    first, second = sorted(set(SHOP["item_id"]) - BOUGHT)[:2]
    for times, expected in [(["2024-03-01", "2024-05-25"], second), ([1716595200, "2024-03-01T09:00Z"], first)]:
        history = [{"item_id": item, "time": time} for item, time in zip((first, second), times, strict=True)]
        reply = client.post("/recommend", json={"user_id": "u1", "history": history, "only": "known", "k": 50}).json()
        assert min(first, second, key=ids(reply).index) == expected and set(ids(reply)) == BOUGHT | {first, second}
        events = ["--history", f"{first},{second}", "--times", ",".join(map(str, times))]
        asked = ["--user", "u1", *events, "--only", "known", "-k", 50, "--experiment", shop.path, "--json"]
        assert ids(recsys("recommend", "BuyAgain", *asked).json) == ids(reply)
    assert not BOUGHT & set(ids(client.get("/recommend?user_id=u1&only=new").json()))


@pytest.mark.parametrize("time", ["2042-03-05", 2277590400, 2277590400000, 204203050000])
def test_a_time_far_in_the_future_does_not_make_a_users_history_old(shop, time):
    recommender = Recommender(shop.run("BuyAgain"))
    answer = recommender.recommend("u1", history=[{"item_id": "i1", "time": time}])
    assert answer.to_frame().equals(recommender.recommend("u1", history=["i1"]).to_frame())
    assert any(f"other events: {time}." in note for note in answer.notes)


def test_an_item_counts_as_often_as_a_request_names_it(client):
    for history in (["i1", "i2", "i1", "i1"], ["i2", "i2", "i2", "i1"]):
        assert ids(client.post("/recommend", json={"history": history}).json())[0] == history[0]


@pytest.mark.parametrize("time", ["yesterday", "1/2/2024", "9999-01-01", 17, "nan", ""])
def test_a_time_that_is_none_is_refused(client, time):
    response = client.post("/recommend", json={"history": [{"item_id": "i1", "time": time}]})
    assert response.status_code == 422 and "is no time" in response.json()["detail"][0]["msg"]


def test_known_items_cannot_be_asked_of_a_model_without_repeats():
    with pytest.raises(UserError, match="repeats=true"):
        Recommender(run_of("Pop", split_of(SHOP))).recommend("u1", only="known")


def test_a_low_rating_does_not_hide_an_item_that_the_user_went_on_to_buy():
    events = pd.concat([SHOP.assign(rating=1.0), SHOP.assign(rating=3.0)])
    recommender = Recommender(run_of("BuyAgain", split_of(events, "next-basket", min_rating=2)))
    assert set(ids(recommender.recommend("u1", k=100, only="known"))) == BOUGHT


def test_what_goes_well_with_a_basket_from_evaluation_to_the_api():
    rng = np.random.default_rng(0)
    lines = [
        (order, order % 7, f"{part} {kit}") for order, kit in enumerate(rng.integers(30, size=300)) for part in "abc"
    ]
    pd.DataFrame(lines, columns=["order_id", "customer_id", "product_id"]).to_csv("lines.csv", index=False)
    as_baskets = ["--set=dataset.columns.user=order_id", "--protocol=cold-users", "--set=protocol.known_items=100"]
    ran = recsys("run", "Pop", "CosineCF", "--dataset", "lines.csv", *as_baskets, "--json")
    hit_rates = {result["model"]: result["test"]["hit@10"] for result in ran.json["results"]}
    assert hit_rates["CosineCF"] > 0.9 and hit_rates["Pop"] < 0.3
    assert recsys("export", "CosineCF", "--to", "bundle").code == 0
    with TestClient(create_app(WatchedBundle("bundle"))) as client:
        assert ids(client.post("/recommend", json={"history": ["a 4", "c 4"], "k": 1}).json()) == ["b 4"]


def test_nobody_is_listed_to_themself():
    people = SHOP.assign(item_id=SHOP["item_id"].str.replace("i", "u"))
    for exclude, negatives in [(False, 0), (True, 50), (True, 0)]:
        split = split_of(people, exclude_self=exclude, negatives=negatives)
        run = run_of("CosineCF", split)
        lists = pd.read_parquet(run.path / "test_topk.parquet")
        assert (lists["user_id"] == lists["item_id"]).any() != exclude
    assert split.info.summary.dropped["user and item are the same"] == (people["user_id"] == people["item_id"]).sum()
    served = Recommender(run).recommend_all(["u1", "u50"], k=100)
    assert len(served) > 100 and (served["user_id"] != served["item_id"]).all()
    assert "u50" in ids(Recommender(run).recommend("u51", k=100))
    with pytest.raises(UserError, match="no user has an item's id"):
        split_of(SHOP, exclude_self=True)


def test_data_counts_products_without_sales_and_shows_events_by_name():
    assert recsys("data", "--dataset", ORDERS, "--json").json["items_without_interactions"] == 6
    rare = recsys("data", "--dataset", ORDERS, "--set", "dataset.min_item_interactions=2", "--json").json
    assert rare["items"] < 18 and rare["items_without_interactions"] == 6
    assert "view: 10; cart: 6; purchase: 27; like: 9" in recsys("data", "--dataset", ROOT / "examples/shop").stdout


@pytest.fixture(scope="module")
def with_twin():
    """Planted data, and an item without sales that is described just as i0 is."""
    data = planted_data()
    frame = pd.concat([data.items.frame, data.items.frame.loc[["i0"]].set_axis(["twin"])])
    return split_of(Data("twin", data.events, data.users, FeatureTable(data.items.columns, frame)))


def test_a_model_that_reads_text_serves_a_product_without_sales_like_its_twin(with_twin, tiny_encoder):
    run = run_of("ContentBased", with_twin, text_encoder=tiny_encoder)
    assert run.record.test == run_of("ContentBased", split_of(planted_data()), text_encoder=tiny_encoder).record.test
    export(run, "bundle", refit=False)
    for pipeline in (Recommender(Experiment(run.experiment.path).run("ContentBased")), Bundle("bundle").pipeline):
        listed = pipeline.recommend(history=["i4"], candidates=["i0", "twin"]).items
        assert len(listed) == 2 and listed[0]["score"] == pytest.approx(listed[1]["score"], abs=1e-4)
        sold, twins = (pipeline.recommend(history=[item], exclude=["i0", "twin"]) for item in ("i0", "twin"))
        assert [item["score"] for item in twins.items] == pytest.approx(
            [item["score"] for item in sold.items], abs=1e-4
        )
        assert (twins.source, twins.unknown_items) == ("history", [])
        assert pipeline.similar("twin", candidates=["i0"]).items[0]["score"] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("model", ["ALS", "CosineCF", "EASE"])
def test_other_models_say_that_they_cannot_score_a_product_without_sales(with_twin, model):
    run = run_of(model, with_twin)
    export(run, "bundle")
    for pipeline in (Recommender(run), Bundle("bundle").pipeline):
        answer = pipeline.recommend(history=["i0", "twin"], k=1000, explain=True, exclude=["i1"])
        assert ids(answer) == ids(pipeline.recommend(history=["i0"], k=1000, exclude=["i1"]))
        assert "twin" not in ids(answer) + ids(pipeline.similar("i0", k=1000, exclude=["i1"]))
        assert answer.unknown_items == ["twin"] and f"{model} cannot score items without" in " ".join(answer.notes)
        assert pipeline.recommend(history=["twin"]).source == "popularity"
        with pytest.raises(UserError, match="cannot score items without interactions: twin"):
            pipeline.similar("twin")


def test_a_network_lists_a_product_without_sales_and_reads_it_as_the_nearest_sold_one(with_twin):
    recommender = Recommender(run_of("TwoTower", with_twin, use_item_ids=False, use_text=False, epochs=1))
    assert "twin" in ids(recommender.recommend("u1", k=1000))
    answer = recommender.recommend(history=["twin"])
    stand_in = answer.notes[0].removesuffix(".").rpartition("most similar item, ")[2]
    assert recommender.similar("twin", candidates=[stand_in]).items[0]["score"] == pytest.approx(1, abs=1e-4)
    assert ids(recommender.recommend(history=["twin"], exclude=[stand_in])) == ids(
        recommender.recommend(history=[stand_in], exclude=["twin"])
    )
