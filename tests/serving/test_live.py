"""Named bundles, the split of users between them, and the log of served lists."""

import json
import resource
import shutil
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from recsys_plugins.serving import schemas, server
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.list_log import ListLog
from recsys_plugins.serving.traffic import TrafficSplit
from recsys_plugins.serving.watching import WatchedBundle
from tests.helpers import recsys
from tests.retrieval.shop import ids

USERS = [str(number) for number in range(10_000)]
SPLIT = TrafficSplit.parse("current=0.5,new=0.5")


@pytest.fixture(scope="module")
def bundles(bundle_of):
    models = {"bestsellers": "Pop", "current": "BPR", "new": "ALS"}
    return {name: WatchedBundle(bundle_of(model), name=name) for name, model in models.items()}


@pytest.fixture
def client(bundles):
    with TestClient(create_app(*bundles.values(), split=SPLIT, log=ListLog(Path("log")))) as client:
        yield client


def logged():
    return [json.loads(line) for file in Path("log").iterdir() for line in file.read_bytes().splitlines()]


def test_a_request_chooses_its_bundle_by_name_or_gets_the_first(bundles):
    client = TestClient(create_app(*bundles.values()))
    for name, watched in bundles.items():
        replies = [
            client.get("/recommend", params={"user_id": "u1", "bundle": name}).json(),
            client.post("/recommend", json={"user_id": "u1", "bundle": name}).json(),
        ]
        assert [(r["bundle"], ids(r)) for r in replies] == [(name, ids(watched.bundle.for_user("u1")))] * 2
    page = client.post("/recommend/batch", json={"requests": [{"bundle": "new"}, {}, {"bundle": "current"}]}).json()
    assert [row["bundle"] for row in page["results"]] == ["new", "bestsellers", "current"]
    assert client.get("/similar?item_id=i1&bundle=new").json()["bundle"] == "new"
    refused = client.get("/similar?item_id=i1&bundle=neww")
    assert refused.status_code == 422 and refused.json()["detail"] == [
        {"loc": ["query", "bundle"], "msg": "Unknown bundle 'neww'. Did you mean 'new'?"}
    ]
    health = schemas.Health.model_validate_json(client.get("/health").content)
    assert health.model == "Pop" and [b.model for b in health.bundles.values()] == ["Pop", "BPR", "ALS"]
    assert 'recsys_bundle_lists_total{bundle="new"} 4.0' in client.get("/metrics").text
    assert not list(Path().iterdir())


def test_a_reply_carries_the_notes_of_python(bundles, client):
    reply = client.post("/recommend", json={"history": ["i1", "x"], "bundle": "current"}).json()
    assert reply["notes"] == bundles["current"].bundle.recommend(history=["i1", "x"]).notes
    assert any("BPR cannot score a history" in note for note in reply["notes"])


def test_a_user_or_visitor_gets_the_same_arm_on_every_route(client):
    arms = set()
    for user in ["u1", "u2", "u3", "cookie-1", "cookie-2", 196]:
        replies = [
            client.get("/recommend", params={"user_id": user}).json(),
            client.get("/similar", params={"user_id": user, "item_id": "i1"}).json(),
            client.post("/recommend", json={"user_id": user, "history": ["i1"]}).json(),
            *client.post("/recommend/batch", json={"requests": [{"user_id": user}]}).json()["results"],
        ]
        assert {reply["bundle"] for reply in replies} == {SPLIT.arm_of(str(user))}
        arms.add(replies[0]["bundle"])
    assert arms == {"current", "new"}
    for request in ({}, {"user_id": ""}):
        anonymous = client.post("/recommend", json=request).json()
        assert anonymous["bundle"] == "current" and "not part of the A/B test" in anonymous["notes"][-1]
    assert client.get("/health").json()["split"] == {"current": 0.5, "new": 0.5}


