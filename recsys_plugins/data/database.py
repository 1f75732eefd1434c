"""Connect to a database through SQLAlchemy. No name or error that leaves this module holds a password."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from recsys_plugins.errors import UserError, how_to_install
from recsys_plugins.urls import is_secret, is_url, without_passwords

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine, Inspector

SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
# The columns of a table of lists, which may also have `title`.
LIST_COLUMNS = {"user_id", "item_id", "rank", "score", "source"}

_SQLITE_HEADER = b"SQLite format 3\0"
_WAIT_SECONDS = 20
_URL_FORM = (
    "Write it as sqlite:///FILE or postgresql://USER@HOST:PORT/DATABASE, with any :PASSWORD after the user. In a name "
    "or a password, write @ as %40 and & as %26."
)


@dataclass(frozen=True, repr=False)
class Database:
    """A database, given as the path of a SQLite file or as the URL of a server. It prints without its password."""

    location: Path | str

    def __repr__(self) -> str:
        return str(without_passwords(self.location))

    @property
    def name(self) -> str:
        """The file's name without its ending, or the name of the database on its server."""
        if isinstance(self.location, Path):
            return self.location.stem
        return Path(self._url().database or "database").stem

    @property
    def identity(self) -> str:
        """The file's absolute path, or the database's name. The host is left out, since it has many spellings."""
        return str(self.location.resolve()) if isinstance(self.location, Path) else self.name

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator["Connection"]:
        """Yield a connection in one transaction, which is read-only unless `writing`. A failure is a UserError."""
        from sqlalchemy.exc import SQLAlchemyError

        engine = _sqlite_engine(self.location, writing) if isinstance(self.location, Path) else self._server_engine()
        try:
            with engine.connect() as connection:
                if engine.name == "postgresql" and not writing:
                    connection.execution_options(postgresql_readonly=True)
                yield connection
                if writing:
                    connection.commit()
        except (SQLAlchemyError, engine.dialect.loaded_dbapi.Error, TypeError, ValueError, RecursionError) as error:
            # Drivers raise the last three for an option or a value that they cannot handle.
            failure = "written, and is unchanged" if writing else "read"
            raise UserError(f"{self} could not be {failure}: {self._reason(error)}") from None

    def _url(self) -> "URL":
        from sqlalchemy import make_url
        from sqlalchemy.exc import ArgumentError

        # Hosting services hand out `postgres://`, which SQLAlchemy does not know.
        text = re.sub(r"^postgres(?=[:+])", "postgresql", str(self.location))
        with suppress(ArgumentError, ValueError):
            url = make_url(text)
            # After a stray @, part of the password would be taken for the host, and would be sent out and shown.
            stray = re.search(r"//[^:/]*:[^@]*@.*@|\?\w+=.*@", text)
            if not stray and url.drivername != "sqlite":  # A SQLite URL that gets here names no file.
                return url
        raise UserError(f"The database's URL cannot be read. {_URL_FORM}")

    def _server_engine(self) -> "Engine":
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import ArgumentError, NoSuchModuleError

        url = self._url()
        try:
            if url.get_driver_name().startswith("psycopg") and "connect_timeout" not in url.query:
                url = url.update_query_dict({"connect_timeout": str(_WAIT_SECONDS)})
            return create_engine(url, poolclass=NullPool, hide_parameters=True)
        except NoSuchModuleError:
            raise UserError(
                f"SQLAlchemy knows no database '{url.drivername}'. Install its dialect or, if the URL is that of a "
                "file, download the file and give its path."
            ) from None
        except ImportError as error:
            is_ours = url.get_driver_name() == "psycopg"
            fix = how_to_install("databases") if is_ours else "Install it with pip, or name another in the URL."
            raise UserError(f"{self} needs the driver {error.name or url.get_driver_name()}. {fix}") from None
        except (ArgumentError, TypeError, ValueError) as error:
            raise UserError(f"The database's URL cannot be used: {self._reason(error)} {_URL_FORM}") from None

    def _reason(self, error: Exception) -> str:
        """Return the first line of the driver's message, without any password."""
        reason = str(getattr(error, "orig", None) or error)
        if isinstance(self.location, str):
            url = self._url()
            secrets = [value for name, values in url.normalized_query.items() if is_secret(name) for value in values]
            for secret in filter(None, [url.password, *secrets]):
                reason = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", reason)
        return " ".join(reason.strip().partition("\n")[0].split()).rstrip(".") + "."


def as_database(source: Any, folder: Path = Path()) -> Database | None:
    """Return the database that `source` names, or None if it is neither a URL nor the path of a SQLite file.

    A relative path starts from `folder`. A file that is missing or empty is recognised by the ending of its name.
    """
    if isinstance(source, Database):
        return source
    if is_url(source):
        if not (file := re.fullmatch(r"sqlite(?:\+pysqlite)?:///(?:file:)?+([^:?][^?]*)(?:\?.*)?", source.strip())):
            return Database(source.strip())
        return Database(folder / Path(unquote(file[1])).expanduser())
    if not isinstance(source, str | Path):
        return None
    path, start = folder / Path(source).expanduser(), b""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as content:
                start = content.read(len(_SQLITE_HEADER))
    named_like_one = path.suffix.lower() in SQLITE_SUFFIXES and "*" not in str(path) and not path.is_dir()
    return Database(path) if (start == _SQLITE_HEADER if start else named_like_one) else None


def locate_table(inspector: "Inspector", name: str) -> tuple[str | None, str]:
    """Return the schema and the table that `name` means. The table need not exist.

    A dot separates the two only if such a schema exists. A table that was created without quotes is found in any case.
    """
    schema, _, table = name.partition(".")
    has_schema = table and not inspector.has_table(name) and schema in inspector.get_schema_names()
    place, table = (schema, table) if has_schema else (None, name)
    in_lower_case = not inspector.has_table(table, place) and inspector.has_table(table.lower(), place)
    return place, table.lower() if in_lower_case else table


def column_names(inspector: "Inspector", table: str, schema: str | None = None) -> list[str]:
    """Return the names of a table's columns."""
    return [column["name"] for column in inspector.get_columns(table, schema)]


def are_list_columns(names: list[str]) -> bool:
    """Return whether these are the columns that `recsys recommend --all` writes."""
    return set(names) - {"title"} == LIST_COLUMNS


def _sqlite_engine(path: Path, writing: bool) -> "Engine":
    from sqlalchemy import NullPool, create_engine, event

    if writing:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise UserError(f"There is no SQLite file {path.absolute()}.")
    address = f"{path.absolute().as_uri()}?mode={'rwc' if writing else 'ro'}"
    engine = create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True),
        poolclass=NullPool,
    )
    # Python's driver would start the transaction too late to include CREATE TABLE.
    event.listen(engine, "begin", lambda opened: opened.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN"))
    return engine
