"""`recsys serve` in a process of its own, on loopback, with only the slim image's packages."""

import json
import re
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from recsys_plugins.retrieval.bundle import Bundle
from tests.helpers import ROOT, python, recsys
from tests.retrieval.shop import HYBRID

SLIM = [line for line in (ROOT / "requirements-serving.txt").read_text().splitlines() if not line.startswith("#")]
# A None in sys.modules makes a module look as if it were not installed.
START = """
import json, sys
sys.modules.update({name: None for name in json.loads(sys.argv[1]) if name not in sys.modules})
from recsys_plugins.cli.main import main
main(sys.argv[2:])
"""
SCHEMATHESIS = """
[checks]
# Which features exist, and that a request is about one person, is more than the schema can say.
positive_data_acceptance.enabled = false
negative_data_rejection.expected-statuses = ["4xx"]
"""


def modules_outside_the_image():
    installed, pending = {"recsys-plugins"}, [Requirement(line) for line in SLIM]
    while pending:
        wanted = pending.pop()
        if (name := canonicalize_name(wanted.name)) not in installed:
            installed.add(name)
            for own in map(Requirement, requires(name) or []):
                if not own.marker or any(own.marker.evaluate({"extra": extra}) for extra in ["", *wanted.extras]):
                    pending.append(own)
    owners = packages_distributions()
    return [module for module in owners if not installed & set(map(canonicalize_name, owners[module]))]


@contextmanager
def serving(bundle):
    absent = modules_outside_the_image()
    assert {"torch", "recbole", "sklearn"} <= set(absent)
    command = [sys.executable, "-c", START, json.dumps(absent), "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            said = ""
            while not (url := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += (line := server.stderr.readline())
                assert line, said
            with httpx.Client(base_url=url[0], trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


@pytest.fixture(scope="module")
def client(bundle_of):
    with serving(bundle_of("TwoTower")) as client:
        yield client


def test_clients_at_once_each_get_their_own_list(client, bundle_of):
    bundle, histories = Bundle(bundle_of("TwoTower")), [[f"i{number}", "i1"] for number in range(120)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda own: client.post("/recommend", json={"history": own}).json(), histories))
    assert replies == [bundle.for_visitor(history) for history in histories]


def test_by_default_a_foreign_host_name_is_refused(client):
    assert client.get("/recommend?user_id=u1", headers={"Host": "shop.example"}).status_code == 403


def test_schemathesis_finds_no_fault(client):
    Path("schemathesis.toml").write_text(SCHEMATHESIS)
    outcome = python(
        *("-m", "schemathesis.cli", "run", client.base_url.join("/openapi.json")),
        *("--max-examples", 25, "--seed", 0, "--phases", "examples,coverage,fuzzing", "--no-color"),
        timeout=300,
    )
    assert outcome.code == 0 and "Tested: 6" in outcome.stdout, outcome.stdout


def test_a_hybrid_is_served_with_a_key_from_the_environment(bundle_of, monkeypatch):
    monkeypatch.setenv("RECSYS_API_KEY", "sesame")
    with serving(bundle_of(HYBRID)) as client:
        assert client.post("/recommend", json={"history": ["i1"]}).status_code == 401
        reply = client.post("/recommend", json={"history": ["i1"]}, headers={"X-API-Key": "sesame"}).json()
    assert reply == Bundle(bundle_of(HYBRID)).for_visitor(["i1"])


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
    assert set(SLIM) <= {*project["dependencies"], *project["optional-dependencies"]["serving"]}


def test_onnx_runtime_reports_nothing_home(bundle_of, tmp_path):
    # With its telemetry on, it keeps a device id and a queue of events in the user's cache.
    (home := tmp_path / "home").mkdir()
    load = "import sys; from recsys_plugins.retrieval.bundle import Bundle; Bundle(sys.argv[1])"
    assert python("-c", load, bundle_of("TwoTower"), env={"HOME": str(home)}).code == 0
    assert not list(home.iterdir())
