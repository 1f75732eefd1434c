"""A running server takes up new exports and unavailable items, and survives damaged ones."""

import gc
import os
import shutil
import weakref
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from recsys_plugins import export
from recsys_plugins.retrieval.manifest import read_and_verify
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.watching import WatchedBundle
from tests.retrieval.shop import HYBRID, as_in_python, ids


@pytest.fixture
def served(bundle_of):
    Path("gone.txt").touch()
    return WatchedBundle(shutil.copytree(bundle_of("ALS"), "bundle"), Path("gone.txt"))


def settle(served):
    for _ in range(2):
        served.refresh()


def test_a_damaged_export_leaves_the_old_one_serving_until_it_is_whole(shop, served):
    client = TestClient(create_app(served))
    before = as_in_python(client.get("/recommend?user_id=u1").json())
    export(shop.run("Pop"), "bundle")
    arrays = read_and_verify(Path("bundle"))[1] / "arrays.safetensors"
    whole = arrays.read_bytes()
    arrays.write_bytes(whole[:-1])
    settle(served)
    health = client.get("/health").json()
    assert (health["status"], health["model"]) == ("degraded", "ALS") and "damaged" in health["problems"][0]
    assert 'recsys_reload_failed{part="bundle"} 1.0' in client.get("/metrics").text
    assert as_in_python(client.get("/recommend?user_id=u1").json()) == before

    arrays.write_bytes(whole)
    settle(served)
    health = client.get("/health").json()
    assert (health["status"], health["model"], health["problems"]) == ("ok", "Pop", [])
    assert 'recsys_reload_failed{part="bundle"} 0.0' in client.get("/metrics").text


def test_unavailable_items_leave_every_route_and_stay_out(shop, served):
    client = TestClient(create_app(served))

    def listed():
        replies = [client.get(url).json() for url in ("/recommend?user_id=u1", "/similar?item_id=i1")]
        replies += client.post("/recommend/batch", json={"requests": [{"history": ["i1"]}, {}]}).json()["results"]
        assert all(len(reply["items"]) == 10 for reply in replies)
        return [ids(reply) for reply in replies]

    gone = {items[0] for items in listed()}
    Path("gone.txt").write_text("\n".join(gone))
    settle(served)
    assert not gone & set().union(*listed())
    export(shop.run("ALS"), "bundle", refit=False)
    Path("gone.txt").unlink()
    settle(served)
    assert not gone & set().union(*listed()) and client.get("/health").json()["status"] == "degraded"
    Path("gone.txt").touch()
    settle(served)
    assert gone <= set().union(*listed()) and client.get("/health").json()["status"] == "ok"


@pytest.mark.parametrize(
    "content",
    [
        'i1\n"i2\ni3\n',
        'item_id,name\ni1,"A 12 inch pan\ni2,A pot\n',
        "<html>\n<head><title>502 Bad Gateway</title></head>\n<body>nginx</body>\n</html>\n",
        '{"error": "Not found"}',
    ],
)
def test_a_broken_file_of_unavailable_items_leaves_its_earlier_content_in_force(served, content):
    client = TestClient(create_app(served))
    gone = ids(client.get("/recommend?user_id=u1").json())
    for text, status in (("\n".join(gone), "ok"), (content, "degraded")):
        Path("gone.txt").write_text(text)
        settle(served)
        assert client.get("/health").json()["status"] == status
        assert not set(gone) & set(ids(client.get("/recommend?user_id=u1").json()))


def test_a_reload_frees_the_old_bundle_even_if_frozen_garbage_refers_to_it(bundle_of):
    served = WatchedBundle(shutil.copytree(bundle_of(HYBRID), "bundle"))
    old = [weakref.ref(part) for part in (served.bundle.pipeline, served.bundle.pipeline.snapshot.histories.items)]
    # The traceback of a refused request is such a cycle.
    cycle = [served.bundle]
    cycle.append(cycle)
    gc.freeze()
    del cycle
    os.utime("bundle/bundle.json", (1, 1))
    served.refresh()
    assert [part() for part in old] == [None, None]
