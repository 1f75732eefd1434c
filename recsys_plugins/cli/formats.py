"""Write tables for the terminal, Markdown, LaTeX and spreadsheets. Users' text is escaped in each format."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import typer

from recsys_plugins.cli.app import JsonOption, OptionGroup
from recsys_plugins.cli.output import print_line, print_table
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.report.tables import Table, cell_text, run_tables
from recsys_plugins.storage import FORMULA_START, atomic_file
from recsys_plugins.workflows.outputs import require_no_interactions, require_not_input
from recsys_plugins.workflows.running import Results

OutputFormat = Literal["markdown", "csv", "latex", "json"]

_SUFFIXES: dict[str, OutputFormat] = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".json": "json"}
# This LaTeX shrinks a wide table to the page. Without the graphicx package, it does nothing.
_LATEX_FIT = r"\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"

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
        "±": r"$\pm$",
        "†": r"$^\dagger$",
    }
)


class Output:
    """Where a command's result goes and in which format, as the options `--format`, `--to` and `--json` ask.

    Attributes:
        printed: The format of standard output. If it is None, the command itself prints tables for the terminal.
        file: The path and the format of the file to write, if there is one.
    """

    def __init__(
        self,
        form: Annotated[OutputFormat | None, typer.Option("--format", help="Print the tables in this format.")] = None,
        to: Annotated[Path | None, typer.Option(help="Also write to this .md, .csv, .tex or .json file.")] = None,
        as_json: JsonOption = False,
    ) -> None:
        self.printed: OutputFormat | None = "json" if as_json else None if to else form
        self.file: tuple[Path, OutputFormat] | None = None
        if to:
            if not (form := form or _SUFFIXES.get(to.suffix.lower())):
                raise UserError(
                    f"The format of {to} is not clear from its name. End it in {', '.join(_SUFFIXES)} or add --format."
                )
            self.file = to, form
        elif as_json and form not in (None, "json"):
            raise UserError(f"Give --json or --format {form}, or write the second to a file with --to.")

    def write(self, heading: str, tables: Sequence[Table], rows: Sequence[dict[str, Any]], document: Any) -> None:
        """Print and save a result. Markdown and LaTeX use `heading` and `tables`, CSV `rows`, and JSON `document`."""

        def text(form: OutputFormat) -> str:
            if form == "json":
                return json.dumps(document, indent=1, allow_nan=False) + "\n"
            return csv(rows) if form == "csv" else {"markdown": markdown, "latex": latex}[form](heading, tables)

        if self.printed:
            print(text(self.printed), end="")
        if self.file:
            path, form = self.file
            require_not_input(path)
            require_no_interactions(path)
            with atomic_file(path) as draft:
                draft.write_text(text(form), encoding="utf-8")
            logger.info(f"Wrote {path}.")


OutputOptions = Annotated[Output, OptionGroup(Output)]


def print_results(results: Results) -> None:
    """Print a line that describes the split, and then the results of the runs."""
    print_line(results.experiment.split.describe())
    print_tables(run_tables(results.runs))


def print_tables(tables: Sequence[Table]) -> None:
    """Print each table that has rows, followed by its notes."""
    for table in tables:
        if table.rows:
            print_table(table.title, table.header, table.rows, table.left, table.bold)
            print_line(*table.notes)


def markdown(heading: str, tables: Sequence[Table]) -> str:
    """Return the tables as Markdown, below the paragraph `heading`."""

    def escape(value: Any) -> str:
        return _MARKDOWN_MARKUP.sub(r"\\\g<0>", cell_text(value))

    blocks = [escape(heading)] if heading else []
    for table in tables:
        rule = [":--" if place < table.left else "--:" for place in range(len(table.header))]
        lines = [map(escape, table.header), rule, *_cells(table, escape, "**", "**")]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        blocks += [f"**{escape(table.title)}**", grid, *map(escape, table.notes)]
    return "\n\n".join(blocks) + "\n"


def latex(heading: str, tables: Sequence[Table]) -> str:
    """Return the tables as LaTeX, which needs the booktabs package. `heading` becomes part of each caption."""

    def escape(value: Any) -> str:
        return cell_text(value).translate(_LATEX_ESCAPES)

    lines = []
    for table in tables:
        header, *rows = (
            " & ".join(row) + r" \\"
            for row in [map(escape, table.header), *_cells(table, escape, r"{\boldmath\textbf{", "}}")]
        )
        caption = " ".join(filter(None, [f"{table.title}.", heading, *table.notes]))
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(caption)}}}",
            _LATEX_FIT,
            rf"\begin{{tabular}}{{{('l' * table.left).ljust(len(table.header), 'r')}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def _cells(table: Table, escape: Callable[[Any], str], bold_on: str, bold_off: str) -> list[list[str]]:
    """Return the table's escaped cells, with each bold cell between `bold_on` and `bold_off`."""
    return [
        [bold_on + escape(cell) + bold_off if (r, c) in table.bold else escape(cell) for c, cell in enumerate(row)]
        for r, row in enumerate(table.rows)
    ]


def csv(rows: Sequence[dict[str, Any]]) -> str:
    """Return the rows as CSV. Nested keys become columns such as `test.ndcg@10`, and numbers keep all digits."""

    def escape_formula(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = cell_text(value)
        return f"'{text}" if re.match(FORMULA_START, text) else text

    return pd.json_normalize(list(rows)).map(escape_formula).to_csv(index=False, lineterminator="\n")
