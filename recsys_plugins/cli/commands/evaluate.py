"""The command `recsys evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import app
from recsys_plugins.cli.formats import OutputOptions, print_tables
from recsys_plugins.cli.output import print_line
from recsys_plugins.report.tables import evaluation_tables
from recsys_plugins.settings import parse_assignments


@app.command()
def evaluate(
    bundles: Annotated[list[Path], typer.Argument(help="One or more folders that 'recsys export' wrote.")],
    dataset: Annotated[str, typer.Option(help="Data with the later events. It may hold the earlier ones too.")],
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="dataset.KEY=VALUE", help="Repeatable. How --dataset is read.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="The bundle to compare with. By default, popularity.")] = None,
    metric: Annotated[str | None, typer.Option(help="The metric to test, such as recall@20. By default NDCG.")] = None,
    k: Annotated[int | None, typer.Option("-k", help="The cut-off.")] = None,
    *,
    output: OutputOptions,
) -> None:
    """Grade bundles on the events after their data ends, beside popularity."""
    from recsys_plugins.retrieval import evaluating

    evaluation = evaluating.evaluate(bundles, dataset, parse_assignments(assignments or []), baseline, metric, k)
    tables = evaluation_tables(evaluation)
    if not output.printed:
        print_line(evaluation.describe())
        print_tables(tables)
    document = evaluation.to_json()
    output.write(evaluation.describe(), tables, document["results"], document)
