"""The blocks that a section consists of. They hold plain text, which the report and the demo escape when drawing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from plotly.graph_objects import Figure

from recsys_plugins.report.tables import Table


@dataclass(frozen=True, eq=False)
class Chart:
    """A Plotly figure with a title and a note. A `wide` chart fills a row, and other charts stand two to a row."""

    title: str
    figure: Figure
    note: str = ""
    wide: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether the figure would show only its axes, because it has no point, and no bar longer than zero."""
        return not any(map(_shows_something, self.figure.data))


def _shows_something(trace: Any) -> bool:
    lengths_or_positions = trace.x if getattr(trace, "orientation", None) == "h" else trace.y
    values = () if lengths_or_positions is None else lengths_or_positions
    return any(values) if trace.type == "bar" else len(values) > 0


@dataclass(frozen=True)
class Commands:
    """A sentence, followed by the shell commands that it introduces."""

    text: str
    lines: list[str]


@dataclass(frozen=True)
class Headline:
    """The main conclusion of a report, and the command that acts on it."""

    text: str
    command: str = ""


@dataclass(frozen=True)
class Definitions:
    """Short headings, each with its text, in which a new line starts a new paragraph.

    Without a title, they are drawn small, as explanations of the block above. `wide` is as for a `Chart`.
    """

    entries: dict[str, str]
    title: str = ""
    wide: bool = True


# A string is drawn as a paragraph.
Block = str | Headline | Table | Chart | Commands | Definitions
Blocks = Iterator[Block]
