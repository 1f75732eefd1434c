"""The command `recsys tune`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import print_results, print_tables
from recsys_plugins.cli.output import print_json
from recsys_plugins.console import logger
from recsys_plugins.report.tables import trials_table
from recsys_plugins.workflows import tuning


@options.app.command()
def tune(
    model: options.ModelArgument,
    training: options.TrainingOptions,
    execution: options.ExecutionOptions,
    trials: Annotated[int, typer.Option(help="How many trials, counting finished ones.")] = tuning.DEFAULT_TRIALS,
    space: Annotated[Path | None, typer.Option(help="A YAML file that replaces the model's search space.")] = None,
    metric: Annotated[str | None, typer.Option(help="The metric to optimise, such as rmse. By default NDCG.")] = None,
    batch: Annotated[
        int, typer.Option(help="How many trials are proposed at a time. This also limits how many run at once.")
    ] = tuning.DEFAULT_BATCH,
    as_json: options.JsonOption = False,
) -> None:
    """Search a model's settings on validation, and test the winner once. Repeat the command to resume."""
    tuned = tuning.tune(model, trials, space=space, metric=metric, batch=batch, **training, **execution)
    if as_json:
        print_json(tuned.to_json())
    else:
        print_results(tuned.results)
        print_tables([trials_table(tuned.search.plan, tuned.trials)])
    logger.info(
        f"To use the winner's settings: recsys run {shlex.quote(model)} --config {shlex.quote(str(tuned.config))}"
    )
