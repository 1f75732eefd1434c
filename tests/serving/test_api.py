import json
import re
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from recsys_plugins.retrieval.settings import MAX_K
from recsys_plugins.serving import schemas
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.watching import WatchedBundle
from tests.helpers import ROOT, recsys
from tests.retrieval.shop import HYBRID, ODD_ID, ODD_TITLE, as_in_python, ids

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def served(bundle_of):
    return WatchedBundle(bundle_of("TwoTower"))


@pytest.fixture(scope="module")
def client(served):
    with TestClient(create_app(served)) as client:
        yield client


def fields(response):
    return [".".join(map(str, problem["loc"])) for problem in response.json()["detail"]]


def test_the_api_and_the_command_line_agree(client, shop):
    cases = {
        ("--user", "u3"): client.get("/recommend?user_id=u3&k=7"),
        ("--user", "nobody"): client.get("/recommend?user_id=nobody&k=7"),
        ("--history", "i1,i4"): client.post("/recommend", json={"history": ["i1", "i4"], "k": 7}),
        ("--feature", "age=33"): client.post("/recommend", json={"features": {"age": 33, "country": None}, "k": 7}),
    }
    for arguments, response in cases.items():
        printed = recsys("recommend", "TwoTower", *arguments, "-k", 7, "--experiment", shop.path, "--json").json
        assert (ids(response.json()), response.json()["source"]) == (ids(printed), printed["source"])
    assert [response.json()["source"] for response in cases.values()] == ["model", "popularity", "history", "features"]


@pytest.mark.parametrize("model", ["TwoTower", "ItemKNN", HYBRID])
def test_replies_are_what_the_docs_describe(bundle_of, model):
    client = TestClient(create_app(WatchedBundle(bundle_of(model))))
    replies = [
        (schemas.Reply, client.get("/recommend?user_id=u1")),
        (schemas.Reply, client.get("/similar?item_id=i1")),
        (schemas.BatchReply, client.post("/recommend/batch", json={"requests": [{}, {"history": ["i1"]}]})),
        (schemas.Health, client.get("/health")),
    ]
    for schema, response in replies:
        assert schema.model_validate_json(response.content).model_dump(exclude_unset=True) == response.json()
    assert client.get("/docs").status_code == 200


def test_a_batch_is_its_requests_in_order(client):
    requests = [{"user_id": "u2", "exclude": ["i2"]}, {"history": ["i9"], "candidates": ["i1", "i2", "i9"]}, {"k": 1}]
    results = client.post("/recommend/batch", json={"requests": requests}).json()["results"]
    alone = [client.post("/recommend", json=request).json() for request in requests]
    assert list(map(as_in_python, results)) == list(map(as_in_python, alone))
    assert sorted(ids(results[1])) == ["i1", "i2"] and "i2" not in ids(results[0])


def test_odd_ids_and_titles_stay_text_and_numbers_count_as_ids(client):
    assert client.get("/recommend", params={"user_id": ODD_ID}).json()["source"] == "model"
    reply = client.post("/recommend", json={"history": [12, "i1"], "candidates": [ODD_ID]}).json()
    assert [(item["item_id"], item["title"]) for item in reply["items"]] == [(ODD_ID, ODD_TITLE)]
    assert reply["unknown_items"] == ["12"]


@pytest.mark.parametrize(
    ("url", "status", "field"),
    [
        ("/recommend", 422, "query.user_id"),
        ("/recommend?user_id=u1&k=0", 422, "query.k"),
        (f"/recommend?user_id=u1&k={MAX_K + 1}", 422, "query.k"),
        ("/recommend?user_id=u1&k=ten", 422, "query.k"),
        ("/recommend?user_id=u1&exlude=i1", 422, "query.exlude"),
        ("/recommend?user_id=u1&where=size:L", 422, "query.where"),
        ("/similar?item_id=i1&max_per=brand:none", 422, "query.max_per"),
        pytest.param("/recommend?user_id=u1" + "&a" * schemas.MAX_FIELDS_IN_URL, 422, "query", id="many fields"),
        ("/similar?item_id=nothing", 404, "query.item_id"),
        ("/similar?item_id=%ff%00", 404, "query.item_id"),
    ],
)
def test_a_bad_query_names_its_field(client, url, status, field):
    response = client.get(url)
    assert (response.status_code, fields(response)) == (status, [field])


