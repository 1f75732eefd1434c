"""Tables and JSON on standard output."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recsys_plugins.report.tables import cell_text, printable

# A pipe has no width, and no figure should be cut to fit one.
_PIPE_WIDTH = 250


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def print_line(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    left: int = 1,
    bold: Collection[tuple[int, int]] = (),
) -> None:
    """Floats get four decimals and None stays empty. The first `left` columns are aligned left."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(printable(name), justify="left" if place < left else "right", overflow="fold")
    # A pipe or a plain terminal cannot show bold.
    marked = "{}" if _console().color_system else "**{}**"
    for r, row in enumerate(rows):
        cells = enumerate(map(cell_text, row))
        table.add_row(*(Text(marked.format(text), "bold") if (r, c) in bold else text for c, text in cells))
    print_line("")
    print_line(title)
    _console().print(table)
