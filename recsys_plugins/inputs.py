"""Keep track of what a command has read, so that none of its outputs, or a later command's, replaces it.

Readers call `note_file`. Experiments save what was noted (`store.saved_inputs`), and `workflows.outputs` checks an
output against both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Inputs:
    """What a command has read.

    Attributes:
        files: The absolute paths of files, and of folders that are read as a whole.
        tables: Pairs of a database's `identity` and the name of a table in it, or the text of a query.
        experiments: The folders of the experiments that were opened.
    """

    files: set[Path] = field(default_factory=set)
    tables: set[tuple[str, str]] = field(default_factory=set)
    experiments: set[Path] = field(default_factory=set)


_current: ContextVar[Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def recording_inputs() -> Iterator[None]:
    """Record what is read inside a block or a decorated function. An inner block adds to the outer one's record."""
    token = _current.set(current_inputs())
    try:
        yield
    finally:
        _current.reset(token)


def current_inputs() -> Inputs:
    """Return what the running command has read. Outside `recording_inputs`, the record is empty and is not kept."""
    return _current.get() or Inputs()


def note_file(path: Path) -> None:
    """Record that the running command reads this file or folder."""
    current_inputs().files.add(path.resolve())
