"""`recsys serve` in a process of its dependency, on loopback, with only the slim image's packages."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import httpx
import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from recsys_plugins import UserError, export
from recsys_plugins.listening import Exposure
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.settings import MANIFEST
from recsys_plugins.settings import read_yaml
from tests.helpers import ROOT, python, recsys
from tests.retrieval.shop import HYBRID, as_in_python

SLIM = [line for line in (ROOT / "requirements-serving.txt").read_text().splitlines() if not line.startswith("#")]
# A None in sys.modules makes a module look as if it were not installed.
START = """
import json, sys
sys.modules.update({name: None for name in json.loads(sys.argv[1]) if name not in sys.modules})
sys.modules.update(dict.fromkeys(["recsys_plugins.workflows", "recsys_plugins.hybrid", "recsys_plugins.data.reading"]))
from recsys_plugins.cli.main import main
from recsys_plugins.serving import guard, server
guard.BODY_SECONDS, server.SILENCE_SECONDS, server.SHUTDOWN_SECONDS = json.loads(sys.argv[2])
main(sys.argv[3:])
"""
SCHEMATHESIS = """
[checks]
# Which features exist is more than the schema can say.
positive_data_acceptance.enabled = false
negative_data_rejection.expected-statuses = ["4xx"]
"""


@cache
def modules_outside_the_image():
    installed, pending = {"recsys-plugins"}, [Requirement(line) for line in SLIM]
    while pending:
        wanted = pending.pop()
        if (name := canonicalize_name(wanted.name)) not in installed:
            installed.add(name)
            for dependency in map(Requirement, requires(name) or []):
                if not dependency.marker or any(
                    dependency.marker.evaluate({"extra": extra}) for extra in ["", *wanted.extras]
                ):
                    pending.append(dependency)
    owners = packages_distributions()
    return [module for module in owners if not installed & set(map(canonicalize_name, owners[module]))]


@contextmanager
def serving(bundle, *options, deadlines=(15, 60, 1)):
    absent = modules_outside_the_image()
    assert {"torch", "recbole", "sklearn"} <= set(absent)
    command = [sys.executable, "-c", START, json.dumps(absent), json.dumps(deadlines), "serve", bundle, "--port", "0"]
    command += options
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            said = ""
            while not (url := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += (line := server.stderr.readline())
                assert line, said
            with httpx.Client(base_url=url[0], trust_env=False, timeout=60) as client:
                client.server = server
                yield client
        finally:
            server.terminate()
            server.wait(60)
        assert "Traceback" not in server.stderr.read()


@pytest.fixture(scope="module")
def client(bundle_of):
    with serving(bundle_of("TwoTower")) as client:
        yield client


def test_clients_at_once_each_get_their_own_list(client, bundle_of):
    bundle, histories = Bundle(bundle_of("TwoTower")), [[f"i{number}", "i1"] for number in range(120)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda items: client.post("/recommend", json={"history": items}).json(), histories))
    assert list(map(as_in_python, replies)) == [bundle.for_visitor(history) for history in histories]


def test_by_default_a_foreign_host_name_is_refused(client):
    assert client.get("/recommend?user_id=u1", headers={"Host": "shop.example"}).status_code == 403


def test_schemathesis_finds_no_fault(client):
    Path("schemathesis.toml").write_text(SCHEMATHESIS)
    outcome = python(
        *("-m", "schemathesis.cli", "run", client.base_url.join("/openapi.json")),
        *("--max-examples", 10, "--seed", 0, "--phases", "examples,coverage,fuzzing", "--no-color"),
        timeout=300,
    )
    assert outcome.code == 0 and "Tested: 6" in outcome.stdout, outcome.stdout


HALF_A_BODY = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"


def stalled(client, sent):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    connection.sendall(sent)
    return connection


def test_clients_that_stop_halfway_are_let_go(bundle_of):
    with serving(bundle_of("Pop"), "--forwarded", deadlines=(0.2, 1, 1)) as client:
        assert client.get("/recommend?user_id=u1", headers={"Host": "shop.example"}).status_code == 403
        with stalled(client, HALF_A_BODY) as in_body, stalled(client, HALF_A_BODY[:20]) as in_headers:
            assert in_body.makefile("rb").read().startswith(b"HTTP/1.1 408")
            assert in_headers.recv(1) == b""


def test_workers_take_up_a_new_export_share_metrics_and_log_and_exit_only_when_none_can_serve(shop, bundle_of):
    folder = shutil.copytree(bundle_of("ALS"), Path("bundle").resolve())
    with serving(folder, "--workers", "2", "--log", Path("log").resolve()) as client, ThreadPoolExecutor(3) as pool:
        old, new = (Bundle(bundle_of(model)).for_user("u1") for model in ("ALS", "BPR"))

        def ask_until_it_is_new():
            """Each request has a connection of its dependency, so that both workers get some."""
            replies = []
            while replies[-20:] != [new] * 20 and len(replies) < 3000:
                reply = client.get("/recommend?user_id=u1", headers={"Connection": "close"}).json()
                replies.append(as_in_python(reply))
                time.sleep(0.02)
            return replies

        assert as_in_python(client.get("/recommend?user_id=u1").json()) == old
        asking = [pool.submit(ask_until_it_is_new) for _ in range(3)]
        export(shop.run("BPR"), folder, refit=False)
        replies = [reply for future in asking for reply in future.result()]
        assert replies[-1] == new and all(reply in (old, new) for reply in replies)
        assert f'recsys_lists_total{{source="model"}} {len(replies) + 1}.0' in client.get("/metrics").text
        lines = [json.loads(line) for file in Path("log").iterdir() for line in file.read_text().splitlines()]
        assert len({line["request_id"] for line in lines}) == len(lines) == len(replies) + 1

        # While the bundle is damaged, a dead worker's replacement cannot start, but the other worker keeps serving.
        server = client.server
        children = psutil.Process(server.pid).children()
        first, second = (child for child in children if "spawn_main" in str(child.cmdline()))
        (folder / MANIFEST).write_text("{")
        first.kill()
        failures = (line for line in server.stderr if "A worker could not start" in line)
        assert next(failures) and next(failures)
        assert as_in_python(client.get("/recommend?user_id=u1").json()) == new
        second.kill()
        assert server.wait(120) == 1 and "no worker could start" in server.stderr.read()
        with pytest.raises(httpx.ConnectError):
            client.get("/health")


def test_an_empty_key_in_the_environment_is_no_way_to_serve_without_one(bundle_of, monkeypatch):
    monkeypatch.setenv("RECSYS_API_KEY", "")
    outcome = recsys("serve", bundle_of("Pop"), "--port", 0)
    assert outcome.code == 1 and "unset RECSYS_API_KEY" in outcome.stderr


def test_beyond_loopback_a_server_without_a_key_needs_a_flag():
    with socket.socket() as unbound:  # its address is 0.0.0.0, and it accepts nothing
        with pytest.raises(UserError, match="add --open"):
            Exposure().local_names_only(unbound, "Set a key")
        assert Exposure(forwarded=True).local_names_only(unbound, "")
        assert not Exposure(open=True).local_names_only(unbound, "")


def test_compose_keeps_the_check_of_the_host_name():
    services = read_yaml(ROOT / "compose.yaml")["services"]
    for name in ("api", "demo"):
        assert "--forwarded" in services[name]["command"].split()
        assert all(port.startswith("127.0.0.1:") for port in services[name]["ports"])


def test_a_hybrid_is_served_with_a_key_from_the_environment_and_a_stalled_client_does_not_block_the_shutdown(
    bundle_of, monkeypatch
):
    monkeypatch.setenv("RECSYS_API_KEY", "sesame")
    with serving(bundle_of(HYBRID), deadlines=(600, 600, 0.2)) as client:
        connection = stalled(client, HALF_A_BODY.replace(b"Host:", b"X-API-Key: sesame\r\nHost:"))
        assert client.get("/health").status_code == 200
        assert client.post("/recommend", json={"history": ["i1"]}).status_code == 401
        reply = client.post("/recommend", json={"history": ["i1"]}, headers={"X-API-Key": "sesame"}).json()
    connection.close()
    assert as_in_python(reply) == Bundle(bundle_of(HYBRID)).for_visitor(["i1"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "Try another --port"), (["--api-key", ""], "The API key must be"), (["--host", ""], "--host is empty")],
)
def test_a_server_that_cannot_start_safely_says_why(bundle_of, arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = recsys("serve", bundle_of("Pop"), "--port", taken.getsockname()[1], *arguments)
    assert outcome.code == 1 and message in outcome.stderr


def test_the_image_asks_for_the_same_versions_as_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {line.partition(";")[0] for line in SLIM} <= {
        *project["dependencies"],
        *project["optional-dependencies"]["serving"],
    }


def test_onnx_runtime_reports_nothing_home(bundle_of, tmp_path):
    # With its telemetry on, it keeps a device id and a queue of events in the user's cache.
    (home := tmp_path / "home").mkdir()
    load = "import sys; from recsys_plugins.retrieval.bundle import Bundle; Bundle(sys.argv[1])"
    assert python("-c", load, bundle_of("TwoTower"), env={"HOME": str(home), "PYTHONPATH": str(ROOT)}).code == 0
    assert not list(home.iterdir())
