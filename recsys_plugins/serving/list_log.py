"""The log of served lists: a folder of JSON Lines files, with one file for each day and each server process."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import time
from uuid import uuid4

from pydantic import AwareDatetime
from pydantic_core import to_json
from typing_extensions import TypedDict

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError

SUFFIX = ".jsonl"


class LoggedList(TypedDict):
    """One line of the log.

    Attributes:
        time: When the list was made, in UTC.
        request_id: The id that the reply had.
        user_id: The id in the request, or None if it had none.
        bundle: The name of the bundle that made the list.
        exported: The time of that bundle's export.
        split: The `--split` that chose the bundle, or None if the bundle was not chosen by the user's id.
        source: What the list was based on, as in the reply.
        similar_to: The item that a list of similar items was made for. It is None in all other lists.
        items: The ids of the listed items, in order.
    """

    time: AwareDatetime
    request_id: str
    user_id: str | None
    bundle: str
    exported: str
    split: str | None
    source: str
    similar_to: str | None
    items: list[str]


class ListLog:
    """Appends lists to the log. Only the user who runs the server can read its files, since they hold personal data.

    Args:
        folder: The log's folder, which is made if it is missing.

    Attributes:
        failing: Whether the latest attempt to write failed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._writer_id, self.failing = folder, uuid4().hex[:8], False
        self._file: int | None = None
        self._opened_in_second = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"The folder {folder} cannot be made: {error.strerror}. Give --log another.") from None
        if not os.access(folder, os.W_OK | os.X_OK):
            raise UserError(f"The server may not write to {folder}. Change its permissions, or give --log another.")

    def append(self, lists: Iterable[LoggedList]) -> bool:
        """Write the lists, and return whether that worked. A failure, as on a full disk, raises no error."""
        try:
            self._write(b"".join([to_json(logged) + b"\n" for logged in lists]))
        except OSError as error:
            if not self.failing:
                logger.warning(f"Lists are served but not logged, until {self._folder} can be written again: {error}.")
            self.failing = True
        else:
            self.failing = False
        return not self.failing

    def _write(self, lines: bytes) -> None:
        """Append whole lines to today's file, or nothing."""
        file, written = self._current_file(), 0
        try:
            while written < len(lines):
                written += os.write(file, lines[written:])
        except OSError:
            # A disk that fills up takes only a part of the lines. Removing that part leaves no broken line behind.
            with suppress(OSError):
                os.ftruncate(file, os.fstat(file).st_size - written)
            raise

    def _current_file(self) -> int:
        """Return the descriptor of today's file.

        The file is opened again each second, and as soon as it is deleted, so that it may be moved or deleted while the
        server runs. Opening it for every list would take longer than writing the list.
        """
        second = int(time())
        if self._file is not None and (second != self._opened_in_second or not os.fstat(self._file).st_nlink):
            file, self._file = self._file, None
            os.close(file)
        if self._file is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"{datetime.now(UTC).date()}-{self._writer_id}{SUFFIX}"
            self._file, self._opened_in_second = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), second
        return self._file
