"""A real PostgreSQL on loopback, and an empty database of each kind for a test."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path
from urllib.parse import quote

import pytest
import sqlalchemy as sa

from tests.databases.sql import PASSWORD, execute

NUMBERS = count()


def postgres_programs():
    """Where `make test` or the system has put PostgreSQL."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    found += Path(sys.prefix).glob("postgres/bin/initdb")
    assert any(found), "PostgreSQL is missing. Run: make postgres"
    return Path(next(filter(None, found))).resolve().parent


@pytest.fixture(scope="session")
def postgres_server():
    # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [postgres_programs() / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        Path(folder, "password").chmod(0o644)
        run("initdb", "-U", "shop", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale", "-EUTF8")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c timezone=Europe/Berlin"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            yield f"postgresql://shop:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def postgres(postgres_server):
    name = f"shop{next(NUMBERS)}"
    engine = sa.create_engine(f"{postgres_server}/postgres", isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    execute("sqlite:///shop.db", "PRAGMA user_version = 1")
    return "sqlite:///shop.db"
