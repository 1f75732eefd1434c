"""A bundle's latency beside bare FAISS and an empty FastAPI route, its server on loopback, and every user's list.

python benchmarks/serving.py latency BUNDLE
python benchmarks/serving.py soak BUNDLE
python benchmarks/serving.py workers BUNDLE
python benchmarks/serving.py batch BUNDLE
python benchmarks/serving.py log BUNDLE
python benchmarks/serving.py reloads BUNDLE
python benchmarks/serving.py holdups BUNDLE
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import faiss
import numpy as np
import psutil
from fastapi import FastAPI
from threadpoolctl import threadpool_limits

from recsys_plugins.indexing.timing import Latency, time_each
from recsys_plugins.listening import LOOPBACK, listen
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.requests import RequestReader
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.calibration import sample
from recsys_plugins.retrieval.settings import MANIFEST, MAX_K
from recsys_plugins.serving import schemas, server
from recsys_plugins.serving.api import create_app
from recsys_plugins.serving.list_log import ListLog
from recsys_plugins.serving.watching import WatchedBundle
from recsys_plugins.settings import DEFAULT_K

TURN = 200  # queries; few enough that no server closes a connection as idle meanwhile
SESSION = 20
SOAK_STAGES = 5
BATCH = 32
WORKERS_START_SECONDS = 8
RELOADS = 50


def run_server(bundle, listener, log):
    if bundle:
        app = create_app(WatchedBundle(bundle), log=log and ListLog(log), local_names_only=True)
    else:
        app = FastAPI()

        @app.get("/")
        async def empty():
            return {}

    server.run(app, listener)


@contextmanager
def started(bundle=None, log=None):
    """A server in a process of its own. Yields a way to connect to it, and the process."""
    with listen(LOOPBACK, 0) as listener:
        process = multiprocessing.get_context("spawn").Process(target=run_server, args=(bundle, listener, log))
        process.start()
        try:
            yield partial(HTTPConnection, *listener.getsockname(), timeout=60), psutil.Process(process.pid)
        finally:
            process.terminate()
            process.join()


@contextmanager
def recsys_serve(*arguments):
    """The command `recsys serve`. Yields a way to connect to it, and the process."""
    command = [sys.executable, "-m", "recsys_plugins", "serve", *arguments, "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r":(\d+) ", process.stderr.readline())[1])
            yield partial(HTTPConnection, LOOPBACK, port, timeout=120), process
        finally:
            process.terminate()


def send(connection, request):
    path, body = request
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"} if body else {})
    response = connection.getresponse()
    response.read()
    if response.status != 200:
        raise HTTPException(f"{response.status} from {path}")


def send_at_once(connection, requests):
    """Send requests without waiting for replies, which keeps the server as busy as it is at its full throughput."""
    text = ""
    for number, (path, body) in enumerate(requests, start=1):
        text += f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        text += "Connection: close\r\n" if number == len(requests) else ""
        text += f"Content-Length: {len(body or b'')}\r\n\r\n{(body or b'').decode()}"
    with closing(connection):
        connection.connect()
        connection.sock.sendall(text.encode())
        if connection.sock.makefile("rb").read().count(b"HTTP/1.1 200") != len(requests):
            raise HTTPException("Not every request was answered.")


def get(path, **query):
    return f"{path}?{urlencode(query)}", None


def post(path, **body):
    return path, json.dumps(body, separators=(",", ":")).encode()


def real_users(bundle):
    """The numbers, ids and histories of a sample of users."""
    snapshot = bundle.pipeline.snapshot
    users = sample(np.arange(1, snapshot.user_ids.size))
    offsets, items = snapshot.histories.offsets, snapshot.histories.items
    histories = [snapshot.item_ids.text(items[offsets[user] : offsets[user + 1]]) for user in users]
    return users, snapshot.user_ids.text(users), histories


def compare(cases, queries):
    """Prints each case beside the first. They take turns, so that a busy moment does not fall on one alone."""
    seconds = defaultdict(list)
    for done in range(0, queries, TURN):
        for name, (ask, questions) in cases.items():
            start = done % len(questions)
            seconds[name] += time_each(ask, questions[start:] + questions[:start], TURN)
    peer = Latency.of(next(iter(seconds.values())))
    for name, times in seconds.items():
        t = Latency.of(times)
        print(f"| {name} | {t.p50_ms:.3f} | {t.p95_ms:.3f} | {t.p99_ms:.3f} | {t.p99_ms / peer.p99_ms:.1f} |")


def latency(path, queries):
    bundle = Bundle(path)
    pipeline, (users, user_ids, histories) = bundle.pipeline, real_users(bundle)
    (member, *others), snapshot = pipeline.members, pipeline.snapshot
    if others or bundle.manifest.members[0].index != "flat" or not member.inputs.history:
        raise SystemExit("Give the bundle of one model with a user tower and a flat index, such as TwoTower's.")
    sessions = [history[-SESSION:] for history in histories]
    vectors = list(member.scorer.user_vectors[users, None])
    visitors = [RequestReader(snapshot).query(None, history, None) for history in histories]
    bare = faiss.IndexFlatIP(vectors[0].shape[1])
    bare.add(member.scorer.items.vectors[1:])
    manifest = bundle.manifest
    print(f"{manifest.model} on {manifest.dataset}: {manifest.items:,} items, {queries:,} queries a row\n")
    print("| Query | p50 ms | p95 ms | p99 ms | p99 / peer's |\n|---|--:|--:|--:|--:|")
    in_process = {
        "**Bare FAISS flat search**": (lambda vector: bare.search(vector, DEFAULT_K), vectors),
        "Tower, search, filter": (lambda q: member.best(q, DEFAULT_K, Eligible(snapshot.hidden(q))), visitors),
        "Known user, from id to titles": (bundle.for_user, user_ids),
        f"Last {SESSION} items, from ids to titles": (bundle.for_visitor, sessions),
        "Whole history, from ids to titles": (bundle.for_visitor, histories),
    }
    compare(in_process, queries)

    with started() as (connect_empty, _), started(path) as (connect, _):
        # The first request waits for a server to start. A connection that idles meanwhile would be closed.
        for waited, route in ((connect_empty, "/"), (connect, "/health")):
            with closing(waited()) as connection:
                send(connection, (route, None))
        empty, ours = partial(send, connect_empty()), partial(send, connect())
        over_http = {
            "**Empty FastAPI route**": (empty, [("/", None)]),
            "GET, known user": (ours, [get("/recommend", user_id=user_id) for user_id in user_ids]),
            f"POST, last {SESSION} items": (ours, [post("/recommend", history=items) for items in sessions]),
            "POST, whole history": (ours, [post("/recommend", history=items) for items in histories]),
        }
        compare(over_http, queries)


def soak(path, requests, clients):
    _, user_ids, histories = real_users(Bundle(path))
    mix = []
    for user_id, history in zip(user_ids, histories, strict=True):
        mix += [
            get("/recommend", user_id=user_id),
            get("/recommend", user_id=f"new-{user_id}"),
            get("/similar", item_id=history[-1]),
            post("/recommend", history=history),
            post("/recommend", user_id=user_id, candidates=histories[0]),
            post("/recommend/batch", requests=[{"user_id": user_id}, {"history": history[-SESSION:]}]),
        ]

    def client(numbers):
        outcomes = Counter()
        with closing(connect()) as connection:
            for number in numbers:
                try:
                    send(connection, mix[number % len(mix)])
                    outcomes["answered"] += 1
                except (HTTPException, OSError):
                    outcomes["errors"] += 1
                    connection.close()
        return outcomes

    print(f"{clients} clients at once\n\n| Requests | Errors | Server's memory, MB |\n|--:|--:|--:|")
    total = Counter()
    with started(path) as (connect, process), ThreadPoolExecutor(clients) as pool:
        for stage in np.array_split(np.arange(requests), SOAK_STAGES):
            total = sum(pool.map(client, np.array_split(stage, clients)), total)
            print(f"| {total.total():,} | {total['errors']} | {process.memory_info().rss / 1e6:.1f} |")


def workers(path, requests, clients):
    """The clients share the cores with the server, so they ask in batches, which cost them little."""
    _, _, histories = real_users(Bundle(path))
    batch = post("/recommend/batch", requests=[{"history": items[-SESSION:]} for items in histories[:BATCH]])

    def client(count):
        with closing(connect()) as connection:
            for _ in range(count):
                send(connection, batch)

    print("| Workers | Lists a second | Relative | Memory, MB (PSS) |\n|--:|--:|--:|--:|")
    first = None
    for count in (1, 2):
        with recsys_serve(path, "--workers", str(count)) as (connect, process), ThreadPoolExecutor(clients) as pool:
            time.sleep(WORKERS_START_SECONDS)
            each, started = max(requests // BATCH // clients, 1), time.perf_counter()
            list(pool.map(client, [each] * clients))
            rate = each * clients * BATCH / (time.perf_counter() - started)
            memory = sum(worker.memory_full_info().pss for worker in [process, *process.children()])
        first = first or rate
        print(f"| {count} | {rate:,.0f} | {rate / first:.2f} | {memory / 1e6:.0f} |")


def log_cost(path, requests):
    """Two servers take turns, one with a log. CPU time is compared, since other programs disturb it least."""
    _, user_ids, histories = real_users(Bundle(path))
    cases = {
        "GET, known user": [get("/recommend", user_id=user_id) for user_id in user_ids],
        f"POST, last {SESSION} items": [post("/recommend", history=items[-SESSION:]) for items in histories],
    }
    print("| Request | CPU ms without a log | CPU ms with it | Throughput lost |\n|---|--:|--:|--:|")
    with TemporaryDirectory() as folder, started(path) as plain, started(path, Path(folder)) as logging:
        for name, questions in cases.items():
            seconds = []
            for done in range(0, requests + TURN, TURN):
                for connect, _ in (plain, logging):
                    send_at_once(connect(), [questions[n % len(questions)] for n in range(done, done + TURN)])
                seconds.append([sum(process.cpu_times()[:2]) for _, process in (plain, logging)])
            # The first turn only warms the servers up.
            without, with_log = np.subtract(seconds[-1], seconds[0]) / (len(seconds) - 1) / TURN * 1000
            print(f"| {name} | {without:.3f} | {with_log:.3f} | {1 - without / with_log:.1%} |")


def reloads(path):
    """A changed time on the manifest makes the server load the whole bundle again, as a new export does."""
    _, user_ids, histories = real_users(Bundle(path))
    print("| Reloads | Server's memory, MB |\n|--:|--:|")
    with TemporaryDirectory() as folder, recsys_serve(shutil.copytree(path, f"{folder}/bundle")) as (connect, process):
        for done in range(RELOADS + 1):
            with closing(connect()) as connection:
                send(connection, get("/recommend", user_id=user_ids[done]))
                send(connection, post("/recommend", history=histories[done], explain=True))
                with suppress(HTTPException):
                    send(connection, get("/similar", item_id="no such item"))
            if done % 10 == 0:
                print(f"| {done} | {process.memory_info().rss / 1e6:.1f} |")
            os.utime(f"{folder}/bundle/{MANIFEST}")
            assert "Now serving" in process.stderr.readline()


def largest_requests(snapshot):
    """The requests within the documented limits that take longest to read or to answer."""
    items = np.resize(snapshot.item_ids.index, schemas.MAX_ITEMS).tolist()
    epochs = [{"item_id": item, "time": 1_700_000_000 + second} for second, item in enumerate(items)]
    keys = dict.fromkeys(map(str, range(250_000)), 1)
    largest = {
        "20,000 epoch times": post("/recommend", history=epochs),
        "20,000 events, 1,000 explained items": post("/recommend", history=items, k=MAX_K, explain=True),
        "1,000 events, 1,000 explained items": post("/recommend", history=items[:1000], k=MAX_K, explain=True),
        "Batch of 1,000 events each": post("/recommend/batch", requests=[{"history": items[:1000], "k": 100}] * 256),
        "Batch of 1,000 items each": post("/recommend/batch", requests=[{"history": items[:5], "k": MAX_K}] * 256),
        "4 MiB of numbers as ids": post("/recommend/batch", requests=[{"history": [1] * schemas.MAX_ITEMS}] * 100),
        "4 MiB of invalid ids": post("/recommend/batch", requests=[{"history": [[]] * schemas.MAX_ITEMS}] * 68),
        "250,000 unknown keys": post("/recommend", **keys),
        "10,000 fields in a URL": ("/recommend?user_id=1&" + "&".join(list(keys)[:10_000]), None),
    }
    for feature in snapshot.item_features[:1]:
        values = [(feature.separator or "x") * (schemas.MAX_TEXT - 5)] * schemas.MAX_VALUES
        largest["4 MiB in where"] = post("/recommend", where={feature.name: values})
        largest["max_per for 1,000 items"] = post("/recommend", history=items[:5], k=MAX_K, max_per={feature.name: 1})
    return largest


def holdups(path):
    """While one large request is answered, another client keeps asking for a known user's list."""
    snapshot = Bundle(path).pipeline.snapshot
    ordinary = get("/recommend", user_id=snapshot.user_ids.index[0])

    def send_alone(request):
        with closing(connect()) as connection:
            send(connection, request)

    def cpu_seconds():
        return sum(process.cpu_times()[:2])

    print("| Request | Answered | Longest wait of another client, in the server's CPU seconds |\n|---|---|--:|")
    with recsys_serve(path) as (connect, process), ThreadPoolExecutor(1) as pool:
        send_alone(ordinary)
        for name, request in largest_requests(snapshot).items():
            large, waits = pool.submit(send_alone, request), []
            while not (waits and large.done()):
                before = cpu_seconds()
                send_alone(ordinary)
                waits.append(cpu_seconds() - before)
            print(f"| {name} | {str(large.exception() or 200).split()[0]} | {max(waits):.2f} |")