def test_arms_get_their_shares_and_keep_their_users():
    def arms(text):
        return list(map(TrafficSplit.parse(text).arm_of, USERS))

    sizes = Counter(arms("a=0.7,b=0.2,c=0.1,d=0"))
    assert sizes == pytest.approx({"a": 7000, "b": 2000, "c": 1000}, abs=130)
    small, large = arms("a=0.9,b=0.1"), arms("b=0.5, a=0.5")
    assert large == arms("a=0.5,b=0.5") and ("b", "a") not in set(zip(small, large, strict=True))
    # An upgrade must not move the users of a running test.
    assert "".join(large[:24]) == "bbbaabaaaabbabaabbaabaab"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a={}", "a={}"], "Two bundles have the name 'a'"),
        (["{}", "{}/"], "Two bundles have the name 'Pop'"),
        (["a={}", "b={}", "--split", "a=0.5,c=0.5"], "Unknown bundle 'c'"),
        (["a={}", "b={}", "--split", "a=0.5,b=0.4"], "add up to 0.9"),
        (["a={}", "b={}", "--split", "a=50,b=50"], "shares from 0 to 1"),
        (["a={}", "b={}", "--split", "a=nan,b"], "shares from 0 to 1"),
        (["a={}", "b={}", "--split", "a=0.5,a=0.5"], "twice"),
        (["a={}", "b=nowhere"], "nowhere is not a bundle"),
        (["{}", "--log", "{}/bundle.json"], "Give --log another"),
    ],
)
def test_a_mistake_in_the_command_is_named(bundle_of, arguments, message):
    outcome = recsys("serve", *(argument.format(bundle_of("Pop")) for argument in arguments), "--port", 0)
    assert outcome.code == 1 and message in outcome.stderr


def test_a_folder_may_have_an_equals_sign_in_its_name(monkeypatch):
    started = []
    monkeypatch.setattr(server, "serve", lambda options, *_: started.append(options.bundles))
    Path("week=1").mkdir()
    assert recsys("serve", "week=1", "old=week=1").code == 0
    assert started == [{"week=1": Path("week=1"), "old": Path("week=1")}]


def test_the_log_holds_each_served_list_and_no_other(client):
    start, odd = datetime.now(UTC), 'a\n"b",\u2028'
    replies = [
        client.get("/recommend", params={"user_id": odd}).json(),
        client.get("/similar?item_id=i1").json(),
        *client.post("/recommend/batch", json={"requests": [{"user_id": 7, "bundle": "new"}, {}]}).json()["results"],
    ]
    assert client.post("/recommend/batch", json={"requests": [{}, {"bundle": "x"}]}).status_code == 422
    lines = logged()
    assert [(line["request_id"], line["bundle"], line["items"]) for line in lines] == [
        (reply["request_id"], reply["bundle"], ids(reply)) for reply in replies
    ]
    assert [(line["user_id"], line["split"], line["similar_to"]) for line in lines] == [
        (odd, "current=0.5,new=0.5", None),
        (None, None, "i1"),
        ("7", None, None),
        (None, None, None),
    ]
    assert len({line["request_id"] for line in lines}) == 4
    assert all(start <= datetime.fromisoformat(line["time"]) <= datetime.now(UTC) for line in lines)
    assert [file.stat().st_mode & 0o777 for file in Path("log").iterdir()] == [0o600]
    shutil.rmtree("log")
    reply = client.get("/recommend?user_id=u1").json()
    assert [line["request_id"] for line in logged()] == [reply["request_id"]]


def test_a_full_disk_fails_no_request_and_breaks_no_line(client):
    def ask():
        return client.get("/recommend?user_id=u1").json()["request_id"]

    first, limits = ask(), resource.getrlimit(resource.RLIMIT_FSIZE)
    # Like a full disk, this limit lets a write succeed in part, and fails the next.
    resource.setrlimit(resource.RLIMIT_FSIZE, (next(Path("log").iterdir()).stat().st_size + 50, limits[1]))
    try:
        lost, health = [ask(), ask()], client.get("/health").json()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert health["status"] == "degraded" and "log cannot be written" in health["problems"][0]
    assert f"recsys_unlogged_lists_total {len(lost)}.0" in client.get("/metrics").text
    last = ask()
    assert [line["request_id"] for line in logged()] == [first, last]
    assert client.get("/health").json()["status"] == "ok"
