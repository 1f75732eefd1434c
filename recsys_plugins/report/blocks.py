"""What a section is made of. All text in a block is plain, and whoever draws it escapes it."""

from collections.abc import Iterator
from dataclasses import dataclass

from plotly.graph_objects import Figure

from recsys_plugins.report.tables import Table


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    figure: Figure
    note: str = ""
    wide: bool = False  # otherwise two share a row


@dataclass(frozen=True)
class Commands:
    """A sentence and the shell commands that it speaks of."""

    text: str
    lines: list[str]


@dataclass(frozen=True)
class Headline:
    """What a reader should take away, and the command that acts on it."""

    text: str
    command: str = ""


Block = str | Headline | Table | Chart | Commands
Blocks = Iterator[Block]
