"""Tables for the terminal, Markdown, LaTeX and spreadsheets. Users' text stays text in each."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from recsys_plugins.cli.output import print_line, print_table
from recsys_plugins.report.tables import Table, cell_text

_MARKDOWN_MARKUP = re.compile(r"[\\`*_<>|&~$#]|\](?=[(\[:])|(?<=\w):(?=\S)|(?<=www)\.|@(?=[^\d\s])|^[-+](?=\s)")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the line break that ends a row, a bare [ or * would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def print_tables(tables: Sequence[Table]) -> None:
    for table in tables:
        if table.rows:
            print_table(table.title, table.header, table.rows, table.left)
            for note in table.notes:
                print_line(note)


def markdown(heading: str, tables: Sequence[Table]) -> str:
    def escape(value: Any) -> str:
        return _MARKDOWN_MARKUP.sub(r"\\\g<0>", cell_text(value))

    blocks = [escape(heading)]
    for table in tables:
        rule = [":--" if place < table.left else "--:" for place in range(len(table.header))]
        lines = [map(escape, table.header), rule, *(map(escape, row) for row in table.rows)]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        blocks += [f"**{escape(table.title)}**", grid, *map(escape, table.notes)]
    return "\n\n".join(blocks) + "\n"


def latex(heading: str, tables: Sequence[Table]) -> str:
    """Needs the booktabs package."""

    def escape(value: Any) -> str:
        return cell_text(value).translate(_LATEX_ESCAPES)

    lines = []
    for table in tables:
        header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in [table.header, *table.rows])
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(' '.join([f'{table.title}.', heading, *table.notes]))}}}",
            rf"\begin{{tabular}}{{{('l' * table.left).ljust(len(table.header), 'r')}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def csv(rows: Sequence[dict[str, Any]]) -> str:
    """Nested keys become columns such as `test.ndcg@10`, and numbers keep all their digits."""

    def inert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # A spreadsheet would take these for the start of a formula.
        text = cell_text(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    return pd.json_normalize(list(rows)).map(inert).to_csv(index=False, lineterminator="\n")
