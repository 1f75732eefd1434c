"""The blocks that a section consists of. They hold plain text, which the report and the demo escape when drawing."""

from collections.abc import Iterator
from dataclasses import dataclass

from plotly.graph_objects import Figure

from recsys_plugins.report.tables import Table


@dataclass(frozen=True, eq=False)
class Chart:
    """A Plotly figure with a title and a note. A `wide` chart fills a row, and other charts stand two to a row."""

    title: str
    figure: Figure
    note: str = ""
    wide: bool = False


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


# A string is drawn as a paragraph.
Block = str | Headline | Table | Chart | Commands
Blocks = Iterator[Block]
