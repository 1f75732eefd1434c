import hashlib
import io
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from recsys_plugins.data.reading import downloads

ML_1M = Path("ml-1m")


@pytest.fixture
def archive(monkeypatch):
    """A small stand-in for the published archive, with its own checksum."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as files:
        files.writestr("ml-1m/ratings.dat", "1::7::4::900000000\n")
        files.writestr("ml-1m/movies.dat", "7::A Film (1990)::War\n")
    monkeypatch.setitem(downloads.CHECKSUMS, "ml-1m", f"md5:{hashlib.md5(packed.getvalue()).hexdigest()}")
    return packed.getvalue()


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Downloads go to a loopback port of our own on which nothing listens."""
    monkeypatch.setenv("RECSYS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RECSYS_MOVIELENS_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture
def server(offline, archive, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(archive)))
            self.end_headers()
            self.wfile.write(server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status, server.body = [], 200, archive
        monkeypatch.setenv("RECSYS_MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_it_downloads_once_under_a_progress_bar(server, load, monkeypatch, capsys):
    monkeypatch.setattr(downloads, "shows_progress", lambda: True)
    for _ in range(2):
        data = load(ML_1M)
        assert (data.name, data.items.frame.loc["7", "title"]) == ("ml-1m", "A Film (1990)")
    assert server.asked == ["/ml-1m.zip"]
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("status", "damage", "cause"),
    [
        (200, lambda body: body[::-1], "checksum"),
        (200, lambda body: body[:9], "could not be"),
        (404, bytes, "HTTP 404"),
    ],
)
def test_a_failed_download_leaves_nothing_and_the_next_one_works(server, archive, load, refusal, status, damage, cause):
    server.status, server.body = status, damage(archive)
    assert cause in refusal(ML_1M)
    assert list(Path("cache").iterdir()) == []
    server.status, server.body = 200, archive
    assert len(load(ML_1M).events) == 1


def test_offline_it_says_which_file_to_put_where(archive, write, load, refusal):
    assert f"/ml-1m.zip yourself and save it as {Path('dataset/ml-1m.zip').absolute()}" in refusal(ML_1M)
    write("dataset/ml-1m.zip", archive[:-1])
    assert "checksum" in refusal(ML_1M)
    write("dataset/ml-1m.zip", archive)
    assert len(load(ML_1M).events) == 1


def test_an_unpacked_copy_needs_no_download(write, rows):
    write("dataset/ml-1m/ratings.dat", "2::3::5::900000000\n")
    assert rows(ML_1M) == [["2", "3", 5, 900000000]]
