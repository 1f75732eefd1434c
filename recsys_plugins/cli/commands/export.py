"""The command `recsys export`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import LATEST, ExperimentOptions, ForceOption, JsonOption, app
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.console import logger
from recsys_plugins.report.commands import command
from recsys_plugins.retrieval.settings import DEFAULT_STORED_DEPTH, FLAT_UP_TO, MAX_K, IndexChoice
from recsys_plugins.settings import parse_assignments

_INDEX_HELP = f"The kind of search index. auto picks flat for up to {FLAT_UP_TO:,} items, and ivf for more."


@app.command()
def export(
    model: Annotated[str, typer.Argument(help="The name of a saved model, or MixedHybrid.")],
    to: Annotated[Path, typer.Option(help="The folder to write the bundle to. A bundle there is kept for rollback.")],
    refit: Annotated[bool, typer.Option(help="Retrain on all interactions, or keep the evaluated weights.")] = True,
    index: Annotated[IndexChoice, typer.Option(help=_INDEX_HELP)] = "auto",
    depth: Annotated[
        int, typer.Option(min=1, max=MAX_K, help="Items stored per user, if the model exports only finished lists.")
    ] = DEFAULT_STORED_DEPTH,
    dataset: Annotated[str | None, typer.Option(help="Newer data to train on, without evaluating again.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="dataset.KEY=VALUE", help="Repeatable. How --dataset is read.")
    ] = None,
    force: ForceOption = False,
    saved: ExperimentOptions = LATEST,
    as_json: JsonOption = False,
) -> None:
    """Write a saved model as a bundle, which 'recsys serve' loads without torch."""
    run = saved.open(strict=True).run(model)
    from recsys_plugins.retrieval import export as exporting

    manifest = exporting.export(
        run, to, refit, index, depth, dataset=dataset, settings=parse_assignments(assignments or []), force=force
    )
    if as_json:
        print_json({"bundle": str(to.resolve()), **manifest.summary()})
    else:
        print_table(
            f"{manifest.model}: {manifest.users_text}, {manifest.items:,} items",
            ["Model", "Lists from", "Sources", "Recall@10 of the index"],
            [
                [m.model, f"{m.scorer}, {m.index} index" if m.index else m.scorer, ", ".join(m.sources), m.recall]
                for m in manifest.members
            ],
            left=3,
        )
        print_line("", manifest.describe_data())
    logger.info(f"Saved the bundle. Serve it with: {command('serve', to)}")
