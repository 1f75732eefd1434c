"""Print text, tables and JSON to standard output."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recsys_plugins.report.tables import cell_text, printable

# Output to a pipe or a file gets this generous width, so that no number is cut off.
_PIPE_WIDTH = 250


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def print_json(document: Any) -> None:
    """Print a document as indented JSON."""
    print(json.dumps(document, indent=1, allow_nan=False))


def print_line(*texts: str) -> None:
    """Print each text on a separate line, without control characters."""
    for text in texts:
        _console().print(printable(text), soft_wrap=True)


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    left: int = 1,
    bold: Collection[tuple[int, int]] = (),
) -> None:
    """Print a table after an empty line.

    Args:
        title: The line above the table.
        header: The names of the columns.
        rows: The cells. A float is shown with four decimals, and None as an empty cell.
        left: How many of the first columns are aligned left. The others are aligned right.
        bold: The (row, column) positions of the cells to emphasise.
    """
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(printable(name), justify="left" if place < left else "right", overflow="fold")
    # A pipe or a plain terminal cannot show bold text, so there it is bold_format with asterisks.
    bold_format = "{}" if _console().color_system else "**{}**"
    for r, row in enumerate(rows):
        cells = enumerate(map(cell_text, row))
        table.add_row(*(Text(bold_format.format(text), "bold") if (r, c) in bold else text for c, text in cells))
    print_line("", title)
    _console().print(table)