def batch(path):
    """The same vectors and seen items, through the batch `recommend` of the `implicit` library."""
    from implicit.cpu.als import AlternatingLeastSquares

    bundle = Bundle(path)
    scorer, snapshot = bundle.pipeline.members[0].scorer, bundle.pipeline.snapshot
    with threadpool_limits(1, "blas"):  # as the library asks
        peer = AlternatingLeastSquares()
    peer.user_factors, peer.item_factors = scorer.user_vectors.copy(), scorer.items.vectors.copy()
    users = np.arange(1, snapshot.user_ids.size)
    seen = snapshot.histories.matrix(snapshot.item_ids.size)[users]
    sides = {"implicit": lambda: peer.recommend(users, seen, DEFAULT_K), "ours": bundle.recommend_all}
    seconds = defaultdict(list)
    for _ in range(7):
        for name, lists in sides.items():
            started = time.perf_counter()
            lists()
            seconds[name].append(time.perf_counter() - started)
    theirs, ours = (np.median(times) for times in seconds.values())
    print(f"{len(users):,} users: implicit {theirs:.3f} s, ours {ours:.3f} s, ours / theirs {ours / theirs:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["latency", "soak", "workers", "batch", "log", "reloads", "holdups"])
    parser.add_argument("bundle")
    parser.add_argument("--requests", type=int, default=20_000, help="for each row of latency and log, or in all")
    parser.add_argument("--clients", type=int, default=32, help="for soak and workers")
    arguments = parser.parse_args()
    if arguments.what in ("latency", "log"):
        {"latency": latency, "log": log_cost}[arguments.what](arguments.bundle, arguments.requests)
    elif arguments.what in ("soak", "workers"):
        {"soak": soak, "workers": workers}[arguments.what](arguments.bundle, arguments.requests, arguments.clients)
    else:
        {"batch": batch, "reloads": reloads, "holdups": holdups}[arguments.what](arguments.bundle)