BAD_BODIES = {
    "misspelt": ('{"histroy": []}', "body.histroy"),
    "text for a list": ('{"history": "i1"}', "body.history"),
    "null id": ('{"history": ["i1", null]}', "body.history.1"),
    "half a character": ('{"history": ["\\ud800"]}', "body.history.0"),
    "half a character in a key": ('{"\\ud800": 1}', "body"),
    "long history": (json.dumps({"history": ["i1"] * (schemas.MAX_ITEMS + 1)}), "body.history"),
    "long id": (json.dumps({"exclude": ["i" * (schemas.MAX_TEXT + 1)]}), "body.exclude.0"),
    "NaN": ('{"k": NaN}', "body.k"),
    "true": ('{"k": true}', "body.k"),
    "unknown feature": ('{"features": {"contry": "FR"}}', "body.features"),
    "infinite rating": ('{"history": [{"item_id": "i1", "rating": 1e999}]}', "body.history.0"),
    "no cap": ('{"max_per": {"brand": 0}}', "body.max_per"),
    "cut short": ('{"k": ', "body"),
    "deep": ("[" * 100_000, "body"),
    "just too deep": ('{"history": ' + "[" * 32 + "]" * 32 + "}", "body"),
    "not UTF-8": (b'{"history": ["\xe9"]}', "body"),
    "empty": ("", "body"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_names_its_field(client, case):
    body, field = BAD_BODIES[case]
    response = client.post("/recommend", content=body, headers=JSON)
    assert response.status_code in (400, 422) and fields(response)[0].startswith(field)


MANY_KEYS = dict.fromkeys(map(str, range(1000)))


@pytest.mark.parametrize(
    "request_",
    [
        MANY_KEYS,
        *({name: MANY_KEYS} for name in ("where", "max_per", "features")),
        *({name: [None] * 1000} for name in ("history", "exclude", "candidates")),
        {"history": [MANY_KEYS]},
        {"where": {"brand": [None] * 1000}},
    ],
)
def test_checking_a_body_stops_early_since_making_an_error_of_every_value_would_hold_up_others(request_):
    with pytest.raises(ValidationError) as refused:
        schemas.BatchRequest.model_validate({"requests": [request_] * 10})
    assert refused.value.error_count() <= 2


@pytest.mark.parametrize(
    "slow",
    [
        {"explain": True},
        {"max_per": {"brand": 1}},
        {"k": MAX_K},
        {"history": ["i1"] * 2000},
        {"where": {"brand": ["Acme"] * 2000}},
    ],
)
def test_a_slow_request_holds_up_no_other(served, client, monkeypatch, slow):
    started, others_served, recommend = threading.Event(), threading.Event(), served.bundle.recommend

    def wait_for_the_others(user, **arguments):
        if user == "u1":
            started.set()
            assert others_served.wait(30)
        return recommend(user, **arguments)

    monkeypatch.setattr(served.bundle, "recommend", wait_for_the_others)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.post, "/recommend", json={"user_id": "u1", **slow})
        assert started.wait(30)
        others = [client.get("/health"), client.post("/recommend", json={"user_id": "u2", **slow})]
        others_served.set()
        assert [response.status_code for response in (*others, waiting.result())] == [200] * 3


def test_a_bad_batch_names_the_request(client):
    response = client.post("/recommend/batch", json={"requests": [{}, {"features": {"aeg": 3}}]})
    assert (response.status_code, fields(response)) == (422, ["body.requests.1.features"])
    response = client.post("/recommend/batch", json={"requests": [{}] * (schemas.MAX_BATCH + 1)})
    assert (response.status_code, fields(response)) == (422, ["body.requests"])


def test_an_unseen_feature_value_counts_as_missing_and_is_named(client):
    odd = {"country": "Atlantis", "age": "", "tags": "a|z"}
    first, second = client.post(
        "/recommend/batch", json={"requests": [{"features": odd}, {"features": {"tags": "a"}}]}
    ).json()["results"]
    assert first["items"] == second["items"] and first["source"] == "features"
    assert first["unknown_features"] == {"country": ["Atlantis"], "age": [""], "tags": ["z"]}


def test_a_body_that_is_not_declared_as_json_is_told_the_fix(client):
    response = client.post("/recommend", content="{}", headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert response.status_code == 422 and "Content-Type: application/json" in response.text


def test_the_body_limit_holds_with_or_without_a_stated_length(client):
    full = b"{}".ljust(schemas.MAX_BODY_BYTES)
    assert client.post("/recommend", content=full, headers=JSON).status_code == 200
    for content in (full + b" ", iter([full, b" "])):
        response = client.post("/recommend", content=content, headers=JSON)
        assert (response.status_code, fields(response)) == (413, ["body"])


def test_a_model_without_a_similarity_says_so(bundle_of):
    response = TestClient(create_app(WatchedBundle(bundle_of("Pop")))).get("/similar?item_id=i1")
    assert response.status_code == 404 and "no notion of similar items" in response.text


def test_a_key_guards_all_but_health_and_the_docs(served):
    client = TestClient(create_app(served, api_key="sesame"))
    documented = client.get("/openapi.json").json()["paths"]
    for path, methods in documented.items():
        for method, operation in methods.items():
            assert ("security" in operation) == (path != "/health")
            for headers in ({}, {"X-API-Key": "sesam"}, {"X-API-Key": b"\xe9"}, {"Authorization": "Basic sesame"}):
                status = client.request(method, path, headers=headers).status_code
                assert status == (200 if path == "/health" else 401)
    for headers in ({"X-API-Key": "sesame"}, {"Authorization": "Bearer sesame"}):
        assert client.get("/recommend?user_id=u1", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:80", 200), ("127.0.0.1", 200), ("[::1]:80", 200), ("shop.example", 403), ("localhost.example", 403)],
)
def test_without_a_key_a_local_server_answers_only_to_local_names(served, host, status):
    client = TestClient(create_app(served, local_names_only=True))
    assert client.get("/recommend?user_id=u1", headers={"Host": host}).status_code == status


def test_metrics_count_requests_and_sources_under_a_fixed_set_of_labels(served):
    client = TestClient(create_app(served))
    for url in ("/recommend?user_id=u1", "/recommend?user_id=u2", "/recommend?user_id=x", "/recommend", "/a", "/b"):
        client.get(url)
    samples = [s for family in text_string_to_metric_families(client.get("/metrics").text) for s in family.samples]
    requests, lists = (
        {" ".join(s.labels.values()): s.value for s in samples if s.name == name}
        for name in ("recsys_request_seconds_count", "recsys_lists_total")
    )
    assert requests == {"/recommend 200": 3, "/recommend 422": 1, "other 404": 2}
    assert lists == {"model": 2, "history": 0, "features": 0, "popularity": 1}


def test_rules_and_new_events_reach_the_pipeline_from_every_route(served, client):
    rules = {"where": {"brand": ["Birch", "Cove"]}, "max_per": {"colours": 1}, "exclude": ["i2"]}
    query = "where=brand:Birch&where=brand:Cove&max_per=colours:1&exclude=i2"
    assert as_in_python(client.get(f"/recommend?user_id=u1&{query}").json()) == served.bundle.for_user("u1", **rules)
    assert as_in_python(client.get(f"/similar?item_id=i1&{query}").json()) == served.bundle.similar("i1", **rules)
    body = {"user_id": "u1", "history": ["i3", {"item_id": "i9", "rating": 2}], "explain": True, **rules}
    reply = as_in_python(client.post("/recommend", json=body).json())
    assert reply == served.bundle.for_user("u1", history=["i3", ("i9", 2)], explain=True, **rules)
    assert reply["items"][0]["explanation"]["kind"] == "removal"


def test_the_docs_need_no_network_and_their_examples_work_and_name_no_user(served):
    client, key = TestClient(create_app(served, api_key="sesame")), {"X-API-Key": "sesame"}
    page = client.get("/")
    files = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert page.url.path == "/docs" and len(files) == 3
    assert all(file.startswith("/") and client.get(file).status_code == 200 for file in files)
    document = client.get("/openapi.json")
    assert not set(re.findall(r'"(u\d+)"', document.text))
    paths, bodies = document.json()["paths"], document.json()["components"]["schemas"]
    for path in ("/recommend", "/similar"):
        query = {field["name"]: field["example"] for field in paths[path]["get"]["parameters"] if field["required"]}
        assert len(client.get(path, params=query, headers=key).json()["items"]) == 10
    for path, name in {"/recommend": "RecommendRequest", "/recommend/batch": "BatchRequest"}.items():
        reply = client.post(path, json=bodies[name]["examples"][0], headers=key).json()
        first = reply.get("results", [reply])[0]
        assert (first["source"], first["unknown_items"]) == ("history", [])


def test_the_docs_give_the_version_each_status_and_the_features(client):
    document = client.get("/openapi.json").json()
    assert document["info"]["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    # Swagger UI calls a status undocumented unless its exact number is listed.
    assert set(document["paths"]["/similar"]["get"]["responses"]) == {"200", "401", "403", "404", "422"}
    assert {"400", "401", "413", "422"} <= set(document["paths"]["/recommend"]["post"]["responses"])
    in_url = {field["name"]: field for field in document["paths"]["/recommend"]["get"]["parameters"]}
    in_body = document["components"]["schemas"]["RecommendRequest"]["properties"]
    for where in (in_url["where"], in_body["where"]):
        assert "`brand` (such as `Acme`), `colours` (such as `blue`)" in where["description"]
    assert "`country`, `tags`, `age`" in in_body["features"]["description"]


def test_the_docs_give_an_example_of_similar_items_only_for_a_bundle_that_has_them(bundle_of, served):
    def example(*bundles):
        client = TestClient(create_app(*bundles))
        route = client.get("/openapi.json").json()["paths"]["/similar"]["get"]
        query = {field["name"]: field["example"] for field in route["parameters"] if "example" in field}
        return client.get("/similar", params=query).json()["items"] if query else route["summary"]

    bestsellers = WatchedBundle(bundle_of("Pop"), name="bestsellers")
    assert example(bestsellers).startswith("Not offered") and len(example(bestsellers, served)) == 10
