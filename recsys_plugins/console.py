"""Messages and progress bars. Both go to standard error, which leaves standard output to results.

Every message goes through the logger `recsys_plugins`. A program silences the messages and the progress bars with
`logging.getLogger("recsys_plugins").setLevel(logging.ERROR)`, or replaces that logger's handler.
"""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from recsys_plugins.urls import hide_passwords

T = TypeVar("T")

# Markup is off so that a title such as "[bold]" stays text.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    """Prints through the progress bars' console, so that a message does not break a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A server must keep answering when its messages go to a full disk.
            _console.print(self.format(record), soft_wrap=True)


def _hide_passwords(record: logging.LogRecord) -> bool:
    record.msg, record.args = hide_passwords(record.getMessage()), ()
    return True


logger = logging.getLogger("recsys_plugins")
logger.addFilter(_hide_passwords)
if not logger.handlers:
    logger.addHandler(_ConsoleHandler())
# Several libraries give the root logger a handler when they are imported, which would print each message again.
logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


@contextmanager
def silenced() -> Iterator[None]:
    """Hide all messages except errors inside the `with` block."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Send whatever is printed to standard error. Some of RecBole's models print, which would spoil `--json`."""
    with redirect_stdout(sys.stderr):
        yield


def shows_progress() -> bool:
    """Return whether progress bars are drawn: only on a terminal, and only if messages are shown."""
    return _console.is_terminal and logger.isEnabledFor(logging.INFO)


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate over `steps` under a progress bar."""
    with Progress(console=_console, transient=True, disable=not shows_progress()) as progress:
        yield from progress.track(steps, total=total, description=description)
